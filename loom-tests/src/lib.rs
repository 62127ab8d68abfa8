//! loom models of the shipped `src/engine/channel` and `src/shared/cell.rs`, compiled
//! over a loom version of `crate::sync`.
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
mod loops;
mod stage_waker;
mod variables;
mod waking;
