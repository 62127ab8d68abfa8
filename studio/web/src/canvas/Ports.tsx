import { Handle, Position, useUpdateNodeInternals } from "@xyflow/react";
import { useEffect } from "react";
import { dataOutputs, ERRORS } from "../graph";
import type { Port, Stage } from "../protocol";

export function Ports({ stage, isConnectable }: { stage: Stage; isConnectable: boolean }) {
  const measureAgain = useUpdateNodeInternals();
  const names = JSON.stringify([stage.inputs, stage.outputs]);
  useEffect(() => measureAgain(stage.name), [names, stage.name, measureAgain]);

  const handles = (ports: Port[], isInput: boolean) =>
    ports.map(({ name, item }, index) => (
      <Handle
        key={name}
        id={name}
        type={isInput ? "target" : "source"}
        position={isInput ? Position.Left : Position.Right}
        isConnectable={isConnectable}
        className={name === ERRORS && !isInput ? "errors" : undefined}
        style={{ top: name === ERRORS && !isInput ? "calc(100% - 15px)" : `${15 + (70 * (index + 1)) / (ports.length + 1)}%` }}
        title={`${name}: ${item}`}
        {...{ [isInput ? "data-input" : "data-port"]: `${stage.name}.${name}` }}
      >
        {ports.length > 1 && <span>{name}</span>}
      </Handle>
    ));
  return (
    <>
      {handles(stage.inputs, true)}
      {handles(dataOutputs(stage), false)}
      {handles(stage.outputs.filter(({ name }) => name === ERRORS), false)}
    </>
  );
}
