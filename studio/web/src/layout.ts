// Where the nodes go.

import dagre from "@dagrejs/dagre";
import { isWithin } from "./graph";
import type { Link, State } from "./protocol";

export interface Point {
  x: number;
  y: number;
}
export type Places = Map<string, Point>;

export const NODE = { width: 224, height: 196 };
const GAP = { x: 60, y: 36 };
const COLUMN = NODE.width + GAP.x;
/** A graph of more columns is wrapped into bands, of about the shape of a screen. */
const [MOST_COLUMNS, SCREEN_SHAPE] = [8, 1.6];

interface Shape {
  node: { width: number; height: number };
  rankdir: "LR" | "TB";
  ranksep: number;
  nodesep: number;
}

/** The corner of each node, and the points that each link passes through. */
export function layered(names: string[], links: Link[], { node, ...spacing }: Shape): { places: Places; route: (link: Link) => Point[] } {
  const graph = new dagre.graphlib.Graph();
  const id = (name: string) => `n${names.indexOf(name)}`;
  graph.setGraph(spacing);
  for (const name of names) graph.setNode(id(name), { ...node });
  for (const { from, to } of links) {
    if (names.includes(from) && names.includes(to)) graph.setEdge(id(from), id(to), {});
  }
  if (names.length > 0) dagre.layout(graph);
  const corner = (name: string): Point => {
    const { x = 0, y = 0 } = graph.node(id(name)) as Partial<Point>;
    return { x: Math.round(x - node.width / 2), y: Math.round(y - node.height / 2) };
  };
  return {
    places: new Map(names.map((name) => [name, corner(name)])),
    route: ({ from, to }) => (graph.edge(id(from), id(to)) as { points?: Point[] } | undefined)?.points ?? [],
  };
}

export function automatic(names: string[], links: Link[]): Places {
  return wrapped(layered(names, links, { node: NODE, rankdir: "LR", ranksep: GAP.x, nodesep: GAP.y }).places);
}

export function extent(places: Places): Point {
  const points = [...places.values()];
  return { x: Math.max(0, ...points.map(({ x }) => x + NODE.width)), y: Math.max(0, ...points.map(({ y }) => y + NODE.height)) };
}

function wrapped(places: Places): Places {
  const size = extent(places);
  const [columns, band] = [Math.ceil(size.x / COLUMN), size.y + 2 * GAP.y];
  const bands = Math.round(Math.sqrt(size.x / band / SCREEN_SHAPE));
  if (columns <= MOST_COLUMNS || bands < 2) return places;
  const width = COLUMN * Math.ceil(columns / bands);
  return new Map([...places].map(([name, { x, y }]) => [name, { x: x % width, y: y + band * Math.floor(x / width) }]));
}

function isClear(places: Places, { x, y }: Point): boolean {
  return [...places.values()].every((other) => Math.abs(other.x - x) >= NODE.width + 8 || Math.abs(other.y - y) >= NODE.height + 8);
}

/** The first place at or below a point that overlaps no node. */
function clearOf(places: Places, { x, y }: Point): Point {
  while (!isClear(places, { x, y })) y += GAP.y;
  return { x, y };
}

export function savedPlace(state: State, name: string): Point | undefined {
  const saved = state.layout[name];
  const [x, y] = Array.isArray(saved) ? saved : [];
  return typeof x === "number" && typeof y === "number" && Math.hypot(x, y) < 1e7 ? { x, y } : undefined;
}

/** The stages that are inside no composite. */
export function outerNames(state: State): string[] {
  const names = state.stages.map((stage) => stage.name);
  return names.filter((name) => !name.includes("/") || !names.some((outer) => outer !== name && isWithin(name, outer)));
}

/** The places of the file's `layout`, and automatic ones for the stages that have none. */
export function placesOf(state: State): Places {
  const [names, places]: [string[], Places] = [outerNames(state), new Map()];
  for (const name of names) {
    const saved = savedPlace(state, name);
    if (saved) places.set(name, saved);
  }
  if (places.size === names.length) return places;
  automatic(names, state.links).forEach((point, name) => places.has(name) || places.set(name, clearOf(places, point)));
  return places;
}

/** A free place to the right of a stage, or else of them all. */
export function placeAfter(places: Places, name: string | null): Point {
  const anchor = places.get(name ?? "") ?? [...places.values()].sort((a, b) => b.x - a.x)[0];
  return anchor ? clearOf(places, { x: anchor.x + COLUMN, y: anchor.y }) : { x: 0, y: 0 };
}
