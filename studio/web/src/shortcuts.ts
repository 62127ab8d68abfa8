// The keys that work all over the page. The canvas has its own: arrows, Enter and Delete.

import { useEffect } from "react";
import { send } from "./connection";
import { save } from "./panels/SaveDialog";
import { hello, selected, state } from "./store";

function actionOf(event: KeyboardEvent): (() => unknown) | undefined {
  const field = event.target instanceof Element ? event.target.closest<HTMLElement>("input, textarea, select, .cm-content") : null;
  const keys = `${event.ctrlKey || event.metaKey ? "mod+" : ""}${event.key.toLowerCase()}`;
  if (document.querySelector("dialog[open]")) return undefined;
  if (keys === "escape" && !field) return () => selected.set(null);
  if (hello.get()?.mode !== "file") return undefined;
  if (keys === "mod+s") {
    return () => {
      // Leaving a field sends what was typed in it.
      field?.blur();
      field?.focus();
      return save();
    };
  }
  if (field) return undefined;
  switch (keys) {
    case "mod+enter":
      return () => send({ op: state.get()?.run === "running" ? "pause" : "start" });
    case "mod+z":
      return () => send({ op: event.shiftKey ? "redo" : "undo" });
    case "mod+y":
      return () => send({ op: "redo" });
    case ".":
      return () => send({ op: "step" });
    case "/":
      return () => document.querySelector<HTMLElement>(".palette input")?.focus();
  }
  return undefined;
}

export function useShortcuts() {
  useEffect(() => {
    const onKey = (event: KeyboardEvent) => {
      const action = actionOf(event);
      if (action) event.preventDefault();
      action?.();
    };
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, []);
}
