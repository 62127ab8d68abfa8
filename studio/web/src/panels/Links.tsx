// A stage's inputs, which can be linked here without a mouse.

import type { KeyboardEvent } from "react";
import { addLink, remove } from "../edits";
import { linkId, outputOf, refusal } from "../graph";
import { IconButton } from "../Icon";
import type { Stage, State } from "../protocol";

/** On a closed list, an arrow would link the first output at once. */
function openOnArrow(event: KeyboardEvent<HTMLSelectElement>) {
  if (!event.key.startsWith("Arrow") || !("showPicker" in event.currentTarget)) return;
  event.preventDefault();
  event.currentTarget.showPicker();
}

export function Links({ state, stage }: { state: State; stage: Stage }) {
  return stage.inputs.map(({ name: input }) => {
    const possible = state.stages
      .flatMap((from) => from.outputs.map((port) => ({ from: from.name, output: port.name, to: stage.name, input })))
      .filter((link) => refusal(state, link) === null);
    const link = (output: string) => possible.filter((one) => outputOf(one) === output).forEach((one) => void addLink(state, one));
    return (
      <div key={input} className="field">
        <span className="name">{stage.inputs.length > 1 ? `inputs: ${input}` : "inputs"}</span>
        <div className="chips">
          {state.links.filter((one) => one.to === stage.name && one.input === input).map((one) => (
            <span key={linkId(one)} className="chip">
              {outputOf(one)}
              <IconButton icon="close" label={`Unlink ${outputOf(one)}`} onClick={() => remove(state, [], [one])} />
            </span>
          ))}
          <select aria-label={`Link an output to ${input}`} value="" onKeyDown={openOnArrow} onChange={(event) => link(event.target.value)}>
            <option value="">Link…</option>
            {possible.map((one) => <option key={linkId(one)}>{outputOf(one)}</option>)}
          </select>
        </div>
      </div>
    );
  });
}
