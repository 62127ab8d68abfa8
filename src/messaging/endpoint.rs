//! What queues and topics have in common: opening, sending and attaching.

use std::sync::Arc;

use super::address::Address;
use super::backend::{Channel, Message, ReaderSpec, Status, TOP_PRIORITY};
use super::bodies::Bodies;
use super::error::{Error, Result};
use super::inbox::Inbox;
use super::subject::{check_name, check_pattern, check_subject};
use super::{Consumer, Options};
use crate::stages::delivery::{DEFAULT_MAX_ATTEMPTS, first_trial};

pub(super) struct Endpoint<T> {
    pub address: Address,
    pub channel: Arc<dyn Channel>,
    options: Options<T>,
}

impl<T> Endpoint<T> {
    pub async fn open(address: Address, options: Options<T>) -> Result<Arc<Self>> {
        let channel = address.open(&options).await?;
        Ok(Arc::new(Self { address, channel, options }))
    }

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
