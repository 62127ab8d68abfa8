//! What a stage is made of: ports, feeds, timers, signals, its context and its counters.

mod cell;
mod context;
mod dispatch;
mod feed;
mod group;
mod input;
mod output;
mod policy;
mod pull;
mod reply;
mod slice;
mod timer;
mod unmarked;

pub(crate) use cell::{Activity, StageCell};
pub use context::{Hold, Signal, StageContext};
pub use dispatch::{Call, Dispatch, Field, FieldInfo, Hook, Layout, Part, Role, Slot, as_signal};
pub use feed::Feed;
pub(crate) use feed::FeedHead;
pub use group::Group;
pub use input::Input;
pub use output::Output;
pub use policy::OnError;
pub use pull::Pull;
pub use reply::{Handling, handling, is_plain};
pub use slice::{Gate, Slice, Supplier};
pub use timer::Timer;
pub use unmarked::{NotAPort, Unmarked};
