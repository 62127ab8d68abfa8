//! The records that describe a trace. Kieker has two ways: one record for each call, or events.

use crate::damage::Place;
use crate::trace::Call;

#[derive(Clone, Copy)]
pub enum Kind {
    Execution,
    Metadata,
    Before,
    After,
    Other,
}

impl Kind {
    /// Ignores the package, which differs between versions of Kieker.
    pub fn of_class(class: &str) -> Self {
        match class.rsplit('.').next() {
            Some("OperationExecutionRecord") => Self::Execution,
            Some("TraceMetadata") => Self::Metadata,
            Some("BeforeOperationEvent") => Self::Before,
            Some("AfterOperationEvent") => Self::After,
            _ => Self::Other,
        }
    }
}

/// What one line says about one trace.
pub struct Part<T> {
    pub place: Place,
    pub trace_id: i64,
    pub record: T,
}

pub enum Record {
    Execution(Execution),
    Event(Event),
}

/// A whole call, and its position in the order of entry.
pub struct Execution {
    pub eoi: u32,
    pub call: Call,
}

pub enum Event {
    Metadata { host: String },
    Step { index: u32, step: Step },
}

/// A change to the call stack, with the operation's name.
pub enum Step {
    Enter(String),
    Leave(String),
}
