// The messages of the page's WebSocket. `studio/src/protocol.rs` is the other end.

export type Json = null | boolean | number | string | Json[] | { [key: string]: Json };

export interface StageType {
  name: string;
  family: string;
  description: string;
  inputs: string[];
  outputs: string[];
  /** JSON Schema (draft 7, no `$ref`). The format `verbatim` marks a script or a pattern. */
  schema: Json;
}

/** The first message of every connection. */
export interface Hello {
  type: "hello";
  /** A `service` is a typed Rust pipeline, which has no file to edit and no run to start. */
  mode: "file" | "service";
  /** Always so for a file. A service that allows edits takes `steer` and `capacity`. */
  editable: boolean;
  types: StageType[];
  /** JSON Schema of the options that every stage has, such as `replicas`. */
  options: Json;
}

export interface Port {
  name: string;
  /** The item type. Only ports of one type can be linked. */
  item: string;
}

export interface Stage {
  /** `outer/inner` is inside the composite `outer`, and cannot be changed on its own. */
  name: string;
  /** A stage type or a composite of the file. Empty for a service. */
  type: string;
  /** Its entry in the file, with `type` and `inputs`, and nothing filled in. Null if it has none. */
  settings: { [key: string]: Json } | null;
  inputs: Port[];
  /** In a file, the last is `errors`. */
  outputs: Port[];
  /** It is left out of the run: nothing feeds it yet, or it has a problem. */
  parked: boolean;
  muted: boolean;
}

export interface Link {
  from: string;
  output: string;
  to: string;
  input: string;
}

export interface Problem {
  message: string;
  help: string | null;
  /** The stage of the file's `stages` that it is about. */
  stage: string | null;
  setting: string | null;
  /** The line and column within that setting's text, from 1. */
  within: [number, number] | null;
}

export interface State {
  type: "state";
  /** Null until it has been saved. */
  file: string | null;
  unsaved: boolean;
  canUndo: boolean;
  canRedo: boolean;
  /** Those of the file, a use of a composite being one, and then those inside composites. */
  stages: Stage[];
  /** The file's own, in which a use of a composite has the ports `in`, `out` and `errors`. */
  links: Link[];
  /** With composites written out. Parked stages have none. */
  flatLinks: Link[];
  /** The file's `layout` section: `[x, y]` by stage. */
  layout: { [stage: string]: Json };
  problems: Problem[];
  /** The run goes on with an earlier graph, because of the problems. */
  behind: boolean;
  /** That change would have effects outside, and waits only for `apply`. */
  canApply: boolean;
  /** The run takes from outside, and acknowledges and stores nothing. */
  isTrial: boolean;
  run: "stopped" | "running" | "paused" | "finished" | "failed";
  failure: { stage: string | null; message: string } | null;
  /** Grows with each new run, whose samples begin afresh. */
  runNumber: number;
  /** Records a second from each source. Null is full speed. */
  speed: number | null;
}

export interface StageMetrics {
  /** Items a second, and in all. */
  rate: number;
  items: number;
  /** The share of the time that it worked. Replicas can add up to over 1. */
  busy: number;
  /** An estimate of what waits in its outputs. */
  bytes: number;
  errors: number;
  /** Stages with the same number are fused. */
  task: number | null;
  paused: boolean;
  finished: boolean;
}

export interface PipeMetrics {
  rate: number;
  depth: number;
  capacity: number;
}

export interface Variable {
  name: string;
  kind: string;
  mutable: boolean;
  value: Json;
}

/** Four times a second. They are by the names of `flatLinks`, so a composite has none of its own. */
export interface Metrics {
  type: "metrics";
  stages: { [stage: string]: StageMetrics };
  /** By `stage.output`. */
  pipes: { [output: string]: PipeMetrics };
  bottleneck: string | null;
  variables: Variable[];
}

/**
 * Items of one output, oldest first, cut to a bounded size. A new connection gets the latest again.
 * What JSON lacks is an object of one key: `$time` (a time or a date, as text), `$int` (digits, past 2^53),
 * `$float` (digits that a float would change, `NaN`, `inf`), `$bytes` (a length) or `$image` (a `data:` URL).
 */
export interface Samples {
  type: "samples";
  runNumber: number;
  /** `stage.output`, as in `Metrics`. */
  output: string;
  /** When they were taken, in milliseconds since 1970. */
  at: number;
  items: Json[];
}

/** Whether the profile of the latest run guided the optimiser. A stale one is of another version of the file. */
export type Basis =
  | { profile: "none" | "stale" }
  | { profile: "refused"; reason: string }
  | { profile: "used"; slowed: boolean; muted: boolean };

export type Mark = "added" | "removed" | "changed" | "moved";

/** A file's own stages, each marked if it differs in the other file. */
export interface Diagram {
  stages: { name: string; type: string; mark: Mark | null }[];
  links: Link[];
}

export interface Rewrite {
  stages: string[];
  explanation: string;
  /** What it is expected to save, in words. */
  gain: string;
}

/** The answer to `optimize`. */
export interface Proposal {
  number: number;
  cores: number;
  basis: Basis;
  /** The one that was used, as the JSON that `teejoin optimize` reads. */
  profile: string | null;
  before: Diagram;
  after: Diagram;
  changes: Rewrite[];
}

/** The answer to `export`. */
export interface Exported {
  folder: string;
  files: string[];
  notices: string[];
  basis: Basis;
}

/** It comes after the state that its request has led to. */
export interface Reply {
  type: "reply";
  id: number;
  error: string | null;
  answer: Proposal | Exported | null;
}

export type Message = Hello | State | Metrics | Samples | Reply;

/** Sets the value under a path of keys in the file, or with no `value` removes it. */
export interface Change {
  path: string[];
  value?: Json;
  /** Gives the last key this name instead. Its place and its comments stay. */
  rename?: string;
}

export type Command =
  /** One step of undo. The file always takes it; the run, unless `State.behind`. */
  | { op: "edit"; changes: Change[] }
  | { op: "undo" | "redo" }
  /** Gives the run the changes that wait under `State.canApply`. */
  | { op: "apply" }
  /** `start` also resumes, or replays a run that has ended. `step` pauses, lets one item out of each source, and replays nothing. */
  | { op: "start" | "pause" | "step" | "stop" }
  | { op: "speed"; perSecond: number | null }
  /** A muted sink drops its records. */
  | { op: "mute"; stage: string; muted: boolean }
  /** `name` is needed while `State.file` is null, and otherwise saves under a new name. */
  | { op: "save"; name?: string }
  /** Changes nothing. With no `cores` it plans for those of the server's machine. */
  | { op: "optimize"; cores?: number }
  /** Makes the latest proposal, and then `changes`, one step of undo. It ends a run that is under way. */
  | { op: "adopt"; proposal: number; changes: Change[] }
  /** Writes a Cargo project into a folder that is new or empty. */
  | { op: "export"; folder: string; teejoinPath?: string }
  | { op: "variable"; name: string; value: Json }
  | { op: "steer"; stage: string; paused: boolean }
  | { op: "capacity"; output: string; items: number };

export type Request = Command & { id: number };
