// Starts the real binary, in a folder of its own.

import { type ChildProcess, spawn } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { test as base, expect, type Page } from "@playwright/test";

export const TEEJOIN = resolve(process.env.TEEJOIN ?? "../../target/debug/teejoin");

interface Studio {
  dir: string;
  /** Serves `p.yaml`, which has this text if one is given, and gives the URL. */
  serve(text?: string): Promise<string>;
}

export const test = base.extend<{ studio: Studio }>({
  studio: async ({ page }, provide) => {
    const dir = mkdtempSync(join(tmpdir(), "teejoin-studio-"));
    const [children, crashes]: [ChildProcess[], Error[]] = [[], []];
    page.on("pageerror", (error) => crashes.push(error));
    const serve = (text?: string) => {
      if (text !== undefined) writeFileSync(join(dir, "p.yaml"), text);
      const child = spawn(TEEJOIN, ["studio", "p.yaml"], { cwd: dir, stdio: ["ignore", "ignore", "pipe"] });
      children.push(child);
      return new Promise<string>((found, failed) => {
        let said = "";
        child.stderr.on("data", (more: Buffer) => {
          said += more.toString();
          const url = /(http:\S+)\n/.exec(said)?.[1];
          if (url) found(url);
        });
        child.on("error", failed).on("exit", () => failed(new Error(said)));
      });
    };
    await provide({ dir, serve });
    children.forEach((child) => child.kill());
    rmSync(dir, { recursive: true });
    expect(crashes).toEqual([]);
  },
});

export const stage = (page: Page, name: string) => page.locator(`[data-stage="${name}"]`);
export const view = (page: Page, name: string) => stage(page, name).getByTestId("view");
export const press = (page: Page, name: string) => page.getByRole("button", { name, exact: true }).click();

export async function connect(page: Page, output: string, input: string) {
  await page.locator(`[data-port="${output}"]`).hover();
  await page.mouse.down();
  await page.locator(`[data-input="${input}"]`).hover({ force: true });
  await page.mouse.up();
}

export async function set(page: Page, name: string, setting: string, text: string) {
  await stage(page, name).getByTestId("title").click();
  const field = page.locator(`[data-setting="${setting}"]`).locator("input, textarea, .cm-content").first();
  await field.fill(text);
  await field.blur();
}
