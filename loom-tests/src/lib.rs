//! loom models of the shipped code. `runs` races whole pipelines under `teejoin::testing::model`. The
//! others compile `src/engine/channel` and `src/shared/cell.rs` over a loom version of `crate::sync`,
//! so that loom sees their atomics too.
//! `docs/contributing/model-checking.md` lists them, each with a fault that it catches.
#![cfg(test)]

#[allow(dead_code)]
#[path = "../../src/shared/cell.rs"]
mod cell;
#[allow(dead_code, unused_imports)]
#[path = "../../src/engine/channel/mod.rs"]
mod channel;
mod harness;
mod sync;

mod cancelling;
mod closing;
mod credit;
mod editing;
mod inlet;
mod runs;
mod variables;
mod waking;
