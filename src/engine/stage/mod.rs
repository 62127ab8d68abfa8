//! What a stage is made of: ports, feeds, timers, signals, its context and its counters.

#[cfg(feature = "realtime")]
pub(crate) mod alarms;
#[cfg(feature = "messaging")]
mod attempts;
mod cell;
mod checkpoint;
mod context;
mod dispatch;
mod feed;
mod group;
mod input;
#[cfg(feature = "realtime")]
mod latency;
#[cfg(feature = "messaging")]
mod ledger;
mod origin;
mod outage;
mod output;
mod policy;
mod pull;
mod reply;
mod retry;
#[cfg(feature = "realtime")]
mod schedule;
mod scope;
mod signal;
mod slice;
mod task;
mod timer;
mod unmarked;
mod variable;

#[cfg(feature = "messaging")]
pub(crate) use attempts::{AttemptLedger, Blame, DEFAULT_MAX_ATTEMPTS, first_trial};
pub(crate) use cell::{Activity, StageCell};
pub use checkpoint::{Checkpoint, SavedState};
pub(crate) use context::Holds;
pub use context::{Hold, StageContext};
pub use dispatch::{Call, Dispatch, Field, FieldInfo, Hook, Layout, Part, Role, Slot, as_signal};
#[cfg(any(feature = "http", feature = "tcp"))]
pub(crate) use feed::AnyFeed;
pub use feed::Feed;
pub(crate) use feed::FeedHead;
pub use group::Group;
pub use input::Input;
#[cfg(feature = "messaging")]
pub(crate) use ledger::Ledger;
#[cfg(any(feature = "messaging", feature = "tcp"))]
pub(crate) use origin::Accountable;
#[cfg(feature = "messaging")]
pub(crate) use origin::Fate;
#[cfg_attr(not(feature = "config"), allow(unused_imports))]
pub(crate) use origin::ItemOrigin;
#[cfg(any(
    feature = "http",
    feature = "kafka",
    feature = "nats",
    feature = "postgres",
    feature = "tcp"
))]
pub(crate) use outage::Outage;
pub use output::Output;
pub(crate) use policy::Extent;
pub use policy::{OnError, Placement};
pub use pull::Pull;
pub use reply::{Handling, handling, is_plain};
pub use retry::Retry;
pub(crate) use scope::{RunResource, RunScope};
pub use signal::{Signal, Watermark};
pub use slice::{Gate, Slice, Supplier};
#[cfg(feature = "realtime")]
pub(crate) use task::Owner;
pub(crate) use task::Task;
pub use timer::Timer;
pub use unmarked::{NotAPort, Unmarked};
#[cfg(feature = "shared")]
pub(crate) use variable::OpenVariable;
pub(crate) use variable::{Need, VariableField, VariableRef, VariableType};
#[cfg(feature = "realtime")]
pub use {latency::Latency, schedule::Schedule};
