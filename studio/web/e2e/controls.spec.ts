import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "@playwright/test";
import { connect, press, set, stage, test, view } from "./fixture";

const FILE = `version: 1
stages:
  source: { type: values, records: [{ word: first }, { word: second }] }
  write: { type: write_jsonl, inputs: [source], path: out.jsonl }
  other: { type: discard }
`;

test("a step shows one record, and a muted sink writes none", async ({ page, studio }) => {
  await page.goto(await studio.serve(FILE));
  await stage(page, "write").getByTestId("title").click();
  await page.getByRole("button", { name: /^mute/i }).or(page.getByRole("checkbox", { name: /mute/i })).first().click();
  await press(page, "Step");
  await expect(view(page, "source")).toContainText("first");
  await expect(page.getByTestId("run-state")).toHaveText("paused");
  await expect(view(page, "source")).not.toContainText("second");
  await press(page, "Start");
  await expect(page.getByTestId("run-state")).toHaveText("finished");
  expect(existsSync(join(studio.dir, "out.jsonl"))).toBe(false);
});

test("positions are saved, under another name if the file has changed on disk", async ({ page, studio }) => {
  await page.goto(await studio.serve(FILE));
  for (const button of ["Auto layout", "Undo", "Redo"]) await press(page, button);
  writeFileSync(join(studio.dir, "p.yaml"), "# Changed meanwhile.");
  await press(page, "Save");
  await page.getByLabel("File name").fill("copy.yaml");
  await page.keyboard.press("Enter");
  await expect(() => expect(readFileSync(join(studio.dir, "copy.yaml"), "utf8")).toContain(`${FILE}layout:`)).toPass();
  expect(readFileSync(join(studio.dir, "p.yaml"), "utf8")).toBe("# Changed meanwhile.");
});

test("ports of different types cannot be linked", async ({ page, studio }) => {
  // Every stock port carries records, so one is relabelled on its way to the page.
  await page.routeWebSocket(/token/, (socket) => {
    socket.connectToServer().onMessage((text) => socket.send(String(text).replace('"errors","item":"record"', '"errors","item":"u8"')));
  });
  await page.goto(await studio.serve(FILE));
  await connect(page, "source.errors", "other.in");
  await connect(page, "source.out", "other.in");
  await expect(page.locator(".react-flow__edge")).toHaveCount(2);
  await press(page, "Save");
  await expect.poll(() => readFileSync(join(studio.dir, "p.yaml"), "utf8")).toContain("other: { type: discard, inputs: [source] }");
});

test("a half-typed condition does not reach a real sink", async ({ page, studio }) => {
  await page.goto(
    await studio.serve(`version: 1
stages:
  source: { type: values, records: [{ n: 91 }, { n: 10 }, { n: 92 }, { n: 96 }] }
  big: { type: filter, inputs: [source], when: r.n >= 90 }
  write: { type: write_jsonl, inputs: [big], path: out.jsonl }
`),
  );
  await press(page, "Step");
  await expect(view(page, "big")).toContainText("91");
  await set(page, "big", "when", "r.n >= 9");
  await expect(page.getByRole("button", { name: "Apply to the run" })).toBeVisible();
  await press(page, "Step");
  await expect(view(page, "source")).toContainText("10");
  await set(page, "big", "when", "r.n >= 95");
  await press(page, "Apply to the run");
  await press(page, "Start");
  await expect(page.getByTestId("run-state")).toHaveText("finished");
  expect(readFileSync(join(studio.dir, "out.jsonl"), "utf8")).toBe('{"n":91}\n{"n":96}\n');
});
