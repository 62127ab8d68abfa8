// An input that commits on Enter or blur, and keeps what was typed until the server has answered.

import { type KeyboardEvent, useState } from "react";

interface Props {
  label: string;
  value: string;
  placeholder?: string;
  isMultiline?: boolean;
  /** It throws to refuse a text, which then stays, with the reason. */
  commit: (text: string) => unknown;
}

export function TextInput({ label, value, isMultiline, commit, ...rest }: Props) {
  const [draft, setDraft] = useState<string>();
  const [sent, setSent] = useState<string>();
  const [error, setError] = useState<string>();
  const text = draft ?? sent ?? value;

  const finish = async () => {
    if (draft === undefined) return;
    try {
      const answer = draft === value ? undefined : commit(draft);
      setError(undefined);
      setDraft(undefined);
      setSent(draft);
      await answer;
      setSent((latest) => (latest === draft ? undefined : latest));
    } catch (refusal) {
      setError(refusal instanceof Error ? refusal.message : String(refusal));
    }
  };
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.key === "Enter" && !event.shiftKey && !event.nativeEvent.isComposing) {
      event.preventDefault();
      void finish();
    } else if (event.key === "Escape") {
      setDraft(undefined);
      setError(undefined);
    }
  };
  const shared = { ...rest, "aria-label": label, "aria-invalid": error !== undefined, value: text, spellCheck: false, onBlur: finish, onKeyDown };
  return (
    <>
      {isMultiline ? (
        <textarea {...shared} rows={Math.min(12, text.split("\n").length)} onChange={(event) => setDraft(event.target.value)} />
      ) : (
        <input {...shared} onChange={(event) => setDraft(event.target.value)} />
      )}
      {error && <p className="problem" role="alert">{error}</p>}
    </>
  );
}
