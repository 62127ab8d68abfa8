//! What the authors of sources, sinks and stores need beyond the [prelude](crate::prelude).
//!
//! The stock stages use nothing else of the engine, so a stage of your own can do all that they do.
//!
//! | to | use |
//! | --- | --- |
//! | offer a stage as a method that names it `kind#1` | [`Flow::then`](crate::Flow::then), [`Pipeline::add_unnamed`](crate::Pipeline::add_unnamed) |
//! | refuse its settings, or say how it treats checkpoints | [`StageRef`] |
//! | give a sink's result | [`ResultSlot`], [`Outcome::new`](crate::Outcome::new) |
//! | run tasks that the run waits for | [`StageHandle::spawn`], [`Task`] |
//! | publish only if the run succeeds, or share something within a run | [`RunResource`] |
//! | answer for an item that fails further down | [`Accountable`], [`ItemOrigin`] |
//! | send the items that a stage fails on to an output | [`Pipeline::add_with_errors`](crate::Pipeline::add_with_errors) |
//! | say why a call has panicked | [`panic_text`] |
//! | have a request's caller hear of an error that arose in a task | [`DropNotices`] |
//! | map a whole chunk at once, or send items that are made only on demand | [`Slice`], [`Packed`] |
//! | keep metrics of its own | [`CustomMetrics`] |
//! | commit with the checkpoint, in a sink whose stage is its own | [`Saving`], [`StageHandle::set_note`] |
//! | share saved state out by key | [`stable_hash`], [`Pipeline::keeping_keys`](crate::Pipeline::keeping_keys) |
//! | hold a source back from further down | [`Valve`] |
//! | keep saved state elsewhere | [`StateStore`] |
//! | prepare a stage's thread | [`ThreadSetup`] |
//! | use tasks, time and chance so that a simulation can repeat them | [`spawn`], [`spawn_blocking`], [`workers`], [`cores`], [`system_time`], [`random`], [`HashMap`] |
//! | read and write files so that a simulation can fail them | [`fs`] |
//! | refuse a simulation what needs a real network or device | [`is_simulated`] |

pub use crate::engine::channel::Packed;
pub use crate::engine::error::BoxError;
pub use crate::engine::graph::{
    Failed, InputRule, ResultSlot, RunResult, Saving, StageRef, Traced,
};
#[doc(inline)]
pub use crate::engine::seam::fs;
#[cfg(all(feature = "simulation", feature = "sqlite"))]
pub(crate) use crate::engine::seam::stand_in;
pub use crate::engine::seam::{
    HashMap, HashSet, HashState, JoinError, JoinHandle, cores, is_simulated, panic_text, random,
    spawn, spawn_blocking, system_time, workers,
};
pub use crate::engine::stage::{
    Accountable, Answer, ClosedValve, CustomMetrics, DropNotices, Extent, ItemOrigin, RunResource,
    SignalInHand, SignalOrigin, Slice, StageHandle, Task, TaskGuard, ThreadSetup, Valve,
};
pub use crate::engine::state::{StateChanges, StateStore, States};
pub use crate::state::stable_hash;
