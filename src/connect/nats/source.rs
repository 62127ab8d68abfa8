//! Reading a stream through a durable consumer, which is told of what has passed a checkpoint.

use std::fmt;

use async_nats::jetstream::{Context, ErrorCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Letter;
use super::link::{BrokerError, Link, check_name};
use super::read::Read;
use super::retention::Retention;
use crate::Retry;
use crate::connect::refusal::{GiveOrigin, Refusal};
use crate::extend::Saving;
use crate::messaging::Codec;
use crate::prelude::*;
use crate::stages::{DeadLetter, at_least_one, needs_network};

pub(super) const ALLOW_GAPS: &str = "To go on without them, set `allow_gaps`";

/// What [`Pipeline::read_jetstream`] reads, and how.
#[must_use]
pub struct Source<T> {
    pub(super) link: Link,
    pub(super) stream: String,
    pub(super) consumer: String,
    pub(super) codec: Codec<T>,
    pub(super) max_unacknowledged: usize,
    pub(super) attempts: Option<u32>,
    pub(super) allows_gaps: bool,
    pub(super) is_shared: bool,
    dead_letters: Option<Target<Letter>>,
}

impl<T> Source<T> {
    /// Reads JSON from `stream` through the durable pull consumer named `consumer`.
    ///
    /// A missing consumer is made, to read all of the stream. For a filter, a starting point or an
    /// `ack_wait` of your own, make it beforehand, with explicit acknowledgement and no
    /// `max_deliver`. Sources that name the same consumer [share](Self::shared) its messages.
    pub fn new(context: &Context, stream: impl Into<String>, consumer: impl Into<String>) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        Self::with_codec(context, stream, consumer, Codec::json())
    }

    /// As [`new`](Self::new), for messages that are not JSON.
    pub fn with_codec(
        context: &Context,
        stream: impl Into<String>,
        consumer: impl Into<String>,
        codec: Codec<T>,
    ) -> Self {
        Self {
            link: Link::new(context),
            stream: stream.into(),
            consumer: consumer.into(),
            codec,
            max_unacknowledged: 4096,
            attempts: None,
            allows_gaps: false,
            is_shared: false,
            dead_letters: None,
        }
    }

    /// Reads on, with a warning, when the stream's limits have removed messages that the consumer
    /// had not read. By default that fails the run, with their number.
    pub fn allow_gaps(self) -> Self {
        Self { allows_gaps: true, ..self }
    }

    /// Says that other sources read the same consumer. It then leaves their messages alone, and
    /// delivers at least once even if the pipeline has a store.
    pub fn shared(self) -> Self {
        Self { is_shared: true, ..self }
    }

    /// Sets how many messages may wait for a checkpoint. The default is 4,096, or the consumer's
    /// `max_ack_pending` if that is less. Sources that share a consumer share that limit too.
    pub fn max_unacknowledged(self, messages: usize) -> Self {
        Self { max_unacknowledged: messages, ..self }
    }

    /// Sets how often a message may make the run fail or crash before it is a dead letter. The
    /// default is 5. Its last attempts go through the pipeline alone, and a stop, an abort or a
    /// [fatal](crate::StageError::fatal) error uses up none of those.
    pub fn max_attempts(self, attempts: u32) -> Self {
        Self { attempts: Some(attempts), ..self }
    }

    /// Sends the bytes of each message that does not decode, or is out of attempts, to `target`.
    /// Without one, such a message is kept in the stream `teejoin_dead_<stream>`, unless the stage's
    /// policy skips it.
    pub fn dead_letters(self, target: Target<DeadLetter<Vec<u8>>>) -> Self {
        Self { dead_letters: Some(target), ..self }
    }

    /// Sets when to give up on a broker that does not answer. By default it never does.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.link.retry = retry;
        self
    }

    /// One attempt to get the server's description of the consumer, which must lose nothing. Also
    /// gives that of the stream, or null.
    pub(super) async fn open(&self) -> Result<(Value, Value), BrokerError> {
        let Self { link, stream, consumer, .. } = self;
        // Asked first, so that what other sources read meanwhile does not look lost.
        let contents = link.ask_info(stream).await;
        let look_up = format!("CONSUMER.INFO.{stream}.{consumer}");
        let mut info = link.ask::<Value>(&look_up, &json!({})).await;
        if info.as_ref().is_err_and(|error| error.is(ErrorCode::CONSUMER_NOT_FOUND)) {
            let config = json!({
                "durable_name": consumer,
                "ack_policy": "explicit",
                "max_ack_pending": -1,
            });
            let body = json!({ "stream_name": stream, "config": config });
            info = link.ask(&format!("CONSUMER.CREATE.{stream}.{consumer}"), &body).await;
        }
        let info = info?;
        let contents = contents.unwrap_or_default();
        let (config, ahead) = (&info["config"], Retention::of(&info).map(|it| it.ahead()));
        let loss = ahead.and_then(|gap| gap.loss(&contents, consumer));
        let fault = if config["deliver_subject"].is_string() {
            "it is a push consumer".to_owned()
        } else if config["ack_policy"] != "explicit" {
            "its `ack_policy` must be explicit".to_owned()
        } else if config["max_deliver"].as_i64() > Some(0) {
            "its `max_deliver` would drop messages unseen. Use `max_attempts`".to_owned()
        } else if let Some(loss) = loss.filter(|_| !self.allows_gaps) {
            format!("{loss}. {ALLOW_GAPS}")
        } else {
            return Ok((info, contents));
        };
        Err(BrokerError::lasting(fault))
    }

    /// Goes on from "cannot".
    pub(super) fn opening(&self) -> String {
        format!("open the consumer `{}` of the stream `{}`", self.consumer, self.stream)
    }
}

