// What an open page costs a run, and how soon it shows an edit. `benches/studio.sh` runs this.

import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "@playwright/test";
import { press, set, TEEJOIN, test, view } from "./fixture";

const [ROWS, ROUNDS] = [12_000_000, 5];
const FILE = `version: 1
stages:
  read: { type: read_csv, path: in.csv, types: { count: int } }
  busy: { type: filter, inputs: [read], when: r.count >= 1000 }
  sum: { type: aggregate, inputs: [busy], fields: { rows: count() } }
  write: { type: write_jsonl, inputs: [sum], path: out.jsonl }
`;
const ENDLESS = `version: 1
stages:
  source: { type: values, records: [{ n: 1 }], cycle: true }
  work: { type: map, inputs: [source], script: r.word = "first"; }
`;

function row(name: string, ours: string, peer: string, ratio: string, target: string, isMet: boolean) {
  console.log(name.padEnd(34), ...[ours, peer, ratio, target].map((cell) => cell.padStart(10)), isMet ? "ok" : "MISS");
}

test("throughput", async ({ page, studio }) => {
  writeFileSync(join(studio.dir, "in.csv"), "origin,destination,count\n" + "ATL,ORD,1500\nSFO,LAX,20\n".repeat(ROWS / 2));
  await page.goto(await studio.serve(FILE));
  await page.getByLabel("Speed").selectOption("full");
  const timed = async (run: () => unknown) => {
    const began = performance.now();
    await run();
    const seconds = (performance.now() - began) / 1000;
    expect(execFileSync("sh", ["-c", "cat out.jsonl && rm out.jsonl"], { cwd: studio.dir }).toString()).toBe(`{"rows":${ROWS / 2}}\n`);
    return seconds;
  };
  // The output file appears the moment that the run ends.
  const untilWritten = () => execFileSync("sh", ["-c", "until [ -e out.jsonl ]; do sleep 0.01; done"], { cwd: studio.dir });
  let [ours, peer] = [Infinity, Infinity];
  for (let round = 0; round < ROUNDS; round++) {
    peer = Math.min(peer, await timed(() => execFileSync(TEEJOIN, ["run", "--quiet", "p.yaml"], { cwd: studio.dir })));
    const start = await page.getByRole("button", { name: "Start", exact: true }).elementHandle();
    ours = Math.min(ours, await timed(() => start?.evaluate((button: HTMLElement) => button.click()).then(untilWritten)));
    await expect(page.getByTestId("run-state")).toHaveText("finished");
  }
  row("open studio / teejoin run", `${ours.toFixed(2)} s`, `${peer.toFixed(2)} s`, `${(ours / peer).toFixed(2)}x`, "<1.05x", ours < 1.05 * peer);
});

test("edits", async ({ page, studio }) => {
  // From the page's sending of an edit until the new word is in the stage's view.
  await page.addInitScript(() => {
    const [send, times] = [WebSocket.prototype.send, [] as number[]];
    Object.assign(window, { times });
    WebSocket.prototype.send = function (text) {
      const [word, began] = [/word\d+x/.exec(String(text))?.[0], performance.now()];
      const shown = document.querySelector('[data-stage="work"]');
      const observer = new MutationObserver(() => {
        if (!word || !shown?.querySelector("[data-testid=view]")?.textContent?.includes(word)) return;
        times.push(performance.now() - began);
        observer.disconnect();
      });
      if (word && shown) observer.observe(shown, { subtree: true, childList: true, characterData: true });
      send.call(this, text);
    };
  });
  await page.goto(await studio.serve(ENDLESS));
  await press(page, "Start");
  for (let edit = 0; edit < 15; edit++) {
    await set(page, "work", "script", `r.word = "word${edit}x";`);
    await expect(view(page, "work")).toContainText(`word${edit}x`);
  }
  const times = (await page.evaluate<number[]>("times")).sort((a, b) => a - b);
  expect(times).toHaveLength(15);
  for (const [name, time] of [["median", times[7]], ["slowest", times[14]]] as const) {
    row(`an edit's output shown, ${name}`, `${Number(time).toFixed(0)} ms`, "-", "-", "<100 ms", Number(time) < 100);
  }
});
