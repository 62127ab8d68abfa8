// The registered views, and the choice among them.

import type { Sample } from "../samples";
import { unwrapped } from "../values";
import { histogram } from "./histogram";
import { image } from "./image";
import { plot } from "./plot";
import { series } from "./series";
import { table } from "./table";
import { tail } from "./tail";
import { tree } from "./tree";
import type { View } from "./view";

/** The first that suits a value is its view. */
export const VIEWS: View[] = [image, series, histogram, plot, tail, table, tree];

const VOTERS = 5;

/** The view that suits most of the latest items, so that one odd item does not make it flicker. */
export function pickView(samples: Sample[]): View | undefined {
  const values = samples.slice(-VOTERS).map((sample) => unwrapped(sample.value));
  const known = values.filter((value) => value !== null);
  const votes = (known.length > 0 ? known : values).map((value) => VIEWS.find((view) => view.suits(value))).reverse();
  const count = (view: View | undefined) => votes.filter((vote) => vote === view).length;
  return votes.toSorted((a, b) => count(b) - count(a))[0];
}
