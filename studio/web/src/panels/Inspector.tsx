import { useMemo, useState } from "react";
import { send } from "../connection";
import { remove, rename, setSetting } from "../edits";
import { Labelled } from "../forms/Field";
import { propertiesOf, type Property } from "../forms/schema";
import { TextInput } from "../forms/TextInput";
import { dataOutputs, isInner, parkedReason, problemsOf } from "../graph";
import { IconButton } from "../Icon";
import { ProblemNote, Prose } from "../Prose";
import type { Hello, Stage, State } from "../protocol";
import { selected } from "../store";
import { Activity } from "./Activity";
import { Links } from "./Links";

interface Props {
  hello: Hello;
  state: State;
  stage: Stage;
}

const isStructural = (key: string) => key === "type" || key === "inputs";

function Settings({ hello, state, stage }: Props) {
  const schema = hello.types.find(({ name }) => name === stage.type)?.schema;
  const options = useMemo(() => propertiesOf(hello.options).filter(({ key }) => !isStructural(key)), [hello]);
  const declared = useMemo(() => propertiesOf(schema), [schema]);
  const own = declared.filter(({ key }) => !isStructural(key) && !options.some((option) => option.key === key));
  const isKnown = (key: string) => isStructural(key) || [...own, ...options].some((property) => property.key === key);
  // A composite's parameters and misspelt settings are in no schema.
  const others = Object.keys(stage.settings ?? {}).filter((key) => !isKnown(key)).map((key): Property => ({ key, shape: { kind: "json" } }));
  const problems = problemsOf(state, stage.name);
  const isIn = (properties: Property[], setting: string | null) => properties.some(({ key }) => key === setting);
  const [isOpen, setOpen] = useState(false);

  const field = (property: Property) => (
    <Labelled
      key={property.key}
      property={property}
      value={stage.settings?.[property.key]}
      problems={problems.filter(({ setting }) => setting === property.key)}
      change={(value) => setSetting(stage, property.key, value)}
    />
  );
  const given = options.filter(({ key }) => stage.settings?.[key] !== undefined).map(({ key }) => key);
  return (
    <>
      <section>
        <Links state={state} stage={stage} />
        {[...own, ...others].map(field)}
        {!schema && (
          <TextInput label="New parameter" value="" placeholder="Add a parameter by its name" commit={(key) => setSetting(stage, key, stage.settings?.[key] ?? "")} />
        )}
        {problems.filter(({ setting }) => !isIn([...own, ...others, ...options], setting)).map((problem, index) => (
          <ProblemNote key={index} problem={problem} />
        ))}
        {dataOutputs(stage).length === 0 && (
          <label className="check">
            <input type="checkbox" checked={stage.muted} onChange={(event) => send({ op: "mute", stage: stage.name, muted: event.target.checked })} />
            Mute: drop its records while exploring
          </label>
        )}
      </section>
      <details open={isOpen || problems.some(({ setting }) => isIn(options, setting))} onToggle={(event) => setOpen(event.currentTarget.open)}>
        <summary>Common options <small>{given.join(", ")}</small></summary>
        {options.map(field)}
      </details>
    </>
  );
}

export function Inspector({ hello, state, stage }: Props) {
  const isEditable = hello.mode === "file" && !isInner(stage);
  const description = hello.types.find(({ name }) => name === stage.type)?.description;
  return (
    <aside className="inspector" aria-label="Inspector">
      <section>
        <div className="row title">
          {isEditable ? <TextInput label="Stage name" value={stage.name} commit={(name) => rename(state, stage, name)} /> : <b>{stage.name}</b>}
          <IconButton icon="close" label="Close the inspector" keys="Esc" onClick={() => selected.set(null)} />
        </div>
        {stage.type && <p className="hint"><code>{stage.type}</code> · <Prose text={description ?? "A composite of this file."} /></p>}
        {hello.mode === "file" && !isEditable && <p className="hint">It is inside a composite, and cannot be changed on its own.</p>}
        {stage.parked && <p className="note">{parkedReason(state, stage)}.</p>}
        {state.failure?.stage === stage.name && <ProblemNote problem={state.failure} />}
      </section>
      {isEditable && <Settings hello={hello} state={state} stage={stage} />}
      <Activity state={state} stage={stage} canSteer={hello.mode === "service" && hello.editable} />
      {isEditable && (
        <section>
          <button className="danger" title="Delete" onClick={() => remove(state, [stage.name], [])}>Delete stage</button>
        </section>
      )}
    </aside>
  );
}
