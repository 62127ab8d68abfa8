//! Keeping the messages that a source has given up on, in a stream beside their own.

use async_nats::HeaderMap;
use serde_json::json;
use tokio::time::Instant;

use super::consumer::Consumer;
use super::link::BrokerError;
use super::publish::Outgoing;
use super::pull::Delivery;

const LONGEST_CAUSE: usize = 1000;
/// For how many of the context's timeouts a server that is up may fail to store a letter.
const TIMEOUTS: u32 = 3;

pub(super) struct DeadLetters {
    stream: String,
    prefix: String,
    replicas: usize,
    /// Some stream is known to take the letters.
    is_open: bool,
}

impl DeadLetters {
    pub fn of(stream: &str, replicas: usize) -> Self {
        let (stream, prefix) = (format!("teejoin_dead_{stream}"), format!("teejoin.dead.{stream}"));
        Self { stream, prefix, replicas, is_open: false }
    }

    /// Waits out an outage. A request that is forbidden gets no answer either, so it gives up when
    /// the server answers for the consumer all the while.
    pub async fn store(
        &mut self,
        consumer: &Consumer,
        delivery: &Delivery,
        cause: &str,
    ) -> Result<(), BrokerError> {
        let (link, subject) = (&consumer.link, format!("{}.{}", self.prefix, consumer.name));
        let what = format!(
            "keep message {} of the stream `{}` as a dead letter on `{subject}`",
            delivery.sequence, consumer.stream
        );
        let (mut letter, mut backoff) = (letter(&subject, delivery, cause), link.backoff());
        let mut up_since = Instant::now();
        while let Err(mut error) = self.try_to_store(consumer, &letter).await {
            if error.is_too_large() && !letter.headers.is_empty() {
                letter.headers = HeaderMap::new();
                continue;
            }
            self.is_open = false;
            if consumer.info().await.is_err_and(|error| error.is_passing()) {
                up_since = Instant::now();
            } else if up_since.elapsed() > link.timeout() * TIMEOUTS {
                error = BrokerError::lasting(error);
            }
            backoff.after(&what, error).await.map_err(|error| {
                BrokerError::lasting(format!(
                    "{error}. It is not acknowledged. Let the user publish to that subject and \
                     make a stream for it, or deal with what failed: {cause}"
                ))
            })?;
        }
        tracing::warn!(cause, subject, sequence = delivery.sequence, "message is a dead letter");
        Ok(())
    }

    async fn try_to_store(
        &mut self,
        consumer: &Consumer,
        letter: &Outgoing,
    ) -> Result<(), BrokerError> {
        let link = &consumer.link;
        if !self.is_open {
            let streams = link.streams_for(&letter.subject).await?;
            if streams.contains(&consumer.stream) {
                return Err(BrokerError::lasting("the stream would take it again"));
            }
            if streams.is_empty() {
                let config = json!({
                    "name": self.stream,
                    "subjects": [format!("{}.>", self.prefix)],
                    "storage": "file",
                    "num_replicas": self.replicas,
                });
                let api = format!("STREAM.CREATE.{}", self.stream);
                link.ask::<serde_json::Value>(&api, &config).await?;
            }
            self.is_open = true;
        }
        link.send(letter).await.confirmed().await.map(drop)
    }
}

fn letter(subject: &str, delivery: &Delivery, cause: &str) -> Outgoing {
    let Delivery { message, sequence, time, attempt, .. } = delivery;
    // A run that follows a crash gives it the same id.
    let id = format!("{subject} {sequence} {time}");
    let mut letter = Outgoing::new(subject.to_owned(), &id, message.payload.clone());
    // The server's own would be orders to the other stream.
    let own = message.headers.iter().flat_map(HeaderMap::iter);
    for (name, values) in own.filter(|(name, _)| !name.to_string().starts_with("Nats-")) {
        values.iter().for_each(|value| letter.headers.append(name.clone(), value.clone()));
    }
    letter
        .header("Teejoin-Cause", format_args!("{cause:.LONGEST_CAUSE$}"))
        .header("Teejoin-Subject", &message.subject)
        .header("Teejoin-Sequence", sequence)
        .header("Teejoin-Attempts", attempt)
}
