import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { expect } from "@playwright/test";
import { connect, press, set, stage, TEEJOIN, test, view } from "./fixture";

const CHAIN = `# A comment that must stay.
version: 1
stages:
  source: { type: values, records: [{ n: 1 }, { n: 2 }], cycle: true }
  work:
    type: map
    inputs: [source]
    script: r.word = "before";
  done: { type: discard, inputs: [work] }
`;

test("a pipeline is built from nothing, saved, and run by the command", async ({ page, studio }) => {
  writeFileSync(join(studio.dir, "in.csv"), "name,city\nAda,London\nGrace,New York\n");
  await page.goto(await studio.serve());
  for (const type of ["read_csv", "filter", "write_jsonl"]) {
    await page.getByLabel("Search stage types").fill(type);
    await page.locator(`[data-type="${type}"]`).click();
    await expect(stage(page, type)).toBeVisible();
  }
  await set(page, "read_csv", "path", "in.csv");
  await set(page, "filter", "when", 'r.city == "London"');
  await set(page, "write_jsonl", "path", "out.jsonl");
  await connect(page, "read_csv.out", "filter.in");
  await expect(page.locator(".react-flow__edge")).toHaveCount(1);
  await connect(page, "filter.out", "write_jsonl.in");
  await expect(page.locator(".react-flow__edge")).toHaveCount(2);
  await press(page, "Start");
  await expect(page.getByTestId("run-state")).toHaveText("finished");
  await expect(view(page, "filter")).toContainText("Ada");

  await press(page, "Save");
  await expect(() => readFileSync(join(studio.dir, "p.yaml"))).toPass();
  writeFileSync(join(studio.dir, "in.csv"), "name,city\nAlan,London\nEdsger,Austin\n");
  execFileSync(TEEJOIN, ["run", "--quiet", "p.yaml"], { cwd: studio.dir });
  expect(readFileSync(join(studio.dir, "out.jsonl"), "utf8")).toBe('{"name":"Alan","city":"London"}\n');
});

test("a script edit changes the output, a bad one changes nothing, and both can be undone", async ({ page, studio }) => {
  await page.goto(await studio.serve(CHAIN));
  await press(page, "Start");
  await expect(view(page, "work")).toContainText("before");
  await set(page, "work", "script", 'r.word = "after";');
  await expect(view(page, "work")).toContainText("after");
  await set(page, "work", "script", "r.word = nope;");
  await expect(stage(page, "work")).toHaveAttribute("data-problem", "true");
  await expect(page.locator('[data-setting="script"]')).toContainText("no variable nope");
  await expect(page.getByTestId("run-state")).toHaveText("running");
  await press(page, "Undo");
  await expect(stage(page, "work")).not.toHaveAttribute("data-problem", "true");
  await press(page, "Save");
  await expect.poll(() => readFileSync(join(studio.dir, "p.yaml"), "utf8")).toContain(CHAIN.replace("before", "after"));
});

test("a view follows the type of the data", async ({ page, studio }) => {
  await page.goto(await studio.serve(CHAIN));
  await press(page, "Start");
  await expect(stage(page, "work")).toHaveAttribute("data-view", "table");
  for (const [value, shown] of [
    ["r.n", /series|histogram/],
    ["`line ${r.n}`", "tail"],
    ["[1, 4, r.n, 9]", "plot"],
    ["#{ a: #{ b: r.n }, c: [#{ d: 1 }] }", "tree"],
  ] as const) {
    await set(page, "work", "script", `r = #{ value: ${value} };`);
    await expect(stage(page, "work")).toHaveAttribute("data-view", shown);
  }
});

test("the heat map shows the slow stage", async ({ page, studio }) => {
  const slow = '  slow: { type: map, inputs: [work], script: "let sum = 0; for i in 0..3000 { sum += i; } r.sum = sum;" }\n';
  await page.goto(await studio.serve(CHAIN + slow));
  await page.getByLabel("Speed").selectOption("full");
  await page.getByLabel("Heat map").selectOption("time");
  await press(page, "Start");
  await expect(stage(page, "slow")).toHaveAttribute("data-bottleneck", "true");
  const heat = async (name: string) => Number(await stage(page, name).getAttribute("data-heat"));
  await expect.poll(async () => (await heat("slow")) - (await heat("work"))).toBeGreaterThan(0.5);
});

test("markup in a record stays text, and nothing is loaded from elsewhere", async ({ page, studio }) => {
  const markup = "<img id=planted src=x onerror=alert(1)>";
  const [url, requests] = [await studio.serve(CHAIN.replace("{ n: 1 }", `{ "<b id=planted>": "${markup}" }`)), [] as string[]];
  page.on("request", (request) => requests.push(request.url()));
  const response = await page.goto(url);
  expect(response?.headers()["content-security-policy"]).toContain("default-src 'none'");
  await press(page, "Start");
  await expect(view(page, "work")).toContainText(markup);
  await expect(page.locator("#planted")).toHaveCount(0);
  expect(requests).toEqual([url]);
});

test("a missing token and a foreign origin are refused", async ({ page, studio }) => {
  const url = await studio.serve(CHAIN);
  expect((await page.goto(url.replace(/\?.*/, "")))?.status()).toBe(401);

  const opens = () =>
    page.evaluate((address) => new Promise((settle) => {
      const socket = new WebSocket(address);
      socket.onopen = () => settle(true);
      socket.onerror = () => settle(false);
    }), url.replace("http", "ws"));
  const foreign = createServer((_, response) => response.end("another site"));
  await new Promise<void>((listening) => foreign.listen(0, "127.0.0.1", listening));
  await page.goto(`http://127.0.0.1:${(foreign.address() as AddressInfo).port}/`);
  expect(await opens()).toBe(false);
  foreign.close();
  await page.goto(url);
  expect(await opens()).toBe(true);
});

test("the page reconnects, and finds the run as it was", async ({ page, studio }) => {
  const cuts: (() => Promise<void>)[] = [];
  await page.routeWebSocket(/token/, (socket) => {
    socket.connectToServer();
    cuts.push(() => socket.close());
  });
  await page.goto(await studio.serve(CHAIN));
  await press(page, "Start");
  await expect(page.getByTestId("run-state")).toHaveText("running");
  await cuts[0]?.();
  await expect.poll(() => cuts.length).toBe(2);
  await press(page, "Pause");
  await expect(page.getByTestId("run-state")).toHaveText("paused");
});
