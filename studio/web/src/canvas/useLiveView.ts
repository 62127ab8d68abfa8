// The view of one node: picked from its data unless pinned, and fed unless paused.

import { createElement, useMemo, useState } from "react";
import { type Sample, useSamples } from "../samples";
import { pickView, VIEWS } from "../views";

export function useLiveView(output: string | undefined) {
  const live = useSamples(output);
  const [pinned, pin] = useState("");
  const [frozen, setFrozen] = useState<Sample[]>();
  const samples = frozen ?? live;
  const shown = useMemo(() => {
    const view = samples.length > 0 ? (VIEWS.find(({ name }) => name === pinned) ?? pickView(samples)) : undefined;
    // The same element each time lets React skip it when only the metrics have changed.
    return { name: view?.name ?? "none", element: view && createElement(view.Show, { samples }) };
  }, [samples, pinned]);
  return { ...shown, pinned, pin, isPaused: frozen !== undefined, togglePause: () => setFrozen(frozen ? undefined : live) };
}
