//! Pipes and filters for tokio: typed stages, bounded pipes, signals and fusion.
//!
//! Build a [`Pipeline`] from a source and the methods of [`Flow`], write your own [`Stage`]s with
//! the derive, and [run](Pipeline::run) it. A service reaches in through a [`Sender`], out through
//! a [`Receiver`], and controls the run through a [`RunHandle`].
//!
//! ```
//! use teejoin::prelude::*;
//!
//! #[tokio::main]
//! async fn main() -> Result<(), teejoin::Error> {
//!     let p = Pipeline::new();
//!     let [evens, all] = p.iter(1..=10).broadcast();
//!     let evens = evens.filter(|n| n % 2 == 0).collect::<Vec<_>>();
//!     let sum = all.fold(0, |sum, n| sum + n);
//!     p.run().await?;
//!     assert_eq!((evens.get()?, sum.get()?), (vec![2, 4, 6, 8, 10], 55));
//!     Ok(())
//! }
//! ```
#![forbid(unsafe_code)]
#![cfg_attr(not(test), warn(clippy::disallowed_methods, clippy::disallowed_types))]
#![cfg_attr(docsrs, feature(doc_cfg))]

// The derive names this crate, and the stock stages use the derive.
extern crate self as teejoin;

#[cfg(feature = "config")]
mod catalog;
#[cfg(feature = "config")]
pub mod config;
pub mod connect;
mod data;
mod engine;
pub mod extend;
#[cfg(feature = "script")]
pub mod kernel;
pub mod media;
#[cfg(feature = "messaging")]
pub mod messaging;
#[cfg(feature = "metrics")]
mod metrics;
#[cfg(feature = "optimize")]
pub mod optimize;
#[cfg(feature = "realtime")]
pub mod realtime;
#[cfg(feature = "shared")]
pub mod shared;
pub mod stages;
mod state;
pub mod testing;
#[cfg(feature = "fs")]
mod text;

#[cfg(feature = "record")]
pub use data::record;
#[cfg(feature = "script")]
use data::script;
pub use engine::channel::Overflow;
pub use engine::error::{
    AskError, Closed, DeadLetter, Error, ErrorKind, Fault, RequestError, SendError, StageError,
    StageResult, TryRecvError, Undelivered,
};
pub use engine::graph::{
    Composite, Configure, Ends, Flow, Fusion, Outcome, Pipeline, Restart, Stage, Target,
};
pub use engine::keyed::{Keyable, Keys, PerKey};
pub use engine::runtime::{
    AbortedStage, Edit, EditReport, Permit, PipeSummary, Receiver, RunHandle, Running, Sender,
    StageSummary, Summary, Tap, spawn,
};
pub use engine::stage::{
    Address, Checkpoint, Feed, Group, Handles, Hold, Input, OnError, Output, Placement, Pull,
    Responder, Retry, Signal, StageContext, Tasks, Timer, Watermark, WeakAddress,
};
pub use engine::state::SavedState;
use engine::sync;
pub use state::StateMap;
pub use teejoin_macros::Stage;

/// What writing and wiring stages needs. It leaves out names that clash with std, tokio or anyhow.
pub mod prelude {
    pub use crate::{
        Address, Composite, Configure, Feed, Flow, Fusion, Group, Input, OnError, Output, Overflow,
        Pipeline, Placement, Pull, Signal, Stage, StageContext, StageError, StageResult, Target,
        Tasks, Timer,
    };
}

/// What the derive's output refers to. Not public API.
#[doc(hidden)]
pub mod __private {
    pub use async_trait::async_trait;

    pub use crate::engine::graph::{Addressed, PortMaker, StageRef};
    pub use crate::engine::stage::{
        Answered, Call, Dispatch, Field, FieldInfo, Gate, Handling, Hook, Layout, Letter, NotAPort,
        Part, Role, Slice, Slot, Supplier, Unmarked, as_signal, handling, is_plain, lend_signal,
    };
    #[cfg(feature = "serde")]
    pub use crate::state::{FieldReader, FieldWriter, StateField};
    pub use futures::future::BoxFuture;
}

/// Runs the manual's examples as tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/contributing/stage-types.md")]
    struct AddingAStageType;
    #[doc = include_str!("../docs/tutorial-rust.md")]
    struct Tutorial;
    #[doc = include_str!("../docs/stages.md")]
    struct Stages;
    #[doc = include_str!("../docs/actors.md")]
    struct Actors;
    #[doc = include_str!("../docs/running.md")]
    struct Running;
    #[doc = include_str!("../docs/signals.md")]
    struct Signals;
    #[doc = include_str!("../docs/time-series.md")]
    struct TimeSeries;
    #[doc = include_str!("../docs/windows.md")]
    struct Windows;
    #[doc = include_str!("../docs/parallelism.md")]
    struct Parallelism;
    #[doc = include_str!("../docs/testing.md")]
    struct Testing;
    #[doc = include_str!("../docs/verifying.md")]
    struct Verifying;
    #[doc = include_str!("../docs/watching.md")]
    struct Watching;
    #[doc = include_str!("../docs/editing.md")]
    struct Editing;
    #[doc = include_str!("../docs/checkpoints.md")]
    struct Checkpoints;
    #[doc = include_str!("../docs/messaging.md")]
    struct Messaging;
    #[doc = include_str!("../docs/shared-variables.md")]
    struct SharedVariables;
    #[doc = include_str!("../docs/real-time.md")]
    struct RealTime;
    #[doc = include_str!("../docs/pipeline-files.md")]
    struct PipelineFiles;
    #[doc = include_str!("../docs/optimizing.md")]
    struct Optimizing;
    #[cfg(feature = "nats")]
    #[doc = include_str!("../docs/nats.md")]
    struct Nats;
    #[doc = include_str!("../docs/kernels.md")]
    struct Kernels;
    #[doc = include_str!("../docs/files.md")]
    struct Files;
    #[doc = include_str!("../docs/images.md")]
    struct Images;
    #[doc = include_str!("../docs/tcp.md")]
    struct Tcp;
    #[cfg(feature = "onnx")]
    #[doc = include_str!("../docs/models.md")]
    struct Models;
    #[cfg(feature = "kafka")]
    #[doc = include_str!("../docs/kafka.md")]
    struct Kafka;
    #[cfg(feature = "postgres")]
    #[doc = include_str!("../docs/postgres.md")]
    struct Postgres;
    #[doc = include_str!("../docs/services.md")]
    struct Services;
    #[cfg(feature = "http")]
    #[doc = include_str!("../docs/http.md")]
    struct Http;
}
