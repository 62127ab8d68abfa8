//! What can go wrong: in a handler, at the edge of a pipeline, in a graph, and in a run.

mod edge;
mod fault;
mod handler;
mod run;

pub use edge::{SendError, TryRecvError};
pub use fault::Fault;
pub use handler::{Closed, StageError, StageResult};
pub use run::{Error, ErrorKind};

/// An error of any type.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
