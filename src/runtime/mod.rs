//! Running a graph: planning, fusion, tasks, ending, figures and live edits.

mod checkpoints;
mod commit;
mod control;
mod deadlock;
mod driver;
mod edit;
mod elastic;
mod figures;
mod host;
mod launch;
mod plan;
mod receiver;
mod requeue;
mod run;
mod running;
mod sender;
mod split;
mod stopwatch;
mod supervisor;
mod tap;
mod thread;
mod verdict;

pub use edit::{AbortedStage, Edit, EditReport};
pub use figures::{PipeSummary, StageSummary, Summary};
pub use receiver::Receiver;
pub use running::{RunHandle, Running};
pub use sender::{Permit, Sender};
pub use tap::Tap;
