//! What queues and topics have in common: opening, sending and attaching.

use std::sync::Arc;

use super::backend::{
    Backend, Channel, ChannelSpec, Message, ReaderSpec, Status, TOP_PRIORITY, UNLIMITED,
};
use super::bodies::Bodies;
use super::dead::{self, DeadMessage};
use super::error::{Error, Result};
use super::inbox::Inbox;
use super::subject::{check_name, check_pattern, check_subject};
use super::{Consumer, Options, Queue};
use crate::engine::stage::{DEFAULT_MAX_ATTEMPTS, first_trial};

/// Where a queue or topic is.
#[derive(Clone)]
pub(super) struct Address {
    backend: Arc<dyn Backend>,
    key: String,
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

    pub async fn open<T>(self, options: Options<T>) -> Result<Arc<Endpoint<T>>> {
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
        let channel = self.backend.open(&spec).await.map_err(|error| error.at(&self.place))?;
        Ok(Arc::new(Endpoint { address: self, channel, options }))
    }

    /// It has no limits, so that a bad message never stops the good ones.
    pub async fn dead_letters(&self) -> Result<Queue<DeadMessage>> {
        let address = Self {
            backend: Arc::clone(&self.backend),
            key: format!("dead-{}", self.key),
            is_topic: false,
            is_dead_letters: true,
            place: format!("the dead letters of {}", self.place),
        };
        let options = Options::with_codec(dead::codec()).max_attempts(u32::MAX);
        address.open(options.max_messages(UNLIMITED).max_bytes(UNLIMITED)).await.map(Queue)
    }

    /// Where a source leaves the messages that fail.
    pub fn place_of_dead_letters(&self) -> String {
        let prefix = if self.is_dead_letters { "" } else { "the dead letters of " };
        format!("{prefix}{}", self.place)
    }
}

pub(super) struct Endpoint<T> {
    pub address: Address,
    pub channel: Arc<dyn Channel>,
    options: Options<T>,
}

impl<T> Endpoint<T> {
    pub fn here(&self, error: Error) -> Error {
        error.at(&self.address.place)
    }

    pub fn encode(&self, item: &T, bodies: &mut Bodies) -> Result<Message> {
        self.try_encode(item, bodies).map_err(|error| self.here(error))
    }

    fn try_encode(&self, item: &T, bodies: &mut Bodies) -> Result<Message> {
        let Options { codec, subject, priority, .. } = &self.options;
        let subject = subject.as_ref().map(|of| of(item)).unwrap_or_default();
        let priority = priority.as_ref().map_or(0, |of| of(item));
        if priority > TOP_PRIORITY {
            return Err(Error::invalid(format!("priority {priority} is above {TOP_PRIORITY}")));
        }
        let refusal = |cause| Error::invalid(format!("the item cannot be encoded: {cause}"));
        let body = bodies.keep(codec.encode(item).map_err(refusal)?);
        self.check(&subject, body.len()).map(|()| Message { subject, priority, body })
    }

    /// Refuses a message that it would never take.
    pub fn check(&self, subject: &str, size: usize) -> Result<()> {
        check_subject(subject).and_then(|()| self.channel.check(subject, size))
    }

    /// Encodes first, so that the future borrows no item and is `Send` whatever they are.
    pub fn send<'a>(
        &'a self,
        items: &[T],
        wait: bool,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        let (mut messages, mut bodies) = (Vec::with_capacity(items.len()), Bodies::default());
        let encode = |item| self.encode(item, &mut bodies).map(|message| messages.push(message));
        let encoded = items.iter().try_for_each(encode);
        async move {
            encoded?;
            self.channel.put(messages, wait, None).await.map_err(|error| self.here(error))
        }
    }

    pub async fn status(&self) -> Result<Status> {
        self.channel.status().await.map_err(|error| self.here(error))
    }

    pub async fn attach(&self, spec: ReaderSpec) -> Result<Consumer<T>> {
        let max_attempts = self.options.max_attempts;
        let first_trial = first_trial(max_attempts.unwrap_or(DEFAULT_MAX_ATTEMPTS));
        let spec = ReaderSpec { first_trial, is_provisional: self.options.is_for_edit, ..spec };
        check_reader(&spec).map_err(|error| self.here(error))?;
        let reader = self.channel.attach(&spec).await.map_err(|error| self.here(error))?;
        let (address, channel) = (self.address.clone(), Arc::clone(&self.channel));
        let dead_letters = Default::default();
        let inbox = Inbox { address, channel, reader, spec, max_attempts, dead_letters };
        Ok(Consumer::new(Arc::new(inbox), self.options.codec.clone()))
    }
}

fn check_reader(spec: &ReaderSpec) -> Result<()> {
    spec.filter.as_deref().map_or(Ok(()), check_pattern)?;
    spec.durable.as_deref().map_or(Ok(()), check_name)?;
    match (spec.keep_latest, &spec.durable) {
        (Some(0), _) => Err(Error::invalid("`keep_latest` must be at least 1")),
        (Some(_), Some(_)) => Err(Error::invalid("a durable subscriber cannot lose messages")),
        _ => Ok(()),
    }
}
