// Reading the values that the server sends, and writing them as text.

import type { Json } from "./protocol";

export type JsonObject = { [key: string]: Json };

const TAGS = ["$time", "$int", "$float", "$bytes", "$image"];

export function isObject(value: Json | undefined): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function tagOf(value: Json): [string, Json] | undefined {
  const [first, second] = isObject(value) ? Object.entries(value) : [];
  return first && !second && TAGS.includes(first[0]) && typeof first[1] !== "object" ? first : undefined;
}

export function isRecord(value: Json): value is JsonObject {
  return isObject(value) && !tagOf(value);
}

export function isScalar(value: Json): boolean {
  return !Array.isArray(value) && !isRecord(value);
}

/** A record of one field counts as that field's value. */
export function unwrapped(value: Json): Json {
  const [first, second] = isRecord(value) ? Object.values(value) : [];
  return first !== undefined && second === undefined ? first : value;
}

export function asNumber(value: Json): number | undefined {
  const [tag, inner] = tagOf(value) ?? [];
  if (tag === "$int" || tag === "$float") return Number(inner);
  return typeof value === "number" ? value : undefined;
}

export function asImage(value: Json): string | undefined {
  const [tag, url] = tagOf(value) ?? [];
  return tag === "$image" && typeof url === "string" && url.startsWith("data:image/") ? url : undefined;
}

/** What `read` makes of a value, or else of the first of its fields that it can read. */
export function find<T>(value: Json, read: (value: Json) => T | undefined): T | undefined {
  return read(value) ?? (isRecord(value) ? Object.values(value).map(read).find((found) => found !== undefined) : undefined);
}

export function asText(value: Json): string {
  const [tag, inner] = tagOf(value) ?? [];
  if (tag === "$bytes") return formatBytes(Number(inner));
  if (tag) return tag === "$image" ? "(image)" : String(inner);
  if (Array.isArray(value)) return `[${value.map(asText).join(", ")}]`;
  if (isObject(value)) return `{${Object.entries(value).map(([key, field]) => `${key}: ${asText(field)}`).join(", ")}}`;
  return String(value);
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export function formatNumber(number: number): string {
  const size = Math.abs(number);
  return size >= 1e15 || (size > 0 && size < 1e-3) ? number.toExponential(1) : compact.format(number);
}

export function formatRate(rate: number): string {
  return `${formatNumber(Math.round(rate * 10) / 10)}/s`;
}

export function formatShare(share: number): string {
  return `${(100 * share).toFixed(share > 0 && share < 0.1 ? 1 : 0)}%`;
}

export function formatBytes(bytes: number): string {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB"][power]}`;
}
