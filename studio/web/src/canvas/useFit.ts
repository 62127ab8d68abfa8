// Keeps the whole graph in view, until the user pans or zooms.

import { getViewportForBounds, useReactFlow, useStore } from "@xyflow/react";
import { useLayoutEffect, useRef } from "react";
import { Cell, useCell } from "../cell";
import type { StageNodeType } from "./elements";

export const LEAST_ZOOM = 0.1;

const requests = new Cell(0);

export const requestFit = () => requests.set(requests.get() + 1);

/** Gives the function to call when the user has arranged the view. A new stage ends that. */
export function useFit(nodes: StageNodeType[]): () => void {
  const { setViewport } = useReactFlow();
  const [width, height] = [useStore((flow) => flow.width), useStore((flow) => flow.height)];
  const isReady = useStore((flow) => flow.panZoom !== null);
  const asked = useCell(requests);
  const isArranged = useRef(false);
  const count = useRef(0);

  useLayoutEffect(() => {
    isArranged.current = false;
  }, [asked]);

  useLayoutEffect(() => {
    const outer = nodes.filter((node) => !node.parentId);
    if (outer.length > count.current) isArranged.current = false;
    count.current = outer.length;
    if (isArranged.current || outer.length === 0 || !isReady || width === 0) return;
    const [x, y] = [Math.min(...outer.map((node) => node.position.x)), Math.min(...outer.map((node) => node.position.y))];
    const right = Math.max(...outer.map((node) => node.position.x + (node.width ?? 0)));
    const bottom = Math.max(...outer.map((node) => node.position.y + (node.height ?? 0)));
    const bounds = { x, y, width: right - x, height: bottom - y };
    void setViewport(getViewportForBounds(bounds, width, height, LEAST_ZOOM, 1.1, { x: "40px", y: "64px" }));
  }, [nodes, width, height, isReady, asked, setViewport]);

  return () => {
    isArranged.current = true;
  };
}
