import { Panel } from "@xyflow/react";
import { useCell } from "../cell";
import { MEASURES, peakOf } from "../heat";
import type { State } from "../protocol";
import * as store from "../store";

export function Legend({ state }: { state: State }) {
  const [kind, metrics] = [useCell(store.heatKind), useCell(store.metrics)];
  if (kind === "off") return null;
  const { label, format } = MEASURES[kind];
  return (
    <Panel position="bottom-center" className="legend">
      <b>{label}</b>
      {format(0)}
      <span className="ramp" />
      <span className="peak">{format(peakOf(metrics, state, kind))}</span>
    </Panel>
  );
}
