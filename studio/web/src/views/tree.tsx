import type { Json } from "../protocol";
import { asText, isRecord, isScalar, unwrapped } from "../values";
import type { View } from "./view";

const OPEN_DEPTH = 2;

export function Branches({ value, depth = 0 }: { value: Json; depth?: number }) {
  if (!Array.isArray(value) && !isRecord(value)) return <div>{asText(value)}</div>;
  return Object.entries(value).map(([key, child]) =>
    isScalar(child) ? (
      <div key={key}>
        <span className="key">{key}</span> {asText(child)}
      </div>
    ) : (
      <details key={key} open={depth < OPEN_DEPTH}>
        <summary className="key nodrag">
          {key} {Array.isArray(child) && `[${child.length}]`}
        </summary>
        <Branches value={child} depth={depth + 1} />
      </details>
    ),
  );
}

export const tree: View = {
  name: "tree",
  suits: () => true,
  Show: ({ samples }) => (
    <div className="tree nowheel">
      <Branches value={unwrapped(samples.at(-1)?.value ?? null)} />
    </div>
  ),
};
