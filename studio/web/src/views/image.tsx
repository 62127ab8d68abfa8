import { asImage, find } from "../values";
import type { View } from "./view";

export const image: View = {
  name: "image",
  suits: (value) => find(value, asImage) !== undefined,
  Show({ samples }) {
    const url = find(samples.findLast(({ value }) => find(value, asImage))?.value ?? null, asImage);
    return url ? <img className="picture" src={url} alt="The latest item" draggable={false} /> : <p className="empty">No pictures</p>;
  },
};
