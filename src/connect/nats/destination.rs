//! The streams that a sink publishes to, and whether a failure is theirs or one item's.

use serde_json::Value;

use super::link::{BrokerError, Link};
use super::publish::{ID_TOO_LONG, OVER_STREAMS_LIMIT, Outgoing};
use super::transaction::Start;

/// What a stream stores with a message, besides its subject, its id and its payload.
const OVERHEAD: usize = 34 + AROUND_ID;
/// The size of a message's headers, without the id in them.
const AROUND_ID: usize = 27;
const NO_STREAM: &str = "no stream takes that subject";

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
    /// The configurations of those that there were at the last survey.
    configs: Vec<Value>,
}

impl Destination {
    pub fn new(link: &Link, subject: &str, has_suffix: bool) -> Self {
        let subjects = if has_suffix { format!("{subject}.>") } else { subject.to_owned() };
        Self { link: link.clone(), subjects, streams: Vec::new(), configs: Vec::new() }
    }

    /// Fails if the server says that no stream takes the subjects.
    pub async fn open(&mut self) -> Result<(), BrokerError> {
        let Self { link, subjects, streams, .. } = self;
        let why = match link.unless_down(link.streams_for(subjects)).await {
            Ok(Some(names)) if names.is_empty() => NO_STREAM.to_owned(),
            Ok(names) => {
                *streams = names.unwrap_or_default();
                return Ok(());
            }
            Err(error) => error.to_string(),
        };
        Err(BrokerError::lasting(format!("cannot publish to `{subjects}`: {why}")))
    }

    /// Learns the streams' limits, and where they end.
    pub async fn survey(&mut self) -> Result<Start, BrokerError> {
        let (link, what) = (&self.link, format!("publish to `{}`", self.subjects));
        let names = link.retrying(&what, || link.streams_for(&self.subjects)).await?;
        if !self.is_whole(&names) {
            return Err(BrokerError::gone(format!("cannot {what}: {NO_STREAM}")));
        }
        let (mut configs, mut streams) = (Vec::new(), Vec::new());
        for name in names {
            let mut info = link.info(&what, &name).await?;
            streams.push((name, info["state"]["last_seq"].as_u64().unwrap_or(0)));
            configs.push(info["config"].take());
        }
        self.configs = configs;
        Ok(Start { subjects: self.subjects.clone(), streams })
    }

    /// Why `message` would be refused, going by the last survey.
    pub fn objection(&self, message: &Outgoing) -> Option<String> {
        let takes_it = |config: &&Value| {
            let mut filters = config["subjects"].as_array().into_iter().flatten();
            filters.any(|filter| fits(&message.subject, filter.as_str().unwrap_or_default()))
        };
        let Some(config) = self.configs.iter().find(takes_it) else {
            return Some(NO_STREAM.to_owned());
        };
        let headers = AROUND_ID + message.id().len();
        let (size, most) =
            (headers + message.payload.len(), self.link.context.client().max_payload());
        if size > most {
            Some(format!(
                "it is over the server's size limit: it has {size} bytes, of {most} at most"
            ))
        } else if config["max_msg_size"].as_u64().is_some_and(|most| most > 0 && size as u64 > most)
        {
            Some(OVER_STREAMS_LIMIT.to_owned())
        } else if headers > u16::MAX.into() {
            Some(ID_TOO_LONG.to_owned())
        } else {
            over_whole_stream(message, config).filter(|_| config["discard"] == "new")
        }
    }

    /// Whether the streams that take the subjects `now` include all that did at the start.
    fn is_whole(&self, now: &[String]) -> bool {
        !now.is_empty() && self.streams.iter().all(|name| now.contains(name))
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
        Ok(over_whole_stream(message, &self.link.ask_info(&name).await?["config"]).map(Fault::Item))
    }

    async fn why_unheard(&self, message: &Outgoing) -> Result<Option<Fault>, BrokerError> {
        if !self.link.streams_for(&message.subject).await?.is_empty() {
            return Ok(None);
        }
        let (why, now) = (NO_STREAM, self.link.streams_for(&self.subjects));
        let now = now.await?;
        Ok(match self.is_whole(&now) {
            // The stream has been made between the two questions.
            true if self.subjects == message.subject.as_str() => None,
            true => Some(Fault::Item(why.to_owned())),
            false => Some(Fault::Broker(BrokerError::gone(why))),
        })
    }
}

fn over_whole_stream(message: &Outgoing, config: &Value) -> Option<String> {
    let size = OVERHEAD + message.subject.len() + message.id().len() + message.payload.len();
    let limit = config["max_bytes"].as_u64().filter(|&limit| limit > 0 && size as u64 >= limit)?;
    Some(format!("it is over the size of the whole stream, {limit} bytes"))
}

/// Whether a filter, which may have wildcards, takes a subject.
fn fits(subject: &str, filter: &str) -> bool {
    let mut words = subject.split('.');
    for wanted in filter.split('.') {
        match words.next() {
            Some(_) if wanted == ">" => return true,
            Some(word) if wanted == "*" || wanted == word => {}
            _ => return false,
        }
    }
    words.next().is_none()
}
