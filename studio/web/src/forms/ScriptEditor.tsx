// CodeMirror for a script or a pattern. It sends after a moment of quiet, and marks problems in place.

import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { bracketMatching, HighlightStyle, StreamLanguage, syntaxHighlighting } from "@codemirror/language";
import { javascript } from "@codemirror/legacy-modes/mode/javascript";
import { type Diagnostic, setDiagnostics } from "@codemirror/lint";
import { type Text, Transaction } from "@codemirror/state";
import { EditorView, keymap, lineNumbers } from "@codemirror/view";
import { tags } from "@lezer/highlight";
import { useEffect, useRef, useState } from "react";
import type { Problem } from "../protocol";
import { connected } from "../store";

const QUIET = 150;

// The scripts' language is near enough to JavaScript for colouring.
const EXTENSIONS = [
  StreamLanguage.define(javascript),
  syntaxHighlighting(
    HighlightStyle.define([
      { tag: tags.keyword, color: "var(--code-keyword)" },
      { tag: tags.string, color: "var(--code-text)" },
      { tag: [tags.number, tags.atom, tags.bool], color: "var(--code-number)" },
      { tag: tags.comment, color: "var(--muted)" },
    ]),
  ),
  history(),
  lineNumbers(),
  bracketMatching(),
  keymap.of([...defaultKeymap, ...historyKeymap]),
  EditorView.lineWrapping,
];

function marks(doc: Text, { within, message }: Problem): Diagnostic[] {
  if (!within) return [];
  const line = doc.line(Math.max(1, Math.min(within[0], doc.lines)));
  const column = Math.max(0, Math.min(within[1], line.length) - 1);
  const length = /^(\w+|.)/.exec(line.text.slice(column))?.[0].length ?? 0;
  return [{ from: line.from + column, to: line.from + column + length, severity: "error", message }];
}

interface Props {
  label: string;
  value: string;
  problems: Problem[];
  change: (text: string | undefined) => Promise<boolean>;
}

export function ScriptEditor({ label, value, problems, change }: Props) {
  const holder = useRef<HTMLDivElement>(null);
  const editor = useRef<EditorView>(null);
  const latestChange = useRef(change);
  // While the server has taken less than was typed, its value is an echo of the past.
  const typed = useRef(0);
  const [taken, setTaken] = useState(0);
  useEffect(() => {
    latestChange.current = change;
  });

  useEffect(() => {
    let timer: number | undefined;
    let isUnsent = false;
    const flush = () => {
      if (timer === undefined) return;
      clearTimeout(timer);
      timer = undefined;
      const count = typed.current;
      void latestChange.current(view.state.doc.toString() || undefined).then((isTaken) => {
        isUnsent = !isTaken;
        if (isTaken) setTaken((before) => Math.max(before, count));
      });
    };
    const onUpdate = EditorView.updateListener.of(({ transactions }) => {
      if (!transactions.some((one) => one.docChanged && !one.annotation(Transaction.remote))) return;
      typed.current++;
      clearTimeout(timer);
      timer = setTimeout(flush, QUIET);
    });
    const extensions = [EXTENSIONS, onUpdate, EditorView.domEventHandlers({ blur: flush }), EditorView.contentAttributes.of({ "aria-label": label })];
    const view = new EditorView({ parent: holder.current ?? undefined, extensions });
    editor.current = view;
    const stopWatching = connected.watch(() => {
      if (connected.get() && isUnsent) timer = setTimeout(flush, QUIET);
    });
    return () => {
      stopWatching();
      flush();
      view.destroy();
    };
  }, [label]);

  useEffect(() => {
    const view = editor.current;
    if (!view || taken !== typed.current) return;
    if (view.state.doc.toString() !== value) {
      const annotations = [Transaction.remote.of(true), Transaction.addToHistory.of(false)];
      view.dispatch({ changes: { from: 0, to: view.state.doc.length, insert: value }, annotations });
    }
    view.dispatch(setDiagnostics(view.state, problems.flatMap((problem) => marks(view.state.doc, problem))));
  }, [label, value, problems, taken]);

  return <div className="script" ref={holder} />;
}
