import type { Json } from "../protocol";
import { asNumber, find } from "../values";
import { Chart } from "./Chart";
import type { View } from "./view";

function asNumbers(value: Json): number[] | undefined {
  if (!Array.isArray(value)) return undefined;
  // A list that stands for a longer one ends in text.
  const numbers = (typeof value.at(-1) === "string" ? value.slice(0, -1) : value).map(asNumber);
  return numbers.length > 1 && numbers.every((number) => number !== undefined) ? numbers.filter(Number.isFinite) : undefined;
}

function asCurve(value: Json): { ys: number[]; note: string } | undefined {
  const [ys, last] = [asNumbers(value), Array.isArray(value) ? value.at(-1) : undefined];
  return ys && { ys, note: typeof last === "string" && last.endsWith(" values") ? last : "values" };
}

export const plot: View = {
  name: "plot",
  suits: (value) => find(value, asNumbers) !== undefined,
  Show({ samples }) {
    const curve = find(samples.findLast(({ value }) => find(value, asNumbers))?.value ?? null, asCurve);
    if (!curve) return <p className="empty">No lists of numbers</p>;
    const { ys, note } = curve;
    return <Chart xs={ys.map((_, index) => index)} ys={ys} headline={String(ys.length)} note={note} />;
  },
};
