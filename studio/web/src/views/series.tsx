import { asNumber, isRecord } from "../values";
import { Chart } from "./Chart";
import { numbersOf } from "./numbers";
import type { View } from "./view";

function headline(number: number): string {
  const short = Number.isSafeInteger(number) ? number : Number(number.toPrecision(5));
  return short === number ? String(short) : `≈${short}`;
}

export const series: View = {
  name: "series",
  suits: (value) => asNumber(value) !== undefined,
  Show({ samples }) {
    const points = numbersOf(samples);
    const [last, item] = [points.at(-1), samples.at(-1)?.value ?? null];
    if (!last) return <p className="empty">No numbers</p>;
    const field = isRecord(item) ? Object.entries(item).find(([, value]) => asNumber(value) !== undefined)?.[0] : "";
    const [xs, ys] = [points.map(({ at }) => at - last.at), points.map(({ number }) => number)];
    return <Chart xs={xs} ys={ys} headline={headline(last.number)} note={field ?? ""} />;
  },
};
