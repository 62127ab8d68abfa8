#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

// The derive names this crate, and the stock stages use the derive.
extern crate self as teejoin;

mod channel;
mod error;
mod graph;
mod runtime;
mod stage;
mod stages;
mod sync;

pub use error::{
    Closed, Error, ErrorKind, Fault, SendError, StageError, StageResult, TryRecvError,
};
pub use graph::{Composite, Configure, Ends, Flow, Fusion, Pipeline, Stage, Target};
pub use runtime::{Permit, Receiver, RunHandle, Running, Sender, StageSummary, Summary};
pub use stage::{Feed, Group, Hold, Input, OnError, Output, Pull, Signal, StageContext, Timer};
pub use stages::Outcome;
pub use teejoin_macros::Stage;

/// What writing and wiring stages needs. It leaves out names that clash with std, tokio or anyhow.
pub mod prelude {
    pub use crate::{
        Composite, Configure, Feed, Flow, Fusion, Group, Input, OnError, Output, Pipeline, Pull,
        Signal, Stage, StageContext, StageError, StageResult, Target, Timer,
    };
}

/// What the derive's output refers to. Not public API.
#[doc(hidden)]
pub mod __private {
    pub use async_trait::async_trait;

    pub use crate::graph::{PortMaker, StageRef};
    pub use crate::stage::{
        Call, Dispatch, Field, FieldInfo, Gate, Handling, Hook, Layout, NotAPort, Part, Role,
        Slice, Slot, Supplier, Unmarked, as_signal, handling, is_plain,
    };
}
