// A node's metrics, and the scale of the heat map.

import { isWithin } from "./graph";
import type { Metrics, StageMetrics, State } from "./protocol";
import type { HeatKind } from "./store";
import { formatBytes, formatRate, formatShare } from "./values";

export const MEASURES = {
  time: { label: "Time at work", key: "busy", format: formatShare },
  throughput: { label: "Throughput", key: "rate", format: formatRate },
  memory: { label: "Memory in pipes", key: "bytes", format: formatBytes },
} as const;

/** A composite adds up its stages, but for the items, which pass through several of them. */
export function metricsOf(metrics: Metrics, name: string): StageMetrics | undefined {
  const parts = Object.entries(metrics.stages).filter(([stage]) => isWithin(stage, name));
  if (parts.length === 0) return undefined;
  return parts.map(([, part]) => part).reduce((a, b) => ({
    rate: Math.max(a.rate, b.rate),
    items: Math.max(a.items, b.items),
    busy: a.busy + b.busy,
    bytes: a.bytes + b.bytes,
    errors: a.errors + b.errors,
    task: a.task === b.task ? a.task : null,
    paused: a.paused && b.paused,
    finished: a.finished && b.finished,
  }));
}

const peaks = new WeakMap<Metrics, Map<HeatKind, number>>();

/** The top of the scale: the most that any stage or composite has now. */
export function peakOf(metrics: Metrics, state: State, kind: keyof typeof MEASURES): number {
  const known = peaks.get(metrics) ?? new Map<HeatKind, number>();
  const peak = known.get(kind) ?? Math.max(0, ...state.stages.map(({ name }) => metricsOf(metrics, name)?.[MEASURES[kind].key] ?? 0));
  peaks.set(metrics, known.set(kind, peak));
  return peak;
}

/** From 0 to 1. */
export function heatOf(metrics: Metrics, state: State, kind: HeatKind, own: StageMetrics | undefined): number {
  if (kind === "off" || !own) return 0;
  return Math.min(1, own[MEASURES[kind].key] / (peakOf(metrics, state, kind) || 1));
}

/** The stages that share a task with this one, itself included, or none if it has its own. */
export function fusedRun(metrics: Metrics, task: number | null | undefined): string[] {
  const run = Object.entries(metrics.stages).filter(([, other]) => other.task !== null && other.task === task);
  return run.length > 1 ? run.map(([name]) => name) : [];
}
