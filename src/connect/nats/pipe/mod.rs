//! A pipe between processes.
//!
//! One stream holds a *lane* for each reader. Each writer has one message in flight to a lane, so
//! order survives retries, and packs whatever has gathered meanwhile into the next. A reader purges
//! its lane up to its last commit, which is what makes room for the writers.

#[cfg(feature = "shared")]
mod causal;
mod lanes;
mod outbox;
mod place;
mod place_lease;
mod progress;
mod read;
mod signals;
mod transaction;
mod wire;
mod write;

use std::fmt;
use std::sync::Arc;

use async_nats::jetstream::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::link::{BrokerError, Link, check_name, unique_token};
use super::tail::STREAM_ID_KEY;
use crate::extend::BoxError;
use crate::messaging::{self, Codec, ErrorKind};
use crate::stages::{at_least_one, needs_network};
use crate::{Retry, Signal, StageResult};
pub use place::{RemoteReader, RemoteWriter};
use signals::Kind;
use wire::Names;

type KeyHash<T> = Arc<dyn Fn(&T) -> Result<u64, BoxError> + Send + Sync>;

/// A pipe whose ends may be in different processes. Every process describes it in the same way, and
/// takes its numbered place with [`write_remote`](crate::Flow::write_remote) or
/// [`read_remote`](crate::Pipeline::read_remote).
///
/// Backpressure, watermarks, [registered signals](Self::signal) and the end cross it. A process
/// that dies loses nothing, and rejoins by taking its place again. A place belongs to one live run.
/// Each end delivers exactly once if its pipeline has a store, and otherwise at least once.
///
/// ```no_run
/// # use teejoin::prelude::*;
/// use teejoin::connect::nats::RemotePipe;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let context = async_nats::jetstream::new(async_nats::connect("127.0.0.1:4222").await?);
/// let numbers = RemotePipe::<u64>::new(&context, "numbers");
///
/// let here = Pipeline::new();
/// here.iter(1..=100).write_remote(numbers.writer(0));
/// let there = Pipeline::new();
/// let sum = there.read_remote(numbers.reader(0)).fold(0, |sum, n| sum + n);
///
/// tokio::try_join!(here.run(), there.run())?;
/// assert_eq!(sum.get()?, 5050);
/// numbers.delete().await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct RemotePipe<T> {
    shape: Shape,
    codec: Codec<T>,
    key: Option<KeyHash<T>>,
}

/// All of a pipe that does not depend on its items' type.
#[derive(Clone)]
struct Shape {
    link: Link,
    names: Names,
    writers: usize,
    readers: usize,
    capacity: usize,
    pack: usize,
    replicas: usize,
    signals: Vec<Kind>,
    #[cfg(feature = "shared")]
    causal: Option<messaging::Store>,
}

impl<T> RemotePipe<T> {
    /// A pipe of JSON items, with one writer and one reader. Its stream, `teejoin_pipe_<name>`, is
    /// made by the first end to start.
    pub fn new(context: &Context, name: impl Into<String>) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        Self::with_codec(context, name, Codec::json())
    }

    /// As [`new`](Self::new), for items that are not JSON.
    pub fn with_codec(context: &Context, name: impl Into<String>, codec: Codec<T>) -> Self {
        let shape = Shape {
            link: Link::new(context),
            names: Names::new(name.into()),
            writers: 1,
            readers: 1,
            capacity: 256,
            pack: 1024,
            replicas: 1,
            signals: Vec::new(),
            #[cfg(feature = "shared")]
            causal: None,
        };
        Self { shape, codec, key: None }
    }

    /// Sets how many places there are for writers. The pipe ends when all of them have ended.
    pub fn writers(mut self, count: usize) -> Self {
        self.shape.writers = count;
        self
    }

    /// Sets how many places there are for readers. Each item goes to one of them: the one with the
    /// least waiting, unless the pipe is [keyed](Self::by_key).
    pub fn readers(mut self, count: usize) -> Self {
        self.shape.readers = count;
        self
    }

    /// Sends the items of one key to one reader, in order. A key is hashed as JSON, so every build
    /// on every machine chooses alike; a `HashMap` or `HashSet` is therefore no key.
    pub fn by_key<K: Serialize>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        Self { key: Some(Arc::new(move |item| wire::hash(&key(item)))), ..self }
    }

    /// Lets signals of type `S` cross, as JSON under `name`. Every reader raises each of them, in
    /// its place among the items. Signals of other types stop at the writer.
    pub fn signal<S>(mut self, name: impl Into<String>) -> Self
    where
        S: Signal + Serialize + DeserializeOwned,
    {
        self.shape.signals.push(Kind::of::<S>(name.into()));
        self
    }

    /// Sets how many messages each writer may have uncommitted at each reader. The default is 256.
    pub fn capacity(mut self, messages: usize) -> Self {
        self.shape.capacity = messages;
        self
    }

    /// Sets the most items in a message. The default is 1,024. A message also closes at 256 KiB,
    /// and none waits to be filled.
    pub fn pack(mut self, items: usize) -> Self {
        self.shape.pack = items;
        self
    }

    /// Sets on how many servers of a cluster the stream is kept, when it is made. The default is 1.
    pub fn replicas(mut self, count: usize) -> Self {
        self.shape.replicas = count;
        self
    }

    /// Sets when to give up on a broker that does not answer. By default it never does.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.shape.link.retry = retry;
        self
    }

    /// Deletes the pipe's stream with all that is in it, and says whether there was one. A pipe
    /// remembers its end, so this is needed before its name is used again.
    pub async fn delete(&self) -> Result<bool, messaging::Error> {
        let Shape { link, names, .. } = &self.shape;
        check_name("a remote pipe", &names.pipe).map_err(messaging::Error::invalid)?;
        let what = format!("delete {names}");
        let failed = |error| messaging::Error::new(ErrorKind::Unavailable, error);
        let was_there = link.delete_stream(&what, &names.stream).await.map_err(failed)?;
        link.delete_stream(&what, &names.places().0).await.map_err(failed)?;
        Ok(was_there)
    }

    /// Refuses an item of this size if no message could hold it.
    #[cfg(feature = "config")]
    pub(crate) fn check_size(&self, size: usize) -> Result<(), String> {
        self.shape.check_size(format_args!("it"), size)
    }
}

