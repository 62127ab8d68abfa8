import { applyNodeChanges, Background, type Connection, Controls, type Edge, type NodeChange, ReactFlow, useReactFlow, useStore } from "@xyflow/react";
import { type DragEvent, useLayoutEffect, useMemo, useState } from "react";
import { useCell } from "../cell";
import { addLink, addStage, moveStages, remove } from "../edits";
import { refusal } from "../graph";
import { NODE, type Places } from "../layout";
import { DRAGGED_TYPE } from "../panels/Palette";
import type { Link, State } from "../protocol";
import * as store from "../store";
import { elementsOf, type PipeEdgeType, type StageNodeType } from "./elements";
import { Legend } from "./Legend";
import { PipeEdge } from "./PipeEdge";
import { StageNode } from "./StageNode";
import { LEAST_ZOOM, requestFit, useFit } from "./useFit";

const [NODE_TYPES, EDGE_TYPES] = [{ stage: StageNode }, { pipe: PipeEdge }];
const DELETE_KEYS = ["Delete", "Backspace"];
/** Below this zoom, names are drawn larger. */
const FAR = 0.5;

function linkOf({ source, sourceHandle, target, targetHandle }: Connection | Edge): Link {
  return { from: source, output: sourceHandle ?? "", to: target, input: targetHandle ?? "" };
}

export function Canvas({ state, editable }: { state: State; editable: boolean }) {
  const [unfolded, selected] = [useCell(store.unfolded), useCell(store.selected)];
  const [moved, setMoved] = useState<Places>(new Map());
  const [selectedEdge, setSelectedEdge] = useState<string>();
  const elements = useMemo(() => elementsOf(state, unfolded, moved, editable), [state, unfolded, moved, editable]);
  const [nodes, setNodes] = useState(elements.nodes);
  const { screenToFlowPosition } = useReactFlow();
  const isFar = useStore((flow) => flow.transform[2] < FAR);
  const onArranged = useFit(elements.nodes);

  useLayoutEffect(() => {
    setNodes((before) =>
      elements.nodes.map((node) => {
        const old = before.find(({ id }) => id === node.id);
        return { ...node, measured: old?.measured, ...(old?.dragging && { position: old.position, dragging: true }) };
      }),
    );
  }, [elements]);
  // Delete must never take an edge along with a stage that was selected from elsewhere.
  if (selected !== null && selectedEdge !== undefined) setSelectedEdge(undefined);
  const shownNodes = useMemo(() => nodes.map((node) => (node.id === selected ? { ...node, selected: true } : node)), [nodes, selected]);
  const edges = useMemo(() => elements.edges.map((edge) => ({ ...edge, selected: edge.id === selectedEdge })), [elements, selectedEdge]);

  const onNodesChange = (changes: NodeChange<StageNodeType>[]) => {
    setNodes((before) => applyNodeChanges(changes.filter(({ type }) => type === "position" || type === "dimensions"), before));
    for (const change of changes) {
      if (change.type === "select" && change.selected) store.selected.set(change.id);
      if (change.type === "select" && !change.selected && store.selected.get() === change.id) store.selected.set(null);
      if (change.type !== "position" || change.dragging || !change.position) continue;
      const shift = nodes.find(({ id }) => id === change.id)?.data.shift ?? { x: 0, y: 0 };
      const place: Places = new Map([[change.id, { x: change.position.x - shift.x, y: change.position.y - shift.y }]]);
      onArranged();
      if (editable) void moveStages(state, place);
      else setMoved(new Map([...moved, ...place]));
    }
  };

  const onDrop = (event: DragEvent) => {
    event.preventDefault();
    const type = event.dataTransfer.getData(DRAGGED_TYPE);
    const { x, y } = screenToFlowPosition({ x: event.clientX, y: event.clientY });
    if (type) void addStage(state, type, { x: x - NODE.width / 2, y: y - 20 });
  };

  return (
    <ReactFlow<StageNodeType, PipeEdgeType>
      className={isFar ? "far" : undefined}
      nodes={shownNodes}
      edges={edges}
      nodeTypes={NODE_TYPES}
      edgeTypes={EDGE_TYPES}
      minZoom={LEAST_ZOOM}
      nodesConnectable={editable}
      selectNodesOnDrag={false}
      nodeDragThreshold={3}
      nodeClickDistance={3}
      connectionRadius={36}
      selectionKeyCode={null}
      multiSelectionKeyCode={null}
      deleteKeyCode={editable ? DELETE_KEYS : null}
      onNodesChange={onNodesChange}
      onEdgesChange={(changes) => {
        const choices = changes.filter((change) => change.type === "select");
        const chosen = choices.find((choice) => choice.selected)?.id;
        if (chosen) store.selected.set(null);
        if (choices.length > 0) setSelectedEdge(chosen);
      }}
      onBeforeDelete={async (gone) => {
        await remove(state, gone.nodes.map(({ id }) => id), gone.edges.map(linkOf));
        // They leave the canvas with the next state.
        return false;
      }}
      isValidConnection={(connection) => refusal(state, linkOf(connection)) === null}
      onConnect={(connection) => void addLink(state, linkOf(connection))}
      onConnectEnd={(_, { isValid, fromHandle, toHandle }) => {
        if (isValid || !fromHandle || !toHandle || fromHandle.nodeId === toHandle.nodeId) return;
        const [from, to] = fromHandle.type === "source" ? [fromHandle, toHandle] : [toHandle, fromHandle];
        store.notice.set(refusal(state, { from: from.nodeId, output: from.id ?? "", to: to.nodeId, input: to.id ?? "" }));
      }}
      onMove={(event) => event && onArranged()}
      onDragOver={(event) => event.preventDefault()}
      onDrop={onDrop}
    >
      <Background gap={22} size={1.4} />
      <Controls showInteractive={false} onZoomIn={onArranged} onZoomOut={onArranged} onFitView={requestFit} />
      <Legend state={state} />
      {nodes.length === 0 && <p className="welcome">Pick a source from the list on the left to begin.</p>}
    </ReactFlow>
  );
}
