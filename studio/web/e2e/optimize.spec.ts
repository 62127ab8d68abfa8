import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, type Page } from "@playwright/test";
import { press, set, TEEJOIN, test } from "./fixture";

const FILE = `version: 1
stages:
  source: { type: values, records: [{ n: 1 }, { n: 2 }, { n: 3 }, { n: 4 }] }
  label: { type: map, inputs: [source], script: 'r.label = "seen";' }
  last: { type: filter, inputs: [label], when: r.n == 4 }
  write: { type: write_jsonl, inputs: [last], path: out.jsonl }
layout:
  source: [0, 0]
  label: [300, 0]
  last: [600, 0]
  write: [900, 0]
`;

async function runToEnd(page: Page) {
  await press(page, "Start");
  await expect(page.getByTestId("run-state")).toHaveText("finished");
}

test("Optimise shows the graph before and after, and Apply is one step of undo", async ({ page, studio }) => {
  await page.goto(await studio.serve(FILE));
  await press(page, "Optimise");
  await expect(page.getByTestId("basis")).toContainText("no profile");
  await press(page, "Cancel");
  await runToEnd(page);
  await press(page, "Optimise");
  await expect(page.getByTestId("basis")).toContainText("slowed");
  await page.getByLabel("Cores").fill("0");
  await expect(page.getByRole("dialog").getByRole("alert")).toContainText("from 1");
  await page.getByLabel("Cores").fill("1");
  await expect(page.getByRole("figure", { name: "Before" }).locator(".box")).toHaveCount(4);
  await expect(page.getByRole("figure", { name: "After" }).locator("[data-mark]").first()).toBeVisible();
  await expect(page.getByRole("dialog").getByRole("listitem").first()).toContainText("last");

  const download = page.waitForEvent("download");
  await press(page, "Download profile");
  execFileSync(TEEJOIN, ["optimize", "p.yaml", "--profile", await (await download).path()], { cwd: studio.dir, stdio: "pipe" });

  const saved = () => readFileSync(join(studio.dir, "p.yaml"), "utf8");
  for (const button of ["Apply", "Save"]) await press(page, button);
  await expect.poll(saved).not.toBe(FILE);
  for (const button of ["Undo", "Save"]) await press(page, button);
  await expect.poll(saved).toBe(FILE);
});

test("Apply is refused if another page has changed the file, whose profile is then stale", async ({ page, context, studio }) => {
  const [url, other] = [await studio.serve(FILE), await context.newPage()];
  await page.goto(url);
  await runToEnd(page);
  await press(page, "Optimise");
  await expect(page.getByRole("button", { name: "Apply" })).toBeEnabled();
  await other.goto(url);
  await set(other, "last", "when", "r.n == 3");
  await expect(other.getByRole("img", { name: "Has changes" })).toBeVisible();
  await press(page, "Apply");
  await expect(page.getByRole("dialog").getByRole("alert")).toContainText("has changed");
  for (const button of ["Cancel", "Optimise"]) await press(page, button);
  await expect(page.getByTestId("basis")).toContainText("stale");
});

test("Export refuses a folder that is not empty, writes a new one, and shows its name as text", async ({ page, studio }) => {
  await page.goto(await studio.serve(FILE));
  await press(page, "Export");
  await page.getByLabel("Folder").fill(".");
  await press(page, "Write project");
  await expect(page.getByRole("dialog").getByRole("alert")).toContainText("not empty");
  await page.getByLabel("Folder").fill("<b>fast");
  await press(page, "Write project");
  await expect(page.getByRole("dialog").getByRole("status")).toContainText("<b>fast");
  expect(readFileSync(join(studio.dir, "<b>fast", "Cargo.toml"), "utf8")).toContain("teejoin");
  await press(page, "Done");
  await expect(page.getByRole("dialog")).toHaveCount(0);
});