impl Shape {
    /// What is wrong with the settings, for the end at `place` of `count`.
    fn checks(&self, end: &str, place: usize, count: usize) -> Vec<StageResult> {
        let mut checks = vec![
            check_name("a remote pipe", &self.names.pipe),
            at_least_one("writers", self.writers),
            at_least_one("readers", self.readers),
            at_least_one("capacity", self.capacity),
            at_least_one("pack", self.pack),
            at_least_one("replicas", self.replicas),
            self.link.retry.validate().map_err(Into::into),
            needs_network().map_err(Into::into),
        ];
        if place >= count && count > 0 {
            let names = &self.names;
            checks
                .push(Err(format!("{names} has {end}s 0 to {}, and no {place}", count - 1).into()));
        }
        for (index, kind) in self.signals.iter().enumerate() {
            checks.push(check_name("a signal", &kind.name));
            if self.signals[..index].iter().any(|earlier| earlier.name == kind.name) {
                checks.push(Err(format!("two signals are named `{}`", kind.name).into()));
            }
        }
        checks
    }

    /// Of the server's size limit, what is kept for headers.
    fn header_room(&self) -> usize {
        #[cfg(feature = "shared")]
        if self.causal.is_some() {
            return wire::HEADER_ROOM + causal::HEADER_ROOM;
        }
        wire::HEADER_ROOM
    }

    fn largest_item(&self) -> usize {
        self.link.context.client().max_payload().saturating_sub(self.header_room() + wire::FRAME)
    }

    fn check_size(&self, what: fmt::Arguments<'_>, size: usize) -> Result<(), String> {
        let (largest, names) = (self.largest_item(), &self.names);
        if size <= largest {
            return Ok(());
        }
        Err(format!(
            "{what} is over the server's size limit: it has {size} bytes, and `max_payload` leaves \
             {largest} in {names}"
        ))
    }

    /// Makes the stream if it is missing, and checks that the other ends agree on its shape.
    async fn open(&self) -> Result<(), BrokerError> {
        let Self { link, names, writers, readers, capacity, .. } = self;
        let ours = format!(
            "format {}, {writers} writers, {readers} readers, capacity {capacity}",
            wire::VERSION
        );
        // As a part of the shape, so that an end which would pass over the causes is refused.
        #[cfg(feature = "shared")]
        let ours = if self.causal.is_some() { ours + ", causal" } else { ours };
        let config = json!({ "metadata": { "teejoin_pipe": ours, STREAM_ID_KEY: unique_token() } });
        let config = link.open_stream(&names.stream, &names.all(), self.replicas, config).await?;
        match config["metadata"]["teejoin_pipe"].as_str().unwrap_or("some other purpose") {
            theirs if theirs == ours => Ok(()),
            theirs => Err(BrokerError::lasting(format!(
                "{names} was made for {theirs}, and this end has {ours}. Describe it alike in \
                 every process, or delete it"
            ))),
        }
    }
}

/// For each of a pipe's `readers`, how many messages the stream has on its `subject`.
async fn count(
    link: &Link,
    names: &Names,
    readers: usize,
    subject: impl Fn(&str) -> String,
) -> Result<Vec<usize>, BrokerError> {
    let counts = link.counts(&format!("look at {names}"), &names.stream, &subject("*")).await?;
    let count = |reader: usize| counts[subject(&reader.to_string())].as_u64();
    Ok((0..readers).map(|reader| count(reader).unwrap_or(0) as usize).collect())
}

impl<T> Clone for RemotePipe<T> {
    fn clone(&self) -> Self {
        Self { shape: self.shape.clone(), codec: self.codec.clone(), key: self.key.clone() }
    }
}

impl<T> fmt::Debug for RemotePipe<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Shape { names, writers, readers, .. } = &self.shape;
        let mut shown = f.debug_struct("RemotePipe");
        shown.field("name", &names.pipe).field("writers", writers).field("readers", readers);
        shown.finish_non_exhaustive()
    }
}
