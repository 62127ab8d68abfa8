// A small uPlot chart, which the numeric views share.

import { useEffect, useRef } from "react";
import uPlot from "uplot";
import { NODE } from "../layout";
import { formatNumber } from "../values";

// A canvas cannot follow the theme's variables, so these suit both themes.
const [LINE, FILL, LABEL, GRID] = ["#4c84ee", "#4c84ee24", "#7f8999", "#7f899926"];
const precise = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });

function options(hasBars: boolean): uPlot.Options {
  const axis: uPlot.Axis = {
    stroke: LABEL,
    font: "10px system-ui, sans-serif",
    ticks: { show: false },
    gap: 3,
    values: (_, ticks) => ticks.map((tick) => (Math.abs(tick) < 1000 ? precise.format(tick) : formatNumber(tick))),
  };
  const bars = { paths: uPlot.paths.bars?.({ size: [0.85] }), fill: LINE, width: 0 };
  return {
    width: NODE.width - 4,
    height: 96,
    padding: [6, 10, hasBars ? 0 : 6, 0],
    legend: { show: false },
    cursor: { show: false },
    scales: { x: { time: false }, y: hasBars ? { range: (_, __, most) => [0, most] } : {} },
    axes: [
      { ...axis, show: hasBars, size: 18, space: 40, grid: { show: false } },
      { ...axis, size: 36, space: 20, ...(hasBars && { incrs: [1, 2, 5, 10, 20, 50, 100, 200, 500] }), grid: { stroke: GRID, width: 1 } },
    ],
    series: [{}, { stroke: LINE, fill: FILL, width: 1.5, points: { size: 4, space: 24 }, ...(hasBars && { ...bars, points: { show: false } }) }],
  };
}

interface Props {
  xs: number[];
  ys: number[];
  hasBars?: boolean;
  headline: string;
  note: string;
}

export function Chart({ xs, ys, hasBars = false, headline, note }: Props) {
  const holder = useRef<HTMLDivElement>(null);
  const chart = useRef<uPlot>(null);
  useEffect(() => {
    const made = new uPlot(options(hasBars), [[], []], holder.current ?? undefined);
    chart.current = made;
    return () => made.destroy();
  }, [hasBars]);
  useEffect(() => chart.current?.setData([xs, ys]), [xs, ys, hasBars]);
  return (
    <>
      <p className="caption">
        <b>{headline}</b> <span>{note}</span>
      </p>
      <div ref={holder} />
    </>
  );
}
