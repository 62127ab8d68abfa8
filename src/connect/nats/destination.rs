//! The streams that a sink publishes to, and whether a failure is theirs or one item's.

use super::link::{BrokerError, Link};
use super::publish::Outgoing;

/// What a stream stores with a message, besides its subject, its id and its payload.
const OVERHEAD: usize = 61;

pub(super) enum Fault {
    Item(String),
    Broker(BrokerError),
}

pub(super) struct Destination {
    link: Link,
    /// With a wildcard, if each item has a subject of its own.
    subjects: String,
    /// Those that there were at the start.
    streams: Vec<String>,
}

impl Destination {
    pub fn new(link: &Link, subject: &str, has_suffix: bool) -> Self {
        let subjects = if has_suffix { format!("{subject}.>") } else { subject.to_owned() };
        Self { link: link.clone(), subjects, streams: Vec::new() }
    }

    /// Fails if the server says that no stream takes the subjects.
    pub async fn open(&mut self) -> Result<(), BrokerError> {
        let Self { link, subjects, streams } = self;
        let why = match link.unless_down(link.streams_for(subjects)).await {
            Ok(Some(names)) if names.is_empty() => "no stream takes that subject".to_owned(),
            Ok(names) => {
                *streams = names.unwrap_or_default();
                return Ok(());
            }
            Err(error) => error.to_string(),
        };
        Err(BrokerError::lasting(format!("cannot publish to `{subjects}`: {why}")))
    }

    /// Whose fault it is that `message` has failed. Unless it `may_ask` the server, or if that does
    /// not answer, the item has the benefit of the doubt.
    pub async fn judge(&self, message: &Outgoing, error: BrokerError, may_ask: bool) -> Fault {
        let found = match error {
            _ if error.is_too_large() => return Fault::Item(error.to_string()),
            _ if may_ask && error.is_full() => self.why_full(message).await,
            _ if may_ask && error.is_unheard() => self.why_unheard(message).await,
            _ => Ok(None),
        };
        found.ok().flatten().unwrap_or(Fault::Broker(error))
    }

    async fn why_full(&self, message: &Outgoing) -> Result<Option<Fault>, BrokerError> {
        let Some(name) = self.link.streams_for(&message.subject).await?.pop() else {
            return Ok(None);
        };
        let info = self.link.ask_info(&name).await?;
        let id = message.headers.get("Nats-Msg-Id").map_or(0, |id| id.as_str().len());
        let size = OVERHEAD + message.subject.len() + id + message.payload.len();
        let limit = info["config"]["max_bytes"].as_u64().filter(|&limit| size as u64 >= limit);
        Ok(limit.map(|limit| {
            Fault::Item(format!("it is over the size of the whole stream, {limit} bytes"))
        }))
    }

    async fn why_unheard(&self, message: &Outgoing) -> Result<Option<Fault>, BrokerError> {
        if !self.link.streams_for(&message.subject).await?.is_empty() {
            return Ok(None);
        }
        let (why, now) = ("no stream takes that subject", self.link.streams_for(&self.subjects));
        let now = now.await?;
        let is_whole = !now.is_empty() && self.streams.iter().all(|name| now.contains(name));
        Ok(match is_whole {
            // The stream has been made between the two questions.
            true if self.subjects == message.subject.as_str() => None,
            true => Some(Fault::Item(why.to_owned())),
            false => Some(Fault::Broker(BrokerError::gone(why))),
        })
    }
}
