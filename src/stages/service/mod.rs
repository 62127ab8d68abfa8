//! The ends of a pipeline inside a service.

mod batches;
mod channel;
mod forward;
mod request;
mod requester;

pub use crate::{RequestError, Responder};
pub use request::Request;
pub use requester::Requester;
