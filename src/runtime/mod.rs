//! Running a graph: planning, fusion, tasks, ending and figures.

mod deadlock;
mod driver;
mod host;
mod launch;
mod plan;
mod receiver;
mod run;
mod running;
mod sender;
mod split;
mod summary;
mod supervisor;
mod thread;

pub use receiver::Receiver;
pub use running::{RunHandle, Running};
pub use sender::{Permit, Sender};
pub use summary::{StageSummary, Summary};
