// What is wrong, above the canvas.

import { useCell } from "../cell";
import { send } from "../connection";
import { IconButton } from "../Icon";
import { Prose } from "../Prose";
import type { State } from "../protocol";
import * as store from "../store";

interface Props {
  tone: "warn" | "bad";
  title: string;
  about: { stage: string | null; message: string };
}

function Banner({ tone, title, about: { stage, message } }: Props) {
  return (
    <div className={`banner ${tone}`} role="alert">
      <p><b>{title}</b> <Prose text={message} /></p>
      {stage && <button onClick={() => store.selected.set(stage)}>Show {stage}</button>}
    </div>
  );
}

export function Banners({ state }: { state: State }) {
  const [connected, notice] = [useCell(store.connected), useCell(store.notice)];
  const homeless = state.problems.find(({ stage }) => !state.stages.some(({ name }) => name === stage));
  const problem = homeless ?? (state.behind ? state.problems[0] : undefined);
  return (
    <div className="banners">
      {!connected && <Banner tone="bad" title="Disconnected." about={{ stage: null, message: "Trying to reconnect…" }} />}
      {state.failure && <Banner tone="bad" title="The run has failed." about={state.failure} />}
      {problem && <Banner tone="warn" title={state.behind ? "The run goes on without this change." : "The file has a problem."} about={problem} />}
      {state.canApply && (
        <div className="banner warn" role="status">
          <p><b>The run goes on without your changes,</b> since they would have effects outside the studio.</p>
          <button onClick={() => send({ op: "apply" })}>Apply to the run</button>
        </div>
      )}
      {state.isTrial && (
        <div className="banner warn" role="status">
          <p><b>This is a trial.</b> No message is acknowledged and no state is saved, so a queue keeps its messages, and its reader waits after the first few thousand.</p>
        </div>
      )}
      {notice && (
        <div className="banner bad" role="alert">
          <p><Prose text={notice} /></p>
          <IconButton icon="close" label="Dismiss" onClick={() => store.notice.set(null)} />
        </div>
      )}
    </div>
  );
}
