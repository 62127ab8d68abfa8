import type { NodeProps } from "@xyflow/react";
import { type CSSProperties, memo, useMemo, useState } from "react";
import { useCell } from "../cell";
import { dataOutputs, isWithin, parkedReason, problemsOf, watchedOutput } from "../graph";
import { metricsOf, fusedRun, heatOf, MEASURES } from "../heat";
import { IconButton } from "../Icon";
import { Prose } from "../Prose";
import * as store from "../store";
import { formatNumber, formatRate } from "../values";
import { VIEWS } from "../views";
import type { StageNodeType } from "./elements";
import { Ports } from "./Ports";
import { useLiveView } from "./useLiveView";

/** From green to violet, since red and orange mean trouble. */
const fusedHue = (task: number) => 150 + ((task * 59) % 155);

export const StageNode = memo(function StageNode({ data: { stage, state, fold }, isConnectable, parentId }: NodeProps<StageNodeType>) {
  const [metrics, heatKind] = [useCell(store.metrics), useCell(store.heatKind)];
  const outputs = dataOutputs(stage);
  const [chosenPort, choosePort] = useState<string>();
  const port = outputs.find(({ name }) => name === chosenPort)?.name;
  const isFrame = fold === "unfolded";
  const view = useLiveView(useMemo(() => (isFrame ? undefined : watchedOutput(state, stage, port)), [state, stage, port, isFrame]));

  const own = metricsOf(metrics, stage.name);
  const heat = heatOf(metrics, state, heatKind, own);
  const fused = fusedRun(metrics, own?.task);
  const isBottleneck = !isFrame && metrics.bottleneck !== null && isWithin(metrics.bottleneck, stage.name);
  const failure = state.failure?.stage && isWithin(state.failure.stage, stage.name) ? state.failure : undefined;
  const problem = problemsOf(state, stage.name)[0] ?? failure;
  const measure = heatKind === "time" || heatKind === "memory" ? MEASURES[heatKind] : undefined;
  const idle = stage.parked ? parkedReason(state, stage) : state.run === "stopped" ? "Press Start to see its data" : "No items yet";

  return (
    <div
      className={`stage ${fold ?? ""} ${stage.parked ? "parked" : ""}`}
      style={{ "--heat": heat.toFixed(2) } as CSSProperties}
      data-stage={stage.name}
      data-view={view.name}
      data-heat={heat.toFixed(2)}
      data-bottleneck={isBottleneck || undefined}
      data-problem={problem ? true : undefined}
    >
      <div className="badges">
        {isBottleneck && <span className="badge warn">bottleneck</span>}
        {own && own.errors > 0 && <span className="badge bad">{formatNumber(own.errors)} {own.errors === 1 ? "error" : "errors"}</span>}
        {stage.muted && <span className="badge">muted</span>}
        {own?.paused && state.run === "running" && <span className="badge">paused</span>}
      </div>
      <header>
        <div data-testid="title" title={stage.name}>
          <b>{parentId ? stage.name.slice(parentId.length + 1) : stage.name}</b>
          {stage.type !== stage.name && <small>{stage.type}</small>}
        </div>
        {fold && (
          <span onClick={(event) => event.stopPropagation()}>
            <IconButton icon={isFrame ? "fold" : "unfold"} label={`${isFrame ? "Fold" : "Unfold"} ${stage.name}`} onClick={() => store.toggleFold(stage.name)} />
          </span>
        )}
      </header>
      <div className="body">
        <div className="view" data-testid="view">
          {!isFrame && (stage.parked || !view.element ? <p className="empty">{idle}</p> : view.element)}
        </div>
        {problem && <p className="problem" title={problem.message}><Prose text={problem.message} /></p>}
      </div>
      <footer>
        {own && (
          <span className="rate" title={`${own.items.toLocaleString("en")} items in all`}>
            {own.finished || state.run !== "running" ? `${formatNumber(own.items)} in all` : formatRate(own.rate)}
          </span>
        )}
        {own && measure && <span title={measure.label}>{measure.format(own[measure.key])}</span>}
        {fused.length > 0 && (
          <span className="fused" style={{ "--hue": fusedHue(own?.task ?? 0) } as CSSProperties} title={`One task runs ${fused.join(", ")}`}>
            fused
          </span>
        )}
        {!isFrame && (
          <span className="choices nodrag nokey" onClick={(event) => event.stopPropagation()}>
            {outputs.length > 1 && (
              <select aria-label={`Output shown of ${stage.name}`} value={port} onChange={(event) => choosePort(event.target.value)}>
                {outputs.map(({ name }) => <option key={name}>{name}</option>)}
              </select>
            )}
            <select aria-label={`View of ${stage.name}`} title="Pin a view" value={view.pinned} onChange={(event) => view.pin(event.target.value)}>
              <option value="">auto</option>
              {VIEWS.map(({ name }) => <option key={name}>{name}</option>)}
            </select>
            <IconButton icon={view.isPaused ? "start" : "pause"} label={`${view.isPaused ? "Unfreeze" : "Freeze"} the view of ${stage.name}`} onClick={view.togglePause} />
          </span>
        )}
      </footer>
      <Ports stage={stage} isConnectable={isConnectable} />
    </div>
  );
});
