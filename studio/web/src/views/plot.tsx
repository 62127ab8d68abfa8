import type { Json } from "../protocol";
import { asNumber, find } from "../values";
import { Chart } from "./Chart";
import type { View } from "./view";

function asNumbers(value: Json): number[] | undefined {
  if (!Array.isArray(value)) return undefined;
  // A list that was cut short ends in text.
  const numbers = (typeof value.at(-1) === "string" ? value.slice(0, -1) : value).map(asNumber);
  return numbers.length > 1 && numbers.every((number) => number !== undefined) ? numbers.filter(Number.isFinite) : undefined;
}

export const plot: View = {
  name: "plot",
  suits: (value) => asNumbers(value) !== undefined,
  Show({ samples }) {
    const ys = find(samples.findLast(({ value }) => find(value, asNumbers))?.value ?? null, asNumbers);
    if (!ys) return <p className="empty">No lists of numbers</p>;
    return <Chart xs={ys.map((_, index) => index)} ys={ys} headline={String(ys.length)} note="values" />;
  },
};
