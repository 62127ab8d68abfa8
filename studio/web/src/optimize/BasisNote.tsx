// What the optimiser knew of the data.

import { Prose } from "../Prose";
import type { Basis } from "../protocol";

function caveat(basis: Basis): string | null {
  const without = "Only rewrites that need no profile were considered.";
  switch (basis.profile) {
    case "none":
      return `There is no profile, since nothing has run yet. ${without} Start a run to record one.`;
    case "stale":
      return `The profile is stale: the pipeline has changed since its run began. ${without} Start a new run to renew it.`;
    case "refused":
      return `The profile was not used: ${basis.reason}. ${without}`;
    case "used":
      if (basis.slowed) return "The run was slowed, so its costs are rough. For better ones, start a new run at full speed.";
      return basis.muted ? "A sink was muted during the run, so the profile lacks its cost." : null;
  }
}

export function BasisNote({ basis }: { basis: Basis }) {
  const text = caveat(basis);
  return (
    <p className={text ? "note caveat" : "hint"} data-testid="basis">
      <Prose text={text ?? "Guided by the profile of the latest run."} />
    </p>
  );
}
