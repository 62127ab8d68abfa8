import { asText, isScalar, unwrapped } from "../values";
import type { View } from "./view";

const LINES = 7;

export const tail: View = {
  name: "tail",
  suits: isScalar,
  Show({ samples }) {
    const lines = samples.slice(-LINES).map(({ value }) => asText(unwrapped(value)));
    return (
      <ol className="tail">
        {lines.map((line, index) => (
          <li key={index} title={line}>{line}</li>
        ))}
      </ol>
    );
  },
};
