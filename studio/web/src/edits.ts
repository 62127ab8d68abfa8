// The user's edits, as the fewest changes to the file.

import { request, send } from "./connection";
import { dataOutputs, ERRORS, linkId, outputOf, stageNamed } from "./graph";
import { automatic, outerNames, placeAfter, type Places, placesOf, type Point, savedPlace } from "./layout";
import type { Change, Json, Link, Proposal, Stage, State } from "./protocol";
import { notice, selected } from "./store";
import { isObject } from "./values";

async function edit(changes: Change[]): Promise<boolean> {
  return changes.length === 0 || send({ op: "edit", changes });
}

/** Touching only what differs keeps the comments around it. */
function difference(path: string[], before: Json | undefined, after: Json | undefined): Change[] {
  if (JSON.stringify(before) === JSON.stringify(after)) return [];
  if (!isObject(before) || !isObject(after) || Object.keys(after).length === 0) return [{ path, value: after }];
  const keys = new Set([...Object.keys(after), ...Object.keys(before)]);
  return [...keys].flatMap((key) => difference([...path, key], before[key], after[key]));
}

export function setSetting(stage: Stage, key: string, value: Json | undefined): Promise<boolean> {
  return edit(difference(["stages", stage.name, key], stage.settings?.[key], value));
}

/** Stages that were placed automatically are pinned too, or they would jump about as the graph changes. */
function placing(state: State, moved: Places): Change[] {
  return [...new Map([...placesOf(state), ...moved])].flatMap(([name, { x, y }]) =>
    difference(["layout", name], savedPlace(state, name) && state.layout[name], [Math.round(x), Math.round(y)]),
  );
}

export const moveStages = (state: State, moved: Places) => edit(placing(state, moved));
export const layOut = (state: State) => moveStages(state, automatic(outerNames(state), state.links));

/** Places that suited the old graph would tangle a new one, so that is laid out afresh. Gives the reason for a refusal. */
export function adopt(state: State, { number, before, after }: Proposal): Promise<string | null> {
  const [old, names] = [new Set(before.links.map(linkId)), after.stages.map((stage) => stage.name)];
  const isSameGraph = after.links.length === old.size && after.links.every((link) => old.has(linkId(link)));
  const places = [...automatic(names, after.links)].map(([name, { x, y }]) => [name, [x, y]] as [string, Json]);
  const changes = isSameGraph || Object.keys(state.layout).length === 0 ? [] : [{ path: ["layout"], value: Object.fromEntries(places) }];
  return request({ op: "adopt", proposal: number, changes });
}

export async function addStage(state: State, type: string, at?: Point) {
  let name = type;
  for (let count = 2; stageNamed(state, name); count++) name = `${type}_${count}`;
  const place = at ?? placeAfter(placesOf(state), selected.get());
  if (await edit([{ path: ["stages", name], value: { type } }, ...placing(state, new Map([[name, place]]))])) selected.set(name);
}

const listOf = (value: Json | undefined): Json[] => (Array.isArray(value) ? value : value === undefined || value === null ? [] : [value]);

/** A stage's `inputs`, with the list of each input passed through `change`. */
function rewired(stage: Stage, change: (references: Json[], input: string) => Json[]): Json | undefined {
  const written = stage.settings?.inputs;
  const first = stage.inputs[0]?.name ?? "in";
  const changed = (before: Json | undefined, input: string) => {
    const after = change(listOf(before), input);
    if (JSON.stringify(after) === JSON.stringify(listOf(before))) return before;
    return after.length > 0 ? after : undefined;
  };
  if (!isObject(written) && stage.inputs.length <= 1) return changed(written, first);
  const lists = isObject(written) ? written : written === undefined ? {} : { [first]: written };
  const entries = [...new Set([...Object.keys(lists), ...stage.inputs.map((port) => port.name)])].flatMap((input) => {
    const list = changed(lists[input], input);
    return list === undefined ? [] : [[input, list] as const];
  });
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

function rewiring(stage: Stage, change: (references: Json[], input: string) => Json[]): Change[] {
  return stage.settings ? difference(["stages", stage.name, "inputs"], stage.settings.inputs, rewired(stage, change)) : [];
}

const stageOf = (reference: Json) => String(reference).split(".")[0] ?? "";

export async function addLink(state: State, link: Link) {
  const [from, to] = [stageNamed(state, link.from), stageNamed(state, link.to)];
  if (!from || !to) return;
  const reference = dataOutputs(from).length === 1 && link.output !== ERRORS ? link.from : outputOf(link);
  const adding = rewiring(to, (references, input) => (input === link.input ? [...references, reference] : references));
  await edit(adding);
}

/** Removes stages, with every reference to them, and links. */
export function remove(state: State, names: string[], links: Link[]): Promise<boolean> {
  const means = (reference: Json, link: Link) => {
    if (reference !== link.from && reference !== `${link.from}.out`) return reference === outputOf(link);
    const outputs = stageNamed(state, link.from)?.outputs ?? [];
    return link.output === (outputs.find((port) => port.name === "out") ?? outputs[0])?.name;
  };
  return edit(
    state.stages.flatMap((stage) => {
      if (names.includes(stage.name)) {
        return [{ path: ["stages", stage.name] }, ...difference(["layout", stage.name], state.layout[stage.name], undefined)];
      }
      const isCut = (reference: Json, input: string) =>
        names.includes(stageOf(reference)) || links.some((link) => link.to === stage.name && link.input === input && means(reference, link));
      return rewiring(stage, (references, input) => references.filter((reference) => !isCut(reference, input)));
    }),
  );
}

export async function rename(state: State, stage: Stage, name: string): Promise<boolean> {
  if (!/^[^\s./]+$/.test(name) || stageNamed(state, name)) {
    notice.set(stageNamed(state, name) ? `There is a stage called ${name} already.` : "A name cannot be empty, or hold a space, dot or slash.");
    return false;
  }
  const renamed = (reference: Json) => (stageOf(reference) === stage.name ? name + String(reference).slice(stage.name.length) : reference);
  const place = state.layout[stage.name];
  const isDone = await edit([
    ...state.stages.flatMap((other) => (other === stage ? [] : rewiring(other, (references) => references.map(renamed)))),
    { path: ["stages", stage.name], rename: name },
    ...(place === undefined ? [] : [{ path: ["layout", stage.name], rename: name }]),
  ]);
  if (isDone && selected.get() === stage.name) selected.set(name);
  return isDone;
}
