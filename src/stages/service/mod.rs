//! The ends of a pipeline inside a service.

mod batches;
mod channel;
mod forward;
mod inquiry;
mod request;
mod requester;
mod sender_sink;

pub use request::{Request, RequestError, Responder};
pub use requester::Requester;
pub use sender_sink::SenderSink;

use std::sync::Arc;

use crate::Outcome;
use crate::prelude::*;
use crate::sync::Mutex;

/// The outcome of a sink that has no result but the run's.
pub(super) fn outcome_of(sink: &impl Configure) -> Outcome<()> {
    Outcome::new(Arc::new(Mutex::new(Some(()))), sink.__stage())
}
