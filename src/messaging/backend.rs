//! What a store must provide.
//!
//! A backend moves bytes and counts deliveries. Codecs, the checking of names and subjects, the
//! limit on attempts, dead letters (an ordinary queue), triggers and stages are built on it, once.
//! Errors need not name the queue or topic: the caller adds that.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;

use super::Codec;
use super::error::Result;
use super::exact::{ExactChannel, ExactReader};
use super::log::{Log, LogSpec};
use crate::extend::{StateChanges, States};
use crate::sync::{AtomicBool, AtomicU64, AtomicUsize};

pub(crate) const TOP_PRIORITY: u8 = 9;
pub(crate) const DEFAULT_MAX_MESSAGES: u64 = 100_000;
pub(crate) const DEFAULT_MAX_BYTES: u64 = 64 << 20;
/// As a limit: none.
pub(crate) const UNLIMITED: u64 = i64::MAX as u64;
/// How long a run that has just been aborted or killed may take to let go of a name.
pub(crate) const HANDOVER: Duration = Duration::from_secs(1);

#[async_trait]
pub(crate) trait Backend: Send + Sync {
    /// Creates the queue or topic, unless it exists.
    async fn open(&self, spec: &ChannelSpec) -> Result<Arc<dyn Channel>>;

    /// The keys of its queues and topics.
    #[cfg_attr(not(feature = "config"), allow(dead_code))]
    async fn channels(&self) -> Result<Vec<String>>;

    /// Fails as `InUse` if a live run has the name, and keeps it for [`HANDOVER`].
    async fn claim_states(&self, pipeline: &str) -> Result<Arc<dyn StateLease>>;

    /// Where it can, also while a live run has the name.
    async fn read_states(&self, pipeline: &str) -> Result<States> {
        let lease = self.claim_states(pipeline).await?;
        let states = lease.load().await;
        lease.release().await;
        states
    }

    /// Creates the log, unless it exists.
    #[cfg_attr(not(feature = "shared"), allow(dead_code))]
    async fn open_log(&self, spec: &LogSpec) -> Result<Arc<dyn Log>>;

    /// Deletes every log of the variable, and says whether there was one.
    #[cfg_attr(not(feature = "shared"), allow(dead_code))]
    async fn forget_logs(&self, variable: &str) -> Result<bool>;
}

/// One pipeline's saved states, for the one run that has their name. Dropping it frees the name.
#[async_trait]
pub(crate) trait StateLease: Send + Sync {
    async fn load(&self) -> Result<States>;

    /// The keys alone, so that a damaged state can be deleted.
    async fn keys(&self) -> Result<Vec<String>>;

    /// Makes all the changes durable, or none. Even with none, it fails as `InUse` if another run
    /// has taken the name.
    async fn save(&self, changes: Arc<StateChanges>) -> Result<()>;

    /// Takes effect even if the future is dropped.
    fn release(&self) -> BoxFuture<'static, ()>;
}

/// How errors name it.
pub(crate) fn checkpoint_name(pipeline: &str) -> String {
    format!("the checkpoint name `{pipeline}`")
}

#[derive(Clone, Debug)]
pub(crate) struct ChannelSpec {
    /// Of ASCII letters, digits, `-` and `_`. A queue and a topic never have the same.
    pub key: String,
    pub is_topic: bool,
    /// From 1 to [`UNLIMITED`]. `None` keeps the stored limit, or is the default for a new channel.
    pub max_messages: Option<u64>,
    pub max_bytes: Option<u64>,
    /// This handle sends priorities other than 0. Never so for a topic.
    #[cfg_attr(not(feature = "nats"), allow(dead_code))]
    pub by_priority: bool,
    /// The run that opens it may be sending to it already.
    #[cfg_attr(not(feature = "nats"), allow(dead_code))]
    pub is_for_edit: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Message {
    /// Empty, or words joined by dots, with no white space, `*` or `>`.
    pub subject: String,
    /// Up to [`TOP_PRIORITY`]. Higher ones are delivered first.
    pub priority: u8,
    pub body: Bytes,
}

/// How far a [`Channel::put`] has come, for a stage to watch.
#[derive(Default)]
pub(crate) struct Progress {
    /// It is to go on trying while the store does not answer.
    #[cfg_attr(not(feature = "nats"), allow(dead_code))]
    pub waits_out: bool,
    /// The first so many messages are done with.
    pub done: AtomicUsize,
    /// Those among them that no subscriber wanted.
    pub discarded: AtomicU64,
    /// The next one has been refused for lack of room.
    pub is_full: AtomicBool,
}

/// A queue or a topic. A message counts against its limits until it is acknowledged.
#[async_trait]
pub(crate) trait Channel: Send + Sync {
    /// The same for all its handles, also through another handle of the store.
    fn id(&self) -> &str;

    /// Whether its store is one run's memory, which nothing else can reach.
    fn is_private(&self) -> bool {
        false
    }

