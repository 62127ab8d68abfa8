// Writing the pipeline as a Rust project.

import { type FormEvent, useState } from "react";
import { type Answered, exportTo } from "../connection";
import { ProblemNote, Prose } from "../Prose";
import type { Exported, State } from "../protocol";
import { BasisNote } from "./BasisNote";
import { close, Modal } from "./Modal";

function Written({ exported: { folder, files, notices, basis } }: { exported: Exported }) {
  return (
    <>
      <p role="status">Wrote the project to <code>{folder}</code>.<br />Build it there with <code>cargo build --release</code>.</p>
      <p className="note"><code>{files.join("\n")}</code></p>
      {notices.map((notice, index) => <p key={index} className="note caveat" data-testid="notice"><Prose text={notice} /></p>)}
      <BasisNote basis={basis} />
      <footer className="group">
        <button className="primary" autoFocus onClick={close}>Done</button>
      </footer>
    </>
  );
}

export function ExportDialog({ state }: { state: State }) {
  const [outcome, setOutcome] = useState<Answered<Exported> | null>(null);
  const [isBusy, setBusy] = useState(false);
  const onSubmit = async (event: FormEvent<HTMLFormElement>) => {
    event.preventDefault();
    const form = new FormData(event.currentTarget);
    const typed = (name: string) => String(form.get(name)).trim();
    setBusy(true);
    setOutcome(await exportTo(typed("folder"), typed("teejoin") || undefined));
    setBusy(false);
  };
  const stem = state.file?.split(/[/\\]/).at(-1)?.replace(/\.\w+$/, "") ?? "pipeline";
  return (
    <Modal title="Export" className="">
      <h1>Export as a Rust project</h1>
      {outcome?.answer ? <Written exported={outcome.answer} /> : (
        <form onSubmit={onSubmit}>
          {outcome?.error && <ProblemNote problem={{ message: outcome.error }} />}
          <label className="field">
            <span className="name">Folder</span>
            <input name="folder" defaultValue={stem} required spellCheck={false} onFocus={(event) => event.target.select()} />
            <span className="hint">New or empty, on the machine that runs the studio.</span>
          </label>
          <label className="field">
            <span className="name">Local teejoin <small>optional</small></span>
            <input name="teejoin" spellCheck={false} />
            <span className="hint">The path of a checkout, to use instead of the released crate.</span>
          </label>
          <footer className="group">
            <button type="button" onClick={close}>Cancel</button>
            <button className="primary" disabled={isBusy}>Write project</button>
          </footer>
        </form>
      )}
    </Modal>
  );
}
