// What the server last said, and what the user has chosen on this page alone.

import { Cell } from "./cell";
import type { Metrics, Hello, State } from "./protocol";

export type HeatKind = "off" | "time" | "throughput" | "memory";

export const NO_METRICS: Metrics = { type: "metrics", stages: {}, pipes: {}, bottleneck: null, variables: [] };

export const hello = new Cell<Hello | null>(null);
export const state = new Cell<State | null>(null);
export const metrics = new Cell(NO_METRICS);
export const connected = new Cell(false);

/** Why the latest request was refused. */
export const notice = new Cell<string | null>(null);
export const selected = new Cell<string | null>(null);
export const unfolded = new Cell<ReadonlySet<string>>(new Set());
export const dialog = new Cell<"optimize" | "export" | null>(null);
export const heatKind = new Cell<HeatKind>("off");

export function toggleFold(composite: string) {
  const open = new Set(unfolded.get());
  if (!open.delete(composite)) open.add(composite);
  unfolded.set(open);
}
