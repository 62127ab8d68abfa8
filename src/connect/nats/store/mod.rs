//! JetStream as a [`Store`]: a stream for each queue, each topic, each pipeline's states and
//! each log of a shared variable.

mod channel;
mod latest;
mod log;
mod reader;
mod snapshots;
mod states;
mod trials;

pub(super) use trials::{Counts, Trial};

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use async_nats::jetstream::Context;
use async_trait::async_trait;
use serde_json::{Value, json};

use super::consumer::Chores;
use super::link::{BrokerError, Link};
use crate::Retry;
use crate::messaging::backend::{Backend, Channel, ChannelSpec, StateLease};
use crate::messaging::log::{Log, LogSpec};
use crate::messaging::{Error, ErrorKind, Store};
use crate::sync::Mutex;
use channel::StreamChannel;
use log::StreamLog;
use states::StreamStates;

type Result<T, E = Error> = std::result::Result<T, E>;

const FORMAT: &str = "1";
/// Enough to outlast the election of a new leader.
const ATTEMPTS: u32 = 10;

impl From<BrokerError> for Error {
    fn from(error: BrokerError) -> Self {
        let kind = if error.is_too_large() { ErrorKind::TooLarge } else { ErrorKind::Unavailable };
        Self::new(kind, &error).with_outage(error.is_outage())
    }
}

struct JetStream {
    link: Link,
    name: String,
    replicas: usize,
    /// By stream.
    chores: Mutex<HashMap<String, Weak<Chores>>>,
}

impl Store {
    /// A store in JetStream, shared by every process that opens it under this `name`. Its streams
    /// are made as they are needed, each on `replicas` servers. Needs the feature `nats`.
    ///
    /// A call that the broker does not answer is tried 10 times, with backoff, and then fails as
    /// [`Unavailable`](ErrorKind::Unavailable). A run with an endless source waits on. `docs/nats.md` lists how it differs from the other
    /// stores.
    ///
    /// ```no_run
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let context = async_nats::jetstream::new(async_nats::connect("127.0.0.1:4222").await?);
    /// let store = teejoin::messaging::Store::jetstream(&context, "shop", 1).await?;
    /// # Ok(()) }
    /// ```
    pub async fn jetstream(context: &Context, name: &str, replicas: usize) -> Result<Self> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-';
        if name.is_empty() || name.len() > 32 || !name.chars().all(is_allowed) {
            let rule = "use 1 to 32 ASCII letters, digits and `-`";
            return Err(Error::invalid(format!("{name:?} cannot name a store: {rule}")));
        }
        crate::stages::at_least_one("replicas", replicas).map_err(Error::invalid)?;
        let link = Link { context: context.clone(), retry: Retry::attempts(ATTEMPTS) };
        link.insist::<Value>("reach JetStream", "INFO", &json!({})).await?;
        Ok(Self::new(JetStream { link, name: name.to_owned(), replicas, chores: Mutex::default() }))
    }
}

impl JetStream {
    /// The name of a stream, and the start of its subjects.
    fn names(&self, kind: &str, key: &str) -> (String, String) {
        let store = &self.name;
        (format!("teejoin_{kind}_{store}_{key}"), format!("teejoin.{kind}.{store}.{key}"))
    }

    fn chores_of(&self, stream: &str) -> Arc<Chores> {
        let mut all = self.chores.lock();
        all.retain(|_, chores| chores.strong_count() > 0);
        let chores = all.get(stream).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(stream.to_owned(), Arc::downgrade(&chores));
        chores
    }
}

fn check_format(stream: &str, config: &Value) -> Result<()> {
    match config["metadata"]["teejoin_store"].as_str() {
        Some(FORMAT) => Ok(()),
        other => {
            let theirs = other.unwrap_or("none");
            let why = format!(
                "the stream `{stream}` has format {theirs}, and this version reads {FORMAT}"
            );
            Err(Error::new(ErrorKind::Damaged, why))
        }
    }
}

/// Any text as a part of a name. Different texts stay different.
fn escape(text: &str) -> String {
    let escaped = text.bytes().map(|byte| match byte {
        b'-' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        _ => format!("_{byte:02x}"),
    });
    escaped.collect()
}

#[async_trait]
impl Backend for JetStream {
    async fn open(&self, spec: &ChannelSpec) -> Result<Arc<dyn Channel>> {
        Ok(Arc::new(StreamChannel::open(self, spec).await?))
    }

    async fn claim_states(&self, pipeline: &str) -> Result<Arc<dyn StateLease>> {
        Ok(Arc::new(StreamStates::claim(self, pipeline).await?))
    }

    async fn open_log(&self, spec: &LogSpec) -> Result<Arc<dyn Log>> {
        Ok(Arc::new(StreamLog::open(self, spec).await?))
    }

    async fn forget_logs(&self, variable: &str) -> Result<bool> {
        StreamLog::forget(self, variable).await
    }
}
