import type { Sample } from "../samples";
import { asNumber, find } from "../values";

/** The finite numbers among samples. Of a record, that is its first numeric field. */
export function numbersOf(samples: Sample[]): { at: number; number: number }[] {
  return samples.map(({ at, value }) => ({ at, number: find(value, asNumber) ?? NaN })).filter(({ number }) => Number.isFinite(number));
}

export const mean = (numbers: number[]) => numbers.reduce((sum, number) => sum + number, 0) / numbers.length;
