// A small picture of a graph, from top to bottom.

import { useId, useMemo } from "react";
import { ERRORS, linkId } from "../graph";
import { layered, type Point } from "../layout";
import type { Diagram } from "../protocol";

const BOX = { width: 176, height: 38 };
const MARGIN = 4;

/** Rounds the corners, by curving from the middle of each leg to the middle of the next. */
function curve(points: Point[]): string {
  const steps = points.map(({ x, y }, index) => {
    const next = points[index + 1];
    if (index === 0) return `M${x} ${y}`;
    return next ? `Q${x} ${y} ${(x + next.x) / 2} ${(y + next.y) / 2}` : `L${x} ${y}`;
  });
  return steps.join("");
}

export function Sketch({ title, diagram, stressed }: { title: string; diagram: Diagram; stressed: string[] }) {
  const arrow = useId();
  const { places, route } = useMemo(
    () => layered(diagram.stages.map((stage) => stage.name), diagram.links, { node: BOX, rankdir: "TB", ranksep: 22, nodesep: 16 }),
    [diagram],
  );
  const corners = [...places.values()].map(({ x, y }) => ({ x: x + BOX.width, y: y + BOX.height }));
  const points = [...corners, ...diagram.links.flatMap(route)];
  const [width, height] = [Math.max(0, ...points.map(({ x }) => x)) + 2 * MARGIN, Math.max(0, ...points.map(({ y }) => y)) + 2 * MARGIN];
  return (
    <figure className="sketch" aria-label={title}>
      <h2>{title} <small>{diagram.stages.length} {diagram.stages.length === 1 ? "stage" : "stages"}</small></h2>
      <svg viewBox={`${-MARGIN} ${-MARGIN} ${width} ${height}`} style={{ maxWidth: width, minWidth: 0.7 * width }}>
        <marker id={arrow} viewBox="0 0 6 6" refX="6" refY="3" markerWidth="4.5" markerHeight="4.5" orient="auto">
          <path d="M0 0 6 3 0 6z" />
        </marker>
        {diagram.links.map((link) => (
          <path key={linkId(link)} className={link.output === ERRORS ? "wire of-errors" : "wire"} d={curve(route(link))} markerEnd={`url(#${arrow})`} />
        ))}
        {diagram.stages.map(({ name, type, mark }) => (
          <foreignObject key={name} {...places.get(name)} {...BOX}>
            <div className={stressed.includes(name) ? "box stressed" : "box"} data-mark={mark} title={name}>
              <b>{name}</b>
              <small>{type}</small>
              {mark && <em>{mark}</em>}
            </div>
          </foreignObject>
        ))}
      </svg>
    </figure>
  );
}