    /// Itself, if a sink can store each message exactly once.
    fn exact(self: Arc<Self>) -> Option<Arc<dyn ExactChannel>> {
        None
    }

    /// Refuses, as `TooLarge`, a message of this size that could never fit.
    fn check(&self, subject: &str, size: usize) -> Result<()>;

    /// Stores the messages in order, and returns once they are durable. Where there is no room it
    /// waits, or else fails as `Full`. A topic with no subscriber for a message discards it.
    async fn put(
        &self,
        messages: Vec<Message>,
        wait: bool,
        progress: Option<&Progress>,
    ) -> Result<()>;

    /// A subscriber gets every message that is put after this has returned.
    async fn attach(&self, spec: &ReaderSpec) -> Result<Arc<dyn Reader>>;

    /// Deletes a durable subscriber with its messages, and says whether there was one.
    async fn unsubscribe(&self, name: &str) -> Result<bool>;

    async fn status(&self) -> Result<Status>;

    /// Copies of the first messages of a queue. Those that are leased may be left out.
    #[cfg_attr(not(feature = "config"), allow(dead_code))]
    async fn peek(&self, most: usize) -> Result<Vec<Lease>>;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Status {
    /// Not yet acknowledged. For a topic, by the subscriber that is furthest behind.
    pub messages: u64,
    pub max_messages: u64,
    pub max_bytes: u64,
    /// Of a topic, the durable ones that are away included.
    pub subscribers: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ReaderSpec {
    /// A pattern of subjects, in which `*` is one word and a last `>` is one or more.
    pub filter: Option<String>,
    /// Topics only. Readers of one name share its messages, which are kept while none is attached.
    pub durable: Option<String>,
    /// Topics only, and never with `durable`. It holds no sender back: of the messages that wait
    /// for it, the latest so many are kept.
    pub keep_latest: Option<u64>,
    /// Where the store can, [`Reader::take`] gives a message on this attempt or a later one alone,
    /// so that no other is charged for a crash that it causes.
    pub first_trial: u32,
    /// A durable subscriber that this makes goes with its reader, unless it is [kept](Reader::keep).
    pub is_provisional: bool,
}

/// A consumer of a queue or a subscriber of a topic. Dropping it detaches it. What it has leased
/// is its own until it is settled, or its process dies.
#[async_trait]
pub(crate) trait Reader: Send + Sync {
    /// Leases up to `most` messages: with `wait` at least one, and otherwise those there now.
    /// Cancelling it must strand none.
    async fn take(self: Arc<Self>, most: usize, wait: bool) -> Result<Vec<Lease>>;

    /// Takes effect even if the future is dropped unpolled, since destructors call it. The future
    /// tells when that is durable. Each receipt is settled once.
    fn settle(&self, receipts: Vec<u64>, verdict: Verdict) -> BoxFuture<'static, Result<()>>;

    /// The message is about to go through a pipeline alone. Gives its attempt, leaving out those
    /// that were released, and counts this one in case the process dies. A store that cannot tell
    /// at a message's first trial gives `_first`.
    async fn begin_trial(&self, lease: &Lease, _first: u32) -> Result<u32> {
        Ok(lease.attempt)
    }

    /// The attempt of the message on trial counts only if it is settled so, and not for a crash.
    async fn excuse(&self, receipt: u64) -> Result<()>;

    /// If a sender may be waiting for this reader to acknowledge, how many messages are in its way.
    async fn pressure(&self) -> Result<Option<u64>>;

    /// How many messages are waiting for it. Those that others hold may be counted too.
    async fn backlog(&self) -> Result<u64>;

    /// Itself, if a source can settle what an earlier run has committed.
    fn exact(self: Arc<Self>) -> Option<Arc<dyn ExactReader>> {
        None
    }

    /// Ends its being [provisional](ReaderSpec::is_provisional).
    fn keep(&self) {}

    /// How many messages `keep_latest` has cost it.
    async fn lost(&self) -> Result<u64>;
}

#[derive(Debug)]
pub(crate) struct Lease {
    pub receipt: u64,
    pub subject: String,
    pub body: Vec<u8>,
    /// 1 at the first delivery.
    pub attempt: u32,
    /// It is not what was stored.
    pub damaged: bool,
}

impl Lease {
    /// The item, or else why the message belongs in the dead letters.
    pub fn decode<T>(&self, codec: &Codec<T>) -> Result<T, String> {
        if self.damaged {
            return Err("it was damaged in the store".into());
        }
        let decoded = catch_unwind(AssertUnwindSafe(|| codec.decode(&self.body)));
        let decoded = decoded.unwrap_or_else(|_| Err("the codec panicked".into()));
        decoded.map_err(|cause| format!("it does not decode: {cause}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Ack,
    /// Deliver it again, in its old place in the order.
    Retry,
    /// The same, but it is not to blame: where the store can, the attempt does not count.
    Release,
}
