// Bounded buffers of each output's latest items, published at most once an animation frame.

import { Cell, useCell } from "./cell";
import type { Json, Samples } from "./protocol";
import { state } from "./store";

export interface Sample {
  /** Milliseconds since 1970. */
  at: number;
  value: Json;
}

interface Buffer {
  runNumber: number;
  latest: (Sample & { size: number })[];
  shown: Cell<Sample[]>;
}

const [MOST_ITEMS, MOST_CHARACTERS] = [300, 1 << 20];
/** A batch is spread over the time since the one before it, up to this many milliseconds. */
const LONGEST_SPREAD = 250;

const buffers = new Map<string, Buffer>();
const changed = new Set<Buffer>();

function bufferOf(output: string): Buffer {
  const buffer = buffers.get(output) ?? { runNumber: -1, latest: [], shown: new Cell<Sample[]>([]) };
  buffers.set(output, buffer);
  return buffer;
}

function replace(buffer: Buffer, latest: Buffer["latest"]) {
  buffer.latest = latest;
  if (changed.size === 0) requestAnimationFrame(publish);
  changed.add(buffer);
}

function publish() {
  changed.forEach((buffer) => buffer.shown.set(buffer.latest));
  changed.clear();
}

export function addSamples({ output, runNumber, at, items }: Samples) {
  if (runNumber < (state.get()?.runNumber ?? 0)) return;
  const buffer = bufferOf(output);
  const earlier = buffer.runNumber === runNumber ? buffer.latest : [];
  const spread = Math.min(LONGEST_SPREAD, Math.max(1, at - (earlier.at(-1)?.at ?? 0)));
  const added = items.map((value, index) => ({
    at: at - spread * (1 - (index + 1) / items.length),
    value,
    size: JSON.stringify(value).length,
  }));
  const latest = [...earlier, ...added].slice(-MOST_ITEMS);
  let size = 0;
  const lastDropped = latest.findLastIndex((sample) => (size += sample.size) > MOST_CHARACTERS);
  buffer.runNumber = runNumber;
  replace(buffer, latest.slice(lastDropped + 1));
}

export function clearSamples() {
  buffers.forEach((buffer) => replace(buffer, []));
}

// What an earlier run or a deleted stage has left must not pass for live data.
state.watch(() => {
  const now = state.get();
  const names = new Set(now?.stages.map((stage) => stage.name));
  for (const [output, buffer] of buffers) {
    const isStale = buffer.runNumber < (now?.runNumber ?? 0) || !names.has(output.slice(0, output.lastIndexOf(".")));
    if (isStale && buffer.latest.length > 0) replace(buffer, []);
  }
});

/** Oldest first. */
export function useSamples(output: string | undefined): Sample[] {
  return useCell(bufferOf(output ?? "").shown);
}
