//! Point-to-point messaging.

use std::sync::Arc;
use std::{fmt, slice};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::address::Address;
use super::backend::ReaderSpec;
use super::endpoint::Endpoint;
use super::{Consumer, DeadMessage, Error, Options, Store, dead};

impl Store {
    /// Opens the queue of this name, or creates it, with messages in JSON. A name is 1 to 64 ASCII
    /// letters, digits, `-` or `_`.
    pub async fn queue<T>(&self, name: &str) -> Result<Queue<T>, Error>
    where
        T: Serialize + DeserializeOwned,
    {
        self.queue_with(name, Options::new()).await
    }

    /// Like [`queue`](Store::queue), with other settings.
    pub async fn queue_with<T>(&self, name: &str, options: Options<T>) -> Result<Queue<T>, Error> {
        Endpoint::open(Address::new(&self.backend, false, name)?, options).await.map(Queue)
    }
}

/// Each message goes to one of the consumers, and stays until that has acknowledged it.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), teejoin::messaging::Error> {
/// let jobs = teejoin::messaging::Store::memory().queue::<u32>("jobs").await?;
/// jobs.send(&7).await?;
/// let worker = jobs.consumer().await?;
/// let job = worker.recv().await?;
/// assert_eq!(*job, 7);
/// job.ack().await?;
/// assert_eq!(jobs.backlog().await?, 0);
/// # Ok(()) }
/// ```
pub struct Queue<T>(pub(super) Arc<Endpoint<T>>);

impl<T> Queue<T> {
    /// Waits for room and stores the message. `Ok` is the confirmation that the store has it.
    ///
    /// # Cancel safety
    ///
    /// A cancelled call may have stored the message, once.
    pub fn send<'a>(
        &'a self,
        item: &T,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<'a, T> {
        self.0.send(slice::from_ref(item), true)
    }

    /// Like [`send`](Queue::send), but fails as [`Full`](super::ErrorKind::Full) if there is no
    /// room.
    pub fn try_send<'a>(
        &'a self,
        item: &T,
    ) -> impl Future<Output = Result<(), Error>> + Send + use<'a, T> {
        self.0.send(slice::from_ref(item), false)
    }

    /// Sends the items in order, with one commit if they fit. If one cannot be encoded, none is
    /// sent.
    ///
    /// # Cancel safety
    ///
    /// A cancelled or failed call may have stored the first so many.
    pub fn send_all<'a>(
        &'a self,
        items: &[T],
    ) -> impl Future<Output = Result<(), Error>> + Send + use<'a, T> {
        self.0.send(items, true)
    }

    /// Attaches a consumer, which competes with the others.
    pub async fn consumer(&self) -> Result<Consumer<T>, Error> {
        self.0.attach(ReaderSpec::default()).await
    }

    /// Attaches a consumer of the messages whose [subject](Options::subject_by) fits `pattern`, in
    /// which `*` is any one word and a last `>` is one or more. The rest stay in the queue.
    pub async fn consumer_matching(&self, pattern: &str) -> Result<Consumer<T>, Error> {
        self.0.attach(ReaderSpec { filter: Some(pattern.into()), ..ReaderSpec::default() }).await
    }

    /// How many messages have not been acknowledged, those in consumers' hands included.
    pub async fn backlog(&self) -> Result<u64, Error> {
        Ok(self.0.status().await?.messages)
    }

    /// The queue of this one's dead letters. It has no limits.
    pub async fn dead_letters(&self) -> Result<Queue<DeadMessage>, Error> {
        Endpoint::open(self.0.address.of_dead_letters(), dead::options()).await.map(Queue)
    }
}

impl<T> Clone for Queue<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> fmt::Debug for Queue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Queue").field(&self.0.address.place).finish()
    }
}
