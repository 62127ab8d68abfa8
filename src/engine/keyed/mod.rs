//! A stage for each key.
//!
//! To the graph it is one stage, the `router`. Each key has a `queue` and a task, its `instance`,
//! which is a small stage loop with no pipes. All that instances send goes through one `outbox` to
//! the router, so an item's hold is dropped only behind what came of it.

mod instance;
mod options;
mod outbox;
mod queue;
mod router;
mod set;

pub use options::{Keys, PerKey};
pub use set::Keyable;