impl<T> fmt::Debug for Source<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("Source");
        shown.field("stream", &self.stream).field("consumer", &self.consumer);
        shown.finish_non_exhaustive()
    }
}

impl Pipeline {
    /// Reads the messages of a JetStream stream, and acknowledges each once it has passed a
    /// checkpoint. Needs the feature `nats`.
    ///
    /// Emits as messages come, up to 256 at a time. Backpressures by fetching no more, also while
    /// [too many](Source::max_unacknowledged) wait for a checkpoint. Finishes only at a
    /// shutdown or when its output closes, and then gives back what is uncommitted.
    ///
    /// If the pipeline has a store, the run after a crash goes on from the last commit, in order.
    /// Otherwise what was uncommitted comes again after the consumer's `ack_wait`, behind newer
    /// messages.
    ///
    /// ```no_run
    /// # use teejoin::prelude::*;
    /// use teejoin::connect::nats::Source;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let context = async_nats::jetstream::new(async_nats::connect("127.0.0.1:4222").await?);
    /// let p = Pipeline::new();
    /// let orders = Source::<String>::new(&context, "ORDERS", "billing");
    /// p.read_jetstream(orders).for_each(|order| println!("{order}"));
    /// p.run().await?;
    /// # Ok(()) }
    /// ```
    pub fn read_jetstream<T: Send + 'static>(&self, source: Source<T>) -> Flow<T> {
        self.read_jetstream_with_refusals(source, None).0
    }

    pub(crate) fn read_jetstream_with_refusals<T: Send + 'static>(
        &self,
        mut source: Source<T>,
        give_origin: Option<GiveOrigin<T>>,
    ) -> (Flow<T>, Flow<Refusal>) {
        let checks = [
            check_name("a stream", &source.stream),
            check_name("a consumer", &source.consumer),
            at_least_one("max_unacknowledged", source.max_unacknowledged),
            at_least_one("max_attempts", source.attempts.unwrap_or(1) as usize),
            source.link.retry.validate().map_err(Into::into),
            needs_network().map_err(Into::into),
        ];
        let target = source.dead_letters.take();
        let ports = self.add_unnamed("read_jetstream", Read::new(source, give_origin));
        ports.stage_ref().check(checks);
        ports.stage_ref().set_saving(Saving::UntilCommitted);
        if let Some(target) = target {
            ports.dead_letters.to(target);
        }
        (ports.out, ports.refusals)
    }
}
