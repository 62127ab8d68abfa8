//! Opens JetStream as a store.

use std::sync::Arc;

use async_nats::jetstream::Context;
use async_trait::async_trait;
use serde_json::json;

use super::super::link::{BrokerError, Link};
use super::log::StreamLog;
use super::namespace::JetStream;
use super::states::StreamStates;
use super::stream::Stream;
use crate::Retry;
use crate::messaging::backend::{Backend, Channel, ChannelSpec, StateLease};
use crate::messaging::log::{Log, LogSpec};
use crate::messaging::{Error, ErrorKind, Result, Store};

/// Enough to outlast the election of a new leader.
const ATTEMPTS: u32 = 10;

impl From<BrokerError> for Error {
    fn from(error: BrokerError) -> Self {
        let kind = if error.is_too_large() { ErrorKind::TooLarge } else { ErrorKind::Unavailable };
        Self::new(kind, &error).with_outage(error.is_outage())
    }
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
        crate::stages::needs_network()
            .map_err(|why| Error::invalid(why).at("a store in JetStream"))?;
        let link = Link { context: context.clone(), retry: Retry::attempts(ATTEMPTS) };
        link.call("reach JetStream", "INFO", &json!({})).await?;
        Ok(Self::new(JetStream::new(link, name, replicas)))
    }
}

#[async_trait]
impl Backend for JetStream {
    async fn open(&self, spec: &ChannelSpec) -> Result<Arc<dyn Channel>> {
        Ok(Arc::new(Stream::open(self, spec).await?))
    }

    async fn channels(&self) -> Result<Vec<String>> {
        let (start, _) = self.names("store", "");
        let (filter, mut names) = (self.names("store", "*.>").1, Vec::new());
        loop {
            let body = json!({ "subject": filter, "offset": names.len() });
            let page = self.link.call("list its queues", "STREAM.NAMES", &body).await?;
            let listed = page["streams"].as_array().map_or(&[][..], Vec::as_slice);
            names.extend(listed.iter().cloned());
            if listed.is_empty() || page["total"].as_u64() <= Some(names.len() as u64) {
                let keys = names.iter().filter_map(|name| name.as_str()?.strip_prefix(&start));
                return Ok(keys.map(String::from).collect());
            }
        }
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
