import { requestFit } from "../canvas/useFit";
import { useCell } from "../cell";
import { send } from "../connection";
import { layOut } from "../edits";
import { Icon, IconButton } from "../Icon";
import type { Hello, State } from "../protocol";
import * as store from "../store";
import { toggleTheme } from "../theme";
import { formatRate } from "../values";
import { save } from "./SaveDialog";

const SPEEDS = [1, 5, 20, 100, 1000, 10_000];
const HEAT_KINDS: store.HeatKind[] = ["off", "time", "throughput", "memory"];

function RunControls({ state: { run, speed } }: { state: State }) {
  const speeds = [...new Set([...SPEEDS, speed ?? 1])].sort((a, b) => a - b);
  return (
    <div className="group">
      <button className="primary" title="Ctrl+Enter" disabled={run === "running"} onClick={() => send({ op: "start" })}>
        <Icon name="start" />
        Start
      </button>
      <IconButton icon="pause" label="Pause" keys="Ctrl+Enter" disabled={run !== "running"} onClick={() => send({ op: "pause" })} />
      <IconButton icon="step" label="Step" keys="." onClick={() => send({ op: "step" })} />
      <IconButton icon="stop" label="Stop" disabled={run === "stopped"} onClick={() => send({ op: "stop" })} />
      <select
        aria-label="Speed"
        title="Records a second from each source"
        value={speed ?? "full"}
        onChange={({ target: { value } }) => send({ op: "speed", perSecond: value === "full" ? null : Number(value) })}
      >
        {speeds.map((one) => <option key={one} value={one}>{formatRate(one)}</option>)}
        <option value="full">Full speed</option>
      </select>
    </div>
  );
}

export function Toolbar({ hello, state }: { hello: Hello; state: State }) {
  const heatKind = useCell(store.heatKind);
  const isFile = hello.mode === "file";
  return (
    <header className="toolbar">
      <div className="brand">
        <span className="logo"><Icon name="logo" /></span>
        <h1>teejoin</h1>
        <span className="file" title={state.file ?? undefined}>{isFile ? (state.file?.split(/[/\\]/).at(-1) ?? "untitled") : hello.editable ? "service" : "read-only"}</span>
        {isFile && state.unsaved && <span className="unsaved" role="img" aria-label="Has changes" title="Not saved" />}
      </div>
      {isFile && <RunControls state={state} />}
      <span className={`run ${state.run}`} role="status" data-testid="run-state">{state.run}</span>
      <div className="group">
        <span className="hint" aria-hidden="true">Heat map</span>
        <select aria-label="Heat map" value={heatKind} onChange={(event) => store.heatKind.set(event.target.value as store.HeatKind)}>
          {HEAT_KINDS.map((kind) => <option key={kind} value={kind}>{kind}</option>)}
        </select>
      </div>
      <div className="group">
        {isFile && (
          <>
            <IconButton icon="undo" label="Undo" keys="Ctrl+Z" disabled={!state.canUndo} onClick={() => send({ op: "undo" })} />
            <IconButton icon="redo" label="Redo" keys="Ctrl+Shift+Z" disabled={!state.canRedo} onClick={() => send({ op: "redo" })} />
            <IconButton icon="layout" label="Auto layout" onClick={() => layOut(state).then(requestFit)} />
          </>
        )}
        <IconButton icon="theme" label="Theme" onClick={toggleTheme} />
        {isFile && (
          <>
            <button title="Rewrite the graph to run faster" onClick={() => store.dialog.set("optimize")}>Optimise</button>
            <button title="Write a Rust project" onClick={() => store.dialog.set("export")}>Export</button>
            <button title="Ctrl+S" onClick={save}>Save</button>
          </>
        )}
      </div>
    </header>
  );
}
