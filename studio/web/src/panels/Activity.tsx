// What a stage is doing: its metrics, its pipes and its latest errors.

import { useCell } from "../cell";
import { send } from "../connection";
import { TextInput } from "../forms/TextInput";
import { dataOutputs, ERRORS, flatOutput } from "../graph";
import { metricsOf, fusedRun } from "../heat";
import type { Stage, State } from "../protocol";
import { useSamples } from "../samples";
import * as store from "../store";
import { formatBytes, formatNumber, formatRate, formatShare } from "../values";
import { Branches } from "../views/tree";

const ERRORS_SHOWN = 3;

function setCapacity(output: string, text: string) {
  if (!/^[1-9]\d{0,11}$/.test(text)) throw new Error("A capacity is a whole number, from 1.");
  return send({ op: "capacity", output, items: Number(text) });
}

export function Activity({ state, stage, canSteer }: { state: State; stage: Stage; canSteer: boolean }) {
  const metrics = useCell(store.metrics);
  const errors = useSamples(flatOutput(state, stage.name, ERRORS)).slice(-ERRORS_SHOWN).reverse();
  const own = metricsOf(metrics, stage.name);
  if (!own) return null;
  const fused = fusedRun(metrics, own.task);
  const rows = {
    Throughput: formatRate(own.rate),
    Items: formatNumber(own.items),
    "At work": formatShare(own.busy),
    "In pipes": formatBytes(own.bytes),
  };
  return (
    <section>
      <h2>Activity</h2>
      <dl>
        {Object.entries(rows).map(([name, value]) => (
          <div key={name}><dt>{name}</dt><dd>{value}</dd></div>
        ))}
      </dl>
      {fused.length > 0 && <p className="hint" title={fused.join(", ")}>One of {fused.length} stages that are fused into one task.</p>}
      {canSteer && <button onClick={() => send({ op: "steer", stage: stage.name, paused: !own.paused })}>{own.paused ? "Resume stage" : "Pause stage"}</button>}
      {canSteer && dataOutputs(stage).map(({ name }) => {
        const output = `${stage.name}.${name}`;
        const pipe = metrics.pipes[output];
        return pipe && (
          <div key={name} className="field" data-setting="capacity">
            <span className="name">capacity of {name}</span>
            <TextInput label={`Capacity of ${name}`} value={String(pipe.capacity)} commit={(text) => setCapacity(output, text)} />
          </div>
        );
      })}
      {errors.length > 0 && <h2>Latest errors</h2>}
      {errors.map(({ value }, index) => (
        <div key={index} className="tree rejected"><Branches value={value} /></div>
      ))}
    </section>
  );
}
