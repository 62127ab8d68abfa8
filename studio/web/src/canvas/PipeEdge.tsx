// An edge: as wide as its throughput, with a gauge of how full its pipe is.

import { BaseEdge, type EdgeProps, getBezierPath, getSmoothStepPath } from "@xyflow/react";
import { useCell } from "../cell";
import { ERRORS } from "../graph";
import { NODE } from "../layout";
import * as store from "../store";
import { formatRate } from "../values";
import type { PipeEdgeType } from "./elements";

const GAUGE = { width: 26, height: 10 };
const NEARLY_FULL = 0.8;

export function PipeEdge({ data, ...ends }: EdgeProps<PipeEdgeType>) {
  const { pipes } = useCell(store.metrics);
  const pipe = pipes[data?.output ?? ""];
  const fastest = Math.max(1, ...Object.values(pipes).map(({ rate }) => rate));
  const rate = pipe && data?.isRunning ? pipe.rate : 0;
  const fill = pipe ? Math.min(1, pipe.depth / Math.max(1, pipe.capacity)) : 0;
  // An edge that goes backwards passes above its target, and not behind it.
  const [path, x, y] =
    ends.targetX < ends.sourceX
      ? getSmoothStepPath({ ...ends, borderRadius: 16, offset: 10, centerY: ends.targetY - NODE.height / 2 - 26 })
      : getBezierPath(ends);
  const kind = data?.link.output === ERRORS ? "errors" : rate > 0 ? "flowing" : "idle";
  return (
    <g className={`pipe ${kind}`}>
      {pipe && <title>{`${formatRate(rate)}, ${pipe.depth} of ${pipe.capacity} waiting`}</title>}
      <BaseEdge path={path} style={{ strokeWidth: 1.5 + 4.5 * Math.sqrt(rate / fastest) }} />
      {pipe && (
        <g className="gauge" data-fill={fill.toFixed(2)} transform={`translate(${x - GAUGE.width / 2} ${y - GAUGE.height / 2})`}>
          <rect className="track" {...GAUGE} rx={5} />
          <rect className={fill > NEARLY_FULL ? "level full" : "level"} x={2} y={2} rx={3} width={fill * (GAUGE.width - 4)} height={GAUGE.height - 4} />
        </g>
      )}
    </g>
  );
}
