//! Publish and subscribe.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, slice};

use futures::{Stream, StreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::address::Address;
use super::backend::ReaderSpec;
use super::endpoint::Endpoint;
use super::subject::check_name;
use super::{Attachment, Consumer, DeadMessage, Error, Options, Queue, Store, dead};

/// How often a topic with a pull supplier looks for a first subscriber.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

impl Store {
    /// Opens the topic of this name, or creates it, with messages in JSON. A name is 1 to 64 ASCII
    /// letters, digits, `-` or `_`.
    pub async fn topic<T>(&self, name: &str) -> Result<Topic<T>, Error>
    where
        T: Serialize + DeserializeOwned,
    {
        self.topic_with(name, Options::new()).await
    }

    /// Like [`topic`](Store::topic), with other settings.
    pub async fn topic_with<T>(&self, name: &str, options: Options<T>) -> Result<Topic<T>, Error> {
        Endpoint::open(Address::new(&self.backend, true, name)?, options).await.map(Topic)
    }
}

/// Every subscriber gets every message that is published while it is subscribed. With no
/// subscriber, a message is discarded.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), teejoin::messaging::Error> {
/// let prices = teejoin::messaging::Store::memory().topic::<u32>("prices").await?;
/// let brokers = [prices.subscribe().await?, prices.subscribe().await?];
/// prices.publish(&101).await?;
/// for broker in brokers {
///     assert_eq!(broker.recv().await?.ack().await?, 101);
/// }
/// # Ok(()) }
/// ```
pub struct Topic<T>(pub(super) Arc<Endpoint<T>>);

impl<T> Topic<T> {
    /// Waits until every subscriber has room, and stores the message for them all. `Ok` is the
    /// confirmation that the store has it.
    ///
    /// # Cancel safety
    ///
    /// As for [`Queue::send`].
    pub fn publish<'a>(
        &'a self,
        item: &T,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<'a, T> {
        self.0.send(slice::from_ref(item), true)
    }

    /// Like [`publish`](Topic::publish), but fails as [`Full`](super::ErrorKind::Full) if a
    /// subscriber has no room. Then none gets the message.
    pub fn try_publish<'a>(
        &'a self,
        item: &T,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<'a, T> {
        self.0.send(slice::from_ref(item), false)
    }

    /// Publishes the items in order, as [`Queue::send_all`] sends them.
    pub fn publish_all<'a>(
        &'a self,
        items: &[T],
    ) -> impl Future<Output = Result<(), Error>> + Send + use<'a, T> {
        self.0.send(items, true)
    }

    /// Has the topic pull its messages from `supplier`, on a task of the current runtime.
    ///
    /// It pulls only while it has a subscriber, and one item ahead of the room that there is.
    pub fn pull_from(&self, supplier: impl Stream<Item = T> + Send + 'static) -> Attachment
    where
        T: Send + 'static,
    {
        let topic = Arc::clone(&self.0);
        Attachment::spawn(topic.address.place.clone(), |mut stop| async move {
            let mut supplier = pin!(supplier);
            loop {
                let pull = async {
                    while topic.status().await?.subscribers == 0 {
                        tokio::time::sleep(POLL_INTERVAL).await;
                    }
                    Ok::<_, Error>(supplier.next().await)
                };
                let Some(item) = stop.or(pull).await.transpose()?.flatten() else { return Ok(()) };
                topic.send(&[item], true).await?;
            }
        })
    }

    /// Like [`pull_from`](Topic::pull_from), for a supplier that must not wait. When it has
    /// nothing, it is asked again after `interval`.
    pub fn poll_from(
        &self,
        interval: Duration,
        supplier: impl FnMut() -> Option<T> + Send + 'static,
    ) -> Attachment
    where
        T: Send + 'static,
    {
        self.pull_from(stream::unfold(supplier, move |mut supplier| async move {
            loop {
                if let Some(item) = supplier() {
                    return Some((item, supplier));
                }
                tokio::time::sleep(interval.max(Duration::from_millis(1))).await;
            }
        }))
    }

    /// Attaches a subscriber of every message, until it is dropped.
    pub async fn subscribe(&self) -> Result<Consumer<T>, Error> {
        self.subscribe_with(Subscription::new()).await
    }

    /// Attaches a subscriber that selects, lasts or may lose messages.
    pub async fn subscribe_with(&self, subscription: Subscription) -> Result<Consumer<T>, Error> {
        self.0.attach(subscription.0).await
    }

    /// Deletes a [durable](Subscription::durable) subscriber, which must not be attached, with the
    /// messages kept for it. Returns whether there was one.
    pub async fn unsubscribe(&self, name: &str) -> Result<bool, Error> {
        check_name(name).map_err(|error| self.0.here(error))?;
        self.0.channel.unsubscribe(name).await.map_err(|error| self.0.here(error))
    }

    /// How many messages the subscriber that is furthest behind has not acknowledged.
    pub async fn backlog(&self) -> Result<u64, Error> {
        Ok(self.0.status().await?.messages)
    }

    /// The queue of all its subscribers' dead letters. It has no limits.
    pub async fn dead_letters(&self) -> Result<Queue<DeadMessage>, Error> {
        Endpoint::open(self.0.address.of_dead_letters(), dead::options()).await.map(Queue)
    }
}

impl<T> Clone for Topic<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> fmt::Debug for Topic<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Topic").field(&self.0.address.place).finish()
    }
}

/// What a subscriber asks of a [`Topic`].
#[derive(Clone, Debug, Default)]
pub struct Subscription(ReaderSpec);

impl Subscription {
    /// Every message, until the subscriber is dropped. When it is slow, it holds the topic back.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only the messages whose [subject](Options::subject_by) fits `pattern`, in which `*` is any one
    /// word and a last `>` is one or more.
    #[must_use]
    pub fn subject(self, pattern: impl Into<String>) -> Self {
        Self(ReaderSpec { filter: Some(pattern.into()), ..self.0 })
    }

    /// Messages are kept under `name` while the subscriber is away, until it is
    /// [unsubscribed](Topic::unsubscribe). Subscribers of one name compete for its messages.
    #[must_use]
    pub fn durable(self, name: impl Into<String>) -> Self {
        Self(ReaderSpec { durable: Some(name.into()), ..self.0 })
    }

    /// The subscriber never holds the topic back. Of the messages that wait for it, the latest so
    /// many are kept and the rest [counted](Consumer::lost). It cannot also be durable.
    #[must_use]
    pub fn keep_latest(self, messages: u64) -> Self {
        Self(ReaderSpec { keep_latest: Some(messages), ..self.0 })
    }
}
