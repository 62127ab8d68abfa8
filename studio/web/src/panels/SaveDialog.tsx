// Saving, which asks for a name if the file has none or could not be written.

import { type FormEvent, useEffect, useRef } from "react";
import { Cell, useCell } from "../cell";
import { request } from "../connection";
import { state } from "../store";

const asking = new Cell<{ error: string | null } | null>(null);

export async function save() {
  if (!state.get()?.file) return asking.set({ error: null });
  const error = await request({ op: "save" });
  if (error) asking.set({ error });
}

function Dialog({ error }: { error: string | null }) {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => dialog.current?.showModal(), []);
  const onSubmit = async (event: FormEvent<HTMLFormElement>) => {
    event.preventDefault();
    const refusal = await request({ op: "save", name: String(new FormData(event.currentTarget).get("name")) });
    asking.set(refusal ? { error: refusal } : null);
  };
  return (
    <dialog ref={dialog} aria-labelledby="save-title" onClose={() => asking.set(null)}>
      <form onSubmit={onSubmit}>
        <h2 id="save-title">Name the file</h2>
        {error && <p className="problem" role="alert">{error}</p>}
        <input name="name" aria-label="File name" defaultValue="pipeline.yaml" required spellCheck={false} onFocus={(event) => event.target.select()} />
        <div className="group">
          <button type="button" onClick={() => asking.set(null)}>Cancel</button>
          <button className="primary">Write file</button>
        </div>
      </form>
    </dialog>
  );
}

export function SaveDialog() {
  const question = useCell(asking);
  return question && <Dialog error={question.error} />;
}
