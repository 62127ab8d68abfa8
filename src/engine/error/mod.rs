//! What can go wrong: in a handler, at the edge of a pipeline, in a graph, and in a run.

mod dead_letter;
mod edge;
mod fault;
mod handler;
mod request;
mod run;
mod undelivered;

pub use dead_letter::DeadLetter;
pub use edge::{SendError, TryRecvError};
pub use fault::Fault;
pub use handler::{Closed, StageError, StageResult};
pub use request::{AskError, RequestError};
pub use run::{Error, ErrorKind};
pub use undelivered::Undelivered;
pub(crate) use undelivered::{Items, Taker};

/// An error of any type.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
