// The optimiser's proposal: the graph before and after, and why.

import { useEffect, useState } from "react";
import { requestFit } from "../canvas/useFit";
import { propose } from "../connection";
import { adopt } from "../edits";
import { ProblemNote, Prose } from "../Prose";
import type { Proposal, State } from "../protocol";
import { BasisNote } from "./BasisNote";
import { close, Modal } from "./Modal";
import { Sketch } from "./Sketch";

function download(profile: string) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([profile], { type: "application/json" }));
  link.download = "profile.json";
  link.click();
  URL.revokeObjectURL(link.href);
}

function Comparison({ proposal: { before, after, changes } }: { proposal: Proposal }) {
  const [stressed, setStressed] = useState<string[]>([]);
  return (
    <div className="comparison">
      <Sketch title="Before" diagram={before} stressed={stressed} />
      <Sketch title="After" diagram={after} stressed={stressed} />
      <section className="rewrites">
        <h2>Changes</h2>
        {changes.length === 0 && <p className="hint">The optimiser found nothing to change.</p>}
        <ol>
          {changes.map(({ stages, explanation, gain }, index) => (
            <li key={index} onMouseEnter={() => setStressed(stages)} onMouseLeave={() => setStressed([])}>
              <p><Prose text={explanation} /></p>
              <p className="gain" title="Expected gain"><Prose text={gain} /></p>
            </li>
          ))}
        </ol>
      </section>
    </div>
  );
}

export function OptimizeDialog({ state }: { state: State }) {
  const [typedCores, setTypedCores] = useState<string | null>(null);
  const [shown, setShown] = useState<{ typedCores: string | null; proposal: Proposal | null; error: string | null } | null>(null);
  const isValid = typedCores === null || /^\d{1,9}$/.test(typedCores);
  useEffect(() => {
    if (!isValid) return;
    let isWanted = true;
    void propose(typedCores === null ? undefined : Number(typedCores)).then(({ answer, error }) => {
      if (isWanted) setShown((old) => ({ typedCores, proposal: answer ?? old?.proposal ?? null, error }));
    });
    return () => {
      isWanted = false;
    };
  }, [typedCores, isValid]);

  const proposal = shown?.proposal;
  const profile = proposal?.profile;
  const canApply = proposal && proposal.changes.length > 0 && shown.typedCores === typedCores && !shown.error;
  const apply = async () => {
    if (!proposal) return;
    const error = await adopt(state, proposal);
    if (error) return setShown({ typedCores, proposal, error });
    close();
    requestFit();
  };
  return (
    <Modal title="Optimise" className={proposal ? "wide" : ""}>
      <header className="row">
        <h1>Optimise</h1>
        {proposal && (
          <label className="cores">
            Cores
            <input type="number" min={1} aria-invalid={!isValid} value={typedCores ?? proposal.cores} onChange={(event) => setTypedCores(event.target.value)} />
          </label>
        )}
      </header>
      {!shown && <p className="hint">Planning…</p>}
      {shown?.error && <ProblemNote problem={{ message: shown.error }} />}
      {proposal && <BasisNote basis={proposal.basis} />}
      {proposal && <Comparison proposal={proposal} />}
      <footer className="group">
        {profile && <button className="aside" onClick={() => download(profile)}>Download profile</button>}
        {canApply && (state.run === "running" || state.run === "paused") && <span className="hint">Applying ends the current run.</span>}
        <button onClick={close}>Cancel</button>
        <button className="primary" disabled={!canApply} onClick={apply}>Apply</button>
      </footer>
    </Modal>
  );
}
