//! Running a graph: planning, fusion, tasks, ending, metrics and live edits.

mod above;
mod alignment;
mod checkpoints;
mod commit;
mod control;
mod deadlock;
mod driver;
mod edit;
mod elastic;
mod handover;
mod launch;
mod member;
mod plan;
mod receiver;
mod requeue;
mod run;
mod running;
mod sender;
mod sender_sink;
mod split;
mod stopwatch;
mod summary;
mod supervisor;
mod tap;
mod task;
mod thread;
mod verdict;

pub use edit::{AbortedStage, Edit, EditReport};
pub(crate) use launch::Validated;
pub use receiver::Receiver;
pub use running::{RunHandle, Running, spawn};
pub use sender::{Permit, Sender};
pub use sender_sink::SenderSink;
pub use summary::{PipeSummary, StageSummary, Summary};
pub use tap::Tap;
