import type { Json } from "../protocol";
import { asNumber, asText, formatNumber, isRecord, isScalar, type JsonObject } from "../values";
import { mean } from "./numbers";
import type { View } from "./view";

const [ROWS, SUMMARIZED, MOST_COLUMNS] = [5, 100, 24];

function summarize(cells: (Json | undefined)[]) {
  const values = cells.filter((value) => value !== undefined && value !== null);
  const numbers = values.map((value) => asNumber(value) ?? NaN).filter(Number.isFinite);
  const missing = `${cells.length - values.length} of the latest ${cells.length} missing`;
  if (numbers.length === 0 || numbers.length < values.length / 2) {
    return { kind: "text", brief: `${new Set(values.map(asText)).size} distinct`, more: missing };
  }
  const [least, most] = [formatNumber(Math.min(...numbers)), formatNumber(Math.max(...numbers))];
  return { kind: "number", brief: least === most ? least : `${least}–${most}`, more: `mean ${formatNumber(mean(numbers))}, ${missing}` };
}

export const table: View = {
  name: "table",
  suits: (value) => isRecord(value) && Object.values(value).every(isScalar),
  Show({ samples }) {
    const records = samples.slice(-SUMMARIZED).map(({ value }): JsonObject => (isRecord(value) ? value : { value }));
    const rows = records.slice(-ROWS);
    const names = [...new Set(rows.flatMap((row) => Object.keys(row)))].slice(0, MOST_COLUMNS);
    const cell = (row: JsonObject, name: string) => (Object.hasOwn(row, name) ? row[name] : undefined);
    const columns = names.map((name) => ({ name, ...summarize(records.map((record) => cell(record, name))) }));
    return (
      <table className="records">
        <thead>
          <tr>
            {columns.map(({ name, kind, brief, more }) => (
              <th key={name} className={kind} title={`${name}: ${brief}, ${more}`}>
                {name}
                <small>{brief}</small>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row, index) => (
            <tr key={index}>
              {columns.map(({ name, kind }) => {
                const value = cell(row, name);
                const text = value === undefined ? "" : asText(value);
                return <td key={name} className={kind} title={text}>{text}</td>;
              })}
            </tr>
          ))}
        </tbody>
      </table>
    );
  },
};
