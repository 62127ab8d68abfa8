//! The options and handles of the stock stages. The stages themselves are added by the methods of
//! [`Flow`](crate::Flow) and [`Pipeline`](crate::Pipeline).

mod calls;
#[cfg(all(feature = "config", feature = "http"))]
pub(crate) use calls::Order as CallOrder;
pub use calls::{Calls, DeadLetter};

mod checkpoints;

mod codec;
#[cfg(feature = "crypto")]
pub use codec::Sha256Digest;
#[cfg(feature = "config")]
pub(crate) use codec::words::words_of;

pub(crate) mod event_time;
pub use event_time::Watermarks;

#[cfg(feature = "fs")]
pub(crate) mod files;
#[cfg(feature = "fs")]
pub use files::{Destination, Directory, FileOrder, Follow, Line, LineOptions};

pub(crate) mod delivery;

mod lag;
pub use lag::Lag;

mod held_bytes;
mod join;
#[cfg(feature = "config")]
pub(crate) use join::LookupTable;
pub use join::{JoinWithin, LookupJoin};

#[cfg(any(feature = "tcp", all(feature = "config", feature = "http")))]
pub(crate) mod listen;

mod parallel;
pub(crate) use held_bytes::HeldBytes;
pub use parallel::Replicas;
#[cfg(feature = "config")]
pub(crate) use parallel::{Share, Turn};

mod route;
pub use route::{Distribute, Inputs, Merge, Outputs};

mod service;
pub use crate::engine::runtime::SenderSink;
pub use service::{Request, RequestError, Requester, Responder};

pub(crate) mod sink;

mod source;

#[cfg(feature = "serde")]
pub use sink::{CommittingSink, Transactions};

#[cfg(feature = "tcp")]
pub(crate) mod tcp;
#[cfg(feature = "tcp")]
pub use tcp::{Framing, TcpPeer};

mod time;
pub use time::{BatchLimits, InvalidThrottle, RateLimit, Throttle, Throughput};

mod transform;

pub(crate) mod window;
pub use window::{KeyContext, KeyHandler, KeyedState, Removal, Window, WindowSize, Windows};
#[cfg(feature = "serde")]
pub use window::{SavedKeyedState, SavedWindows};

use std::pin::pin;

use futures::future::{Either, select};

use crate::StageResult;

/// For `on_validate`: names every setting that is refused, so that one run shows them all.
pub(crate) fn all_of(checks: impl IntoIterator<Item = StageResult>) -> StageResult {
    let faults: Vec<_> = checks.into_iter().filter_map(|c| Some(c.err()?.to_string())).collect();
    if faults.is_empty() { Ok(()) } else { Err(faults.join("; ").into()) }
}

/// For `on_validate`: refuses a setting of zero.
pub(crate) fn at_least_one(setting: &str, value: usize) -> StageResult {
    if value == 0 { Err(format!("`{setting}` must be at least 1").into()) } else { Ok(()) }
}

/// How many keys or items a stage keeps unless its `limit` is set.
pub(crate) const DEFAULT_LIMIT: usize = 10_000_000;

/// Fails once a stage keeps more of `what` than its `limit`. To skip an item would change a result.
#[inline]
pub(crate) fn keep_to_limit(kept: usize, limit: usize, what: &str) -> StageResult {
    let why = || format!("it would keep more than {limit} {what}; raise its `limit`");
    if kept > limit { Err(crate::StageError::fatal(why())) } else { Ok(()) }
}

/// For `on_validate`: refuses a duration of zero.
pub(crate) fn not_zero(setting: &str, value: std::time::Duration) -> StageResult {
    if value.is_zero() { Err(format!("`{setting}` must be more than zero").into()) } else { Ok(()) }
}

/// For `on_validate`: refuses to run where there is no network.
#[allow(dead_code, reason = "only some features have stages that need one")]
pub(crate) fn needs_network() -> Result<(), &'static str> {
    let why =
        "it needs a real network, which a simulation does not have. Put a stand-in in its place";
    if crate::extend::is_simulated() { Err(why) } else { Ok(()) }
}

/// Awaits `work`, or gives `None` once `stop` is ready. If both are ready, `stop` wins.
pub(crate) async fn unless<R>(stop: impl Future, work: impl Future<Output = R>) -> Option<R> {
    match select(pin!(stop), pin!(work)).await {
        Either::Left(_) => None,
        Either::Right((result, _)) => Some(result),
    }
}
