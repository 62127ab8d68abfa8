// `node build.mjs OUT` writes OUT/app.js and OUT/app.css, which the server inlines into one page.
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const outdir = process.argv[2];
if (!outdir) {
  console.error("usage: node build.mjs OUT");
  process.exit(2);
}

await build({
  entryPoints: { app: fileURLToPath(new URL("src/main.tsx", import.meta.url)) },
  outdir,
  bundle: true,
  minify: true,
  format: "iife",
  target: "es2022",
  jsx: "automatic",
  define: { "process.env.NODE_ENV": '"production"' },
  logLevel: "warning",
});
