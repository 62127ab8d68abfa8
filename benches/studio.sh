#!/usr/bin/env bash
# What an open studio costs, in a real browser. Needs Node.js and Chromium.
set -euo pipefail
cd "$(dirname "$0")/.."
cargo build --release -p teejoin-cli
TEEJOIN=$(realpath "${CARGO_TARGET_DIR:-target}/release/teejoin")
cd studio/web
[ -d node_modules ] || npm ci --no-audit
BENCH=1 TEEJOIN=$TEEJOIN npm run e2e
