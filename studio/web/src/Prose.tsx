// The server's descriptions and messages.

/** What is between backticks is shown as code. */
export function Prose({ text }: { text: string }) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part));
}

export function ProblemNote({ problem }: { problem: { message: string; help?: string | null } }) {
  return (
    <p className="problem" role="alert">
      <Prose text={problem.message} />
      {problem.help && <small><Prose text={problem.help} /></small>}
    </p>
  );
}
