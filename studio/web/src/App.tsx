import { ReactFlowProvider } from "@xyflow/react";
import { Canvas } from "./canvas/Canvas";
import { useCell } from "./cell";
import { stageNamed } from "./graph";
import { ExportDialog } from "./optimize/ExportDialog";
import { OptimizeDialog } from "./optimize/OptimizeDialog";
import { Banners } from "./panels/Banners";
import { Inspector } from "./panels/Inspector";
import { Palette } from "./panels/Palette";
import { SaveDialog } from "./panels/SaveDialog";
import { Toolbar } from "./panels/Toolbar";
import { Variables } from "./panels/Variables";
import { useShortcuts } from "./shortcuts";
import * as store from "./store";

export function App() {
  const [hello, state, selected] = [useCell(store.hello), useCell(store.state), useCell(store.selected)];
  const dialog = useCell(store.dialog);
  useShortcuts();
  if (!hello || !state) return <p className="connecting">Connecting…</p>;
  const stage = stageNamed(state, selected);
  return (
    <div className="app">
      <Toolbar hello={hello} state={state} />
      <aside className="sidebar">
        {hello.mode === "file" && <Palette types={hello.types} state={state} />}
        <Variables editable={hello.editable} />
      </aside>
      <main>
        <ReactFlowProvider>
          <Canvas state={state} editable={hello.mode === "file"} />
        </ReactFlowProvider>
        <Banners state={state} />
      </main>
      {stage && <Inspector key={stage.name} hello={hello} state={state} stage={stage} />}
      <SaveDialog />
      {dialog === "optimize" && <OptimizeDialog state={state} />}
      {dialog === "export" && <ExportDialog state={state} />}
    </div>
  );
}
