//! The ends of a pipeline inside a service.

mod batches;
mod channel;
mod forward;
mod request;
mod requester;

pub use request::{Request, RequestError, Responder};
pub use requester::Requester;
