// Questions about the graph.

import type { Link, Stage, State } from "./protocol";

export const ERRORS = "errors";

export const isInner = (stage: Stage) => stage.name.includes("/");
export const isWithin = (name: string, outer: string) => name === outer || name.startsWith(`${outer}/`);
export const stageNamed = (state: State, name: string | null) => state.stages.find((stage) => stage.name === name);
export const membersOf = (state: State, outer: string) => state.stages.filter((stage) => stage.name.startsWith(`${outer}/`));
export const dataOutputs = (stage: Stage) => stage.outputs.filter((port) => port.name !== ERRORS);
export const outputOf = (link: Link) => `${link.from}.${link.output}`;
export const linkId = (link: Link) => `${outputOf(link)} to ${link.to}.${link.input}`;
export const problemsOf = (state: State, name: string) => state.problems.filter((problem) => problem.stage === name);

/** The running output that stands for a port, which for a composite is that of a stage inside it. */
export function flatOutput(state: State, name: string, port: string): string {
  const members = membersOf(state, name);
  if (members.length === 0 || stageNamed(state, name)?.type === "") return `${name}.${port}`;
  const leaving = state.flatLinks.find(
    (link) => isWithin(link.from, name) && !isWithin(link.to, name) && (link.output === ERRORS) === (port === ERRORS),
  );
  return leaving ? outputOf(leaving) : `${members.at(-1)?.name}.${port}`;
}

/** The output whose items a node shows: one of its own, or for a sink its first input. */
export function watchedOutput(state: State, stage: Stage, port = dataOutputs(stage)[0]?.name): string | undefined {
  if (port !== undefined) return flatOutput(state, stage.name, port);
  const feed = state.flatLinks.find((link) => isWithin(link.to, stage.name));
  return feed && outputOf(feed);
}

/** Why a link cannot be made, or null if it can. */
export function refusal(state: State, link: Link): string | null {
  const [from, to] = [stageNamed(state, link.from), stageNamed(state, link.to)];
  const output = from?.outputs.find((port) => port.name === link.output);
  const input = to?.inputs.find((port) => port.name === link.input);
  if (!from || !to || !output || !input) return "A link goes from an output to an input.";
  if (isInner(from) || isInner(to)) return "A stage inside a composite cannot be linked on its own.";
  if (from === to) return "A stage cannot read its own output.";
  if (output.item !== input.item) return `${outputOf(link)} gives ${output.item}, but ${link.to} takes ${input.item}.`;
  return state.links.some((other) => linkId(other) === linkId(link)) ? "These ports are linked already." : null;
}

export function parkedReason(state: State, stage: Stage): string {
  if (problemsOf(state, stage.name).length > 0) return "Parked until its problem is mended";
  const unfed = stage.inputs.some((port) => !state.links.some((link) => link.to === stage.name && link.input === port.name));
  return unfed && !isInner(stage) ? "Parked: link an output to its input" : "Parked: nothing that runs feeds it";
}
