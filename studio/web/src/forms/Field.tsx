// The editor of one value, by its shape. An empty field removes the setting.

import { IconButton } from "../Icon";
import { ProblemNote, Prose } from "../Prose";
import type { Json, Problem } from "../protocol";
import { asText, isObject, type JsonObject } from "../values";
import type { Property, Shape } from "./schema";
import { ScriptEditor } from "./ScriptEditor";
import { TextInput } from "./TextInput";

interface Props {
  label: string;
  shape: Shape;
  value: Json | undefined;
  fallback?: Json;
  problems?: Problem[];
  change: (value: Json | undefined) => Promise<boolean>;
}

/** Text that is not of the shape stays text, since it may be a `${VAR}`. The server judges it. */
function scalar(shape: Shape, text: string): Json {
  if (shape.kind === "choice") return shape.choices.find((choice) => String(choice) === text) ?? text;
  const number = Number(text);
  return shape.kind === "number" && text.trim() !== "" && Math.abs(number) <= Number.MAX_SAFE_INTEGER ? number : text;
}

/** A bare word is text, and what begins like JSON must be JSON. */
export function parseLoosely(text: string): Json {
  try {
    return JSON.parse(text) as Json;
  } catch (error) {
    if (/^\s*[[{"]/.test(text)) throw error;
    return text;
  }
}

function jsonText(value: Json): string {
  const line = JSON.stringify(value);
  if (line.length <= 36) return line;
  return Array.isArray(value) ? `[\n${value.map((item) => `  ${JSON.stringify(item)}`).join(",\n")}\n]` : JSON.stringify(value, null, 2);
}

function withKey(object: JsonObject, key: string, value: Json | undefined): JsonObject | undefined {
  const changed = value === undefined ? Object.fromEntries(Object.entries(object).filter(([other]) => other !== key)) : { ...object, [key]: value };
  return Object.keys(changed).length > 0 ? changed : undefined;
}

export function Field({ label, shape, value, fallback, problems = [], change }: Props) {
  const given = value ?? undefined;
  const isPlain = (item: Json | undefined) => typeof item !== "object" && !String(item).includes("\n");
  const input = (text: string, read: (text: string) => Json, hint = "") => ({
    label,
    value: text,
    placeholder: fallback === undefined || fallback === null || typeof fallback === "object" ? hint : asText(fallback),
    commit: (typed: string) => change(typed === "" ? undefined : read(typed)),
  });

  if (shape.kind === "script" && typeof given !== "object") {
    return <ScriptEditor label={label} value={String(given ?? "")} problems={problems} change={change} />;
  }
  if ((shape.kind === "text" || shape.kind === "number" || shape.kind === "choice") && isPlain(given)) {
    return (
      <>
        <TextInput {...input(String(given ?? ""), (text) => scalar(shape, text))} />
        {shape.kind === "choice" && (
          <span className="segments" role="group" aria-label={`Choices of ${label}`}>
            {shape.choices.map((choice) => (
              <button key={asText(choice)} aria-pressed={choice === (given ?? fallback)} onClick={() => change(choice)}>{asText(choice)}</button>
            ))}
          </span>
        )}
      </>
    );
  }
  const items = Array.isArray(given) ? given : given === undefined ? [] : [given];
  if (shape.kind === "list" && items.every((item) => isPlain(item) && !/,|^\s|\s$|^$/.test(String(item)))) {
    const read = (text: string) => {
      if (text.startsWith("[")) return parseLoosely(text);
      return text.split(",").filter((item) => item.trim() !== "").map((item) => scalar(shape.of, item.trim()));
    };
    return <TextInput {...input(items.join(", "), read, "one, another")} />;
  }
  const object = given ?? {};
  if (shape.kind === "object" && isObject(object)) {
    return (
      <div className="nested">
        {shape.properties.map((property) => (
          <Labelled key={property.key} property={property} value={object[property.key]} change={(inner) => change(withKey(object, property.key, inner))} />
        ))}
      </div>
    );
  }
  if (shape.kind === "map" && isObject(object)) {
    const add = (key: string) => key === "" || Object.hasOwn(object, key) || change(withKey(object, key, shape.of.kind === "choice" ? (shape.of.choices[0] ?? "") : ""));
    return (
      <div className="nested">
        {Object.entries(object).map(([key, inner]) => (
          <div key={key} className="field">
            <div className="row">
              <span className="name">{key}</span>
              <IconButton icon="close" label={`Remove ${key}`} onClick={() => change(withKey(object, key, undefined))} />
            </div>
            <Field label={key} shape={shape.of} value={inner} change={(changed) => change(withKey(object, key, changed ?? ""))} />
          </div>
        ))}
        <TextInput label={`New entry of ${label}`} value="" placeholder="Add an entry by its name" commit={add} />
      </div>
    );
  }
  return <TextInput {...input(given === undefined ? "" : jsonText(given), parseLoosely, "JSON")} isMultiline />;
}

/** A field with its name, its problems and its description. */
export function Labelled({ property, problems, ...rest }: { property: Property } & Pick<Props, "value" | "problems" | "change">) {
  const { key, shape, description, fallback, isRequired } = property;
  return (
    <div className="field" data-setting={problems && key}>
      <span className="name">
        {key} {isRequired && rest.value === undefined && <small>required</small>}
      </span>
      <Field label={key} shape={shape} fallback={fallback} problems={problems} {...rest} />
      {problems?.map((problem, index) => <ProblemNote key={index} problem={problem} />)}
      {description && <p className="hint"><Prose text={description} /></p>}
    </div>
  );
}
