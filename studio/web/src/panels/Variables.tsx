import { useCell } from "../cell";
import { send } from "../connection";
import { parseLoosely } from "../forms/Field";
import { TextInput } from "../forms/TextInput";
import { metrics } from "../store";
import { asText } from "../values";

export function Variables({ editable }: { editable: boolean }) {
  const { variables } = useCell(metrics);
  if (variables.length === 0) return null;
  return (
    <section className="variables">
      <h2>Shared variables</h2>
      {variables.map(({ name, kind, mutable, value }) => (
        <div key={name} className="variable" data-variable={name}>
          <span className="name" title={`${name} (${kind})`}>{name}</span>
          {editable && mutable ? (
            <TextInput label={`Value of ${name}`} value={JSON.stringify(value)} commit={(text) => send({ op: "variable", name, value: parseLoosely(text) })} />
          ) : (
            <code title={asText(value)}>{asText(value)}</code>
          )}
        </div>
      ))}
    </section>
  );
}
