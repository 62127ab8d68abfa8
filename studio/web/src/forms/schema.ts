// A JSON Schema, boiled down to the kind of field that edits it.

import type { Json } from "../protocol";
import { isObject, type JsonObject } from "../values";

export type Shape =
  | { kind: "text" | "number" | "script" | "json" }
  | { kind: "choice"; choices: Json[] }
  | { kind: "list" | "map"; of: Shape }
  | { kind: "object"; properties: Property[] };

export interface Property {
  key: string;
  shape: Shape;
  description?: string;
  fallback?: Json;
  isRequired?: boolean;
}

const listed = (value: Json | undefined) => (Array.isArray(value) ? value : value === undefined ? [] : [value]);

/** What a value may be, apart from null. */
function alternatives(schema: Json | undefined): JsonObject[] {
  if (!isObject(schema)) return [];
  const branches = listed(schema.anyOf ?? schema.oneOf ?? schema.allOf);
  if (branches.length > 0 && !schema.properties) return branches.flatMap(alternatives);
  return schema.type === "null" ? [] : [schema];
}

export function shapeOf(schema: Json | undefined): Shape {
  const all = alternatives(schema);
  const typed = (type: string) => all.find((one) => listed(one.type).includes(type));
  const [list, object] = [typed("array"), typed("object")];
  const choicesOf = (one: JsonObject) => listed(one.enum ?? one.const).filter((choice) => choice !== null);
  if (all.some((one) => one.format === "verbatim")) return { kind: "script" };
  if (list && object) return { kind: "json" };
  if (list) {
    const of = shapeOf(list.items);
    return ["text", "number", "choice"].includes(of.kind) ? { kind: "list", of } : { kind: "json" };
  }
  if (object) {
    if (all.length > 1) return { kind: "json" };
    if (object.properties) return { kind: "object", properties: propertiesOf(object) };
    const of = shapeOf(object.additionalProperties);
    return of.kind === "json" ? of : { kind: "map", of };
  }
  if (all.length > 0 && all.every((one) => choicesOf(one).length > 0)) return { kind: "choice", choices: all.flatMap(choicesOf) };
  if (typed("integer") ?? typed("number")) return { kind: "number" };
  if (typed("boolean")) return { kind: "choice", choices: [true, false] };
  return { kind: typed("string") ? "text" : "json" };
}

/** Those that are required come first. */
export function propertiesOf(schema: Json | undefined): Property[] {
  if (!isObject(schema) || !isObject(schema.properties)) return [];
  const properties = Object.entries(schema.properties).map(([key, property]) => {
    const { description, default: fallback } = isObject(property) ? property : ({} as JsonObject);
    const isRequired = listed(schema.required).includes(key);
    return { key, shape: shapeOf(property), description: typeof description === "string" ? description : undefined, fallback, isRequired };
  });
  return properties.sort((a, b) => Number(b.isRequired) - Number(a.isRequired));
}
