import { type KeyboardEvent, useState } from "react";
import { addStage } from "../edits";
import type { StageType, State } from "../protocol";

/** The format under which a drag carries the name of a stage type. */
export const DRAGGED_TYPE = "application/x-teejoin-type";

/** What most pipelines begin with. The other families follow by name. */
const FIRST_FAMILIES = ["Files", "Scripts", "Summaries", "Ends"];

function byFamily(a: StageType, b: StageType): number {
  const place = ({ family }: StageType) => [...FIRST_FAMILIES, family].indexOf(family);
  return place(a) - place(b) || a.family.localeCompare(b.family);
}

export function Palette({ types, state }: { types: StageType[]; state: State }) {
  const [search, setSearch] = useState("");
  const words = search.trim().toLowerCase();
  const rank = ({ name, family, description }: StageType) =>
    [name === words, name.startsWith(words), name.includes(words), `${family} ${description}`.toLowerCase().includes(words)].indexOf(true);
  const found = types.filter((type) => rank(type) >= 0).sort((a, b) => (words ? rank(a) - rank(b) : 0) || byFamily(a, b));
  const families = [...new Set(found.map((type) => type.family))];

  const onKeyDown = ({ key }: KeyboardEvent) => {
    if (key === "Enter" && words && found[0]) void addStage(state, found[0].name);
    if (key === "Enter" || key === "Escape") setSearch("");
  };
  return (
    <nav className="palette" aria-label="Palette">
      <input aria-label="Search stage types" placeholder="Add a stage…  ( / )" value={search} onChange={(event) => setSearch(event.target.value)} onKeyDown={onKeyDown} />
      <div className="types">
        {families.map((family) => (
          <section key={family}>
            <h2>{family}</h2>
            {found.filter((type) => type.family === family).map(({ name, description }) => (
              <button
                key={name}
                className="quiet"
                data-type={name}
                title={description}
                draggable
                onDragStart={(event) => event.dataTransfer.setData(DRAGGED_TYPE, name)}
                onClick={() => addStage(state, name)}
              >
                {name}
                {words && <small>{description.replaceAll("`", "")}</small>}
              </button>
            ))}
          </section>
        ))}
        {found.length === 0 && <p className="hint">No stage type matches.</p>}
      </div>
    </nav>
  );
}
