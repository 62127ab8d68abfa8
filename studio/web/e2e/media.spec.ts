// The examples with images and signals, as the studio shows them.

import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "@playwright/test";
import { press, stage, test, view } from "./fixture";

const EXAMPLES = "../../examples/pipelines";

test.beforeEach(({ studio }) => cpSync(join(EXAMPLES, "samples"), join(studio.dir, "samples"), { recursive: true }));

const example = (name: string) => readFileSync(join(EXAMPLES, name), "utf8");

test("the image example shows a picture at each step", async ({ page, studio }) => {
  await page.goto(await studio.serve(example("edges.yaml")));
  await press(page, "Start");
  const picture = (name: string) => view(page, name).locator("img");
  for (const name of ["read", "resize", "edges", "overlay"]) {
    await expect(picture(name)).toHaveJSProperty("naturalWidth", 160);
  }
  const sources = await Promise.all(["resize", "edges", "overlay"].map((name) => picture(name).getAttribute("src")));
  expect(new Set(sources).size).toBe(3);
  await page.screenshot({ path: test.info().outputPath("edges.png") });
});

test("the sensor example shows a plot", async ({ page, studio }) => {
  await page.goto(await studio.serve(example("sensor.yaml")));
  await press(page, "Start");
  await expect(stage(page, "cycles")).toHaveAttribute("data-view", "plot");
  await expect(stage(page, "amplitudes")).toHaveAttribute("data-view", "plot");
  await expect(view(page, "amplitudes").locator("canvas")).toBeVisible();
  await page.screenshot({ path: test.info().outputPath("sensor.png") });
});
