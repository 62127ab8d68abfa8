// The state as the nodes and edges that are drawn.

import type { Edge, Node } from "@xyflow/react";
import { flatOutput, linkId, membersOf, stageNamed } from "../graph";
import { automatic, extent, NODE, type Places, placesOf, type Point } from "../layout";
import type { Link, Stage, State } from "../protocol";

/** `shift` is how far unfolded composites have pushed it from its place in the file. */
export type StageNodeType = Node<{ stage: Stage; state: State; shift: Point; fold?: "folded" | "unfolded" }, "stage">;
/** `output` names its pipe. A link to a parked stage has none. */
export type PipeEdgeType = Edge<{ link: Link; output?: string; isRunning: boolean }, "pipe">;

const FRAME = { side: 28, top: 64, bottom: 48 };

function inside(state: State, outer: string) {
  const all = membersOf(state, outer);
  const members = all.filter((member) => membersOf(state, member.name).length === 0);
  const links = state.flatLinks.filter((link) => link.from.startsWith(`${outer}/`) && link.to.startsWith(`${outer}/`));
  const places = automatic(members.map((member) => member.name), links);
  const { x, y } = extent(places);
  return { members, links, places, size: { width: x + 2 * FRAME.side, height: y + FRAME.top + FRAME.bottom } };
}

/** `moved` holds the places that no file keeps, which are those of a service's stages. */
export function elementsOf(state: State, unfolded: ReadonlySet<string>, moved: Places, editable: boolean) {
  const places = new Map([...placesOf(state), ...moved]);
  const composites = [...places].filter(([name]) => membersOf(state, name).length > 0);
  const open = composites.filter(([name]) => unfolded.has(name)).map(([name, place]) => ({ name, place, ...inside(state, name) }));
  const shiftOf = ({ x, y }: Point) => {
    const shift = { x: 0, y: 0 };
    for (const { place, size } of open) {
      if (x >= place.x + NODE.width) shift.x += size.width - NODE.width;
      if (y >= place.y + NODE.height) shift.y += size.height - NODE.height;
    }
    return shift;
  };

  const nodes = state.stages.flatMap((stage): StageNodeType[] => {
    const place = places.get(stage.name);
    if (!place) return [];
    const [shift, frame] = [shiftOf(place), open.find(({ name }) => name === stage.name)];
    const fold = frame ? "unfolded" : composites.some(([name]) => name === stage.name) ? "folded" : undefined;
    const node = (of: Stage, position: Point) => ({ id: of.name, type: "stage" as const, ariaLabel: of.name, position, ...NODE });
    const members = frame?.members.map((member) => {
      const { x, y } = frame.places.get(member.name) ?? place;
      const fixed = { parentId: stage.name, draggable: false, connectable: false, deletable: false };
      return { ...node(member, { x: x + FRAME.side, y: y + FRAME.top }), ...fixed, data: { stage: member, state, shift } };
    });
    const position = { x: place.x + shift.x, y: place.y + shift.y };
    return [{ ...node(stage, position), ...frame?.size, deletable: editable, data: { stage, state, shift, fold } }, ...(members ?? [])];
  });

  const edge = (link: Link, deletable: boolean): PipeEdgeType => ({
    id: linkId(link),
    type: "pipe",
    source: link.from,
    sourceHandle: link.output,
    target: link.to,
    targetHandle: link.input,
    deletable,
    data: {
      link,
      output: stageNamed(state, link.to)?.parked ? undefined : flatOutput(state, link.from, link.output),
      isRunning: state.run === "running",
    },
  });
  const isDrawn = (link: Link) => [link.from, link.to].every((end) => places.has(end));
  const edges = [
    ...state.links.filter(isDrawn).map((link) => edge(link, editable)),
    ...open.flatMap(({ links }) => links.map((link) => edge(link, false))),
  ];
  return { nodes, edges };
}
