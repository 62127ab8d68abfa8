import { asNumber, formatNumber } from "../values";
import { Chart } from "./Chart";
import { mean, numbersOf } from "./numbers";
import type { View } from "./view";

const BINS = 16;

export const histogram: View = {
  name: "histogram",
  suits: (value) => asNumber(value) !== undefined,
  Show({ samples }) {
    const numbers = numbersOf(samples).map(({ number }) => number);
    if (numbers.length === 0) return <p className="empty">No numbers</p>;
    const least = Math.min(...numbers);
    const width = (Math.max(...numbers) - least) / (BINS - 1) || 1;
    // An empty bin at each end keeps the outer bars whole.
    const xs = Array.from({ length: BINS + 2 }, (_, bin) => least + (bin - 1) * width);
    const ys = xs.map((_, bin) => numbers.filter((number) => Math.round((number - least) / width) === bin - 1).length);
    return <Chart xs={xs} ys={ys} hasBars headline={formatNumber(mean(numbers))} note={`mean of ${numbers.length}`} />;
  },
};
