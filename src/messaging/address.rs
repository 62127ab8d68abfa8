//! Where a queue or a topic is in its store, and where its dead letters are.

use std::sync::Arc;

use super::Options;
use super::backend::{Backend, Channel, ChannelSpec, UNLIMITED};
use super::error::{Error, Result};
use super::subject::check_name;

#[derive(Clone)]
pub(super) struct Address {
    backend: Arc<dyn Backend>,
    pub key: String,
    pub is_topic: bool,
    pub is_dead_letters: bool,
    /// How errors name it.
    pub place: String,
}

impl Address {
    pub fn new(backend: &Arc<dyn Backend>, is_topic: bool, name: &str) -> Result<Self> {
        let kind = if is_topic { "topic" } else { "queue" };
        check_name(name).map_err(|error| error.at(format_args!("a {kind}")))?;
        let (key, place) = (format!("{kind}-{name}"), format!("the {kind} `{name}`"));
        Ok(Self { backend: Arc::clone(backend), key, is_topic, is_dead_letters: false, place })
    }

    pub async fn open<T>(&self, options: &Options<T>) -> Result<Arc<dyn Channel>> {
        let faults = [
            (options.max_messages == Some(0), "`max_messages` must be at least 1"),
            (options.max_bytes == Some(0), "`max_bytes` must be at least 1"),
            (options.max_attempts == Some(0), "`max_attempts` must be at least 1"),
            (self.is_topic && options.priority.is_some(), "only a queue has priorities"),
        ];
        if let Some((_, fault)) = faults.into_iter().find(|(holds, _)| *holds) {
            return Err(Error::invalid(fault).at(&self.place));
        }
        let spec = ChannelSpec {
            key: self.key.clone(),
            is_topic: self.is_topic,
            max_messages: options.max_messages.map(|most| most.min(UNLIMITED)),
            max_bytes: options.max_bytes.map(|most| most.min(UNLIMITED)),
            by_priority: options.priority.is_some(),
            is_for_edit: options.is_for_edit,
        };
        self.backend.open(&spec).await.map_err(|error| error.at(&self.place))
    }

    pub fn of_dead_letters(&self) -> Self {
        Self {
            backend: Arc::clone(&self.backend),
            key: format!("dead-{}", self.key),
            is_topic: false,
            is_dead_letters: true,
            place: format!("the dead letters of {}", self.place),
        }
    }

    /// Where a source leaves the messages that fail.
    pub fn place_of_dead_letters(&self) -> String {
        let prefix = if self.is_dead_letters { "" } else { "the dead letters of " };
        format!("{prefix}{}", self.place)
    }
}
