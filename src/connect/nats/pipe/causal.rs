//! Causality across a remote pipe: a message names what its writer had seen of the shared variables,
//! and its reader catches up with that before it passes the message on.

use async_nats::Message;
use futures::TryFutureExt;

use super::super::link::{BrokerError, Link};
use super::RemotePipe;
use super::wire::{self, CAUSES};
use crate::messaging::{Error, ErrorKind, Store};

/// The most that a session exports.
pub(super) const HEADER_ROOM: usize = 9000;

impl<T> RemotePipe<T> {
    /// Keeps [shared variables](crate::shared) of `store` in causal order across the pipe: when an
    /// item or a signal arrives, the reader's process sees all that the writer's had written or
    /// read before it. Every end must call this. Needs the feature `shared`.
    ///
    /// A message leaves only once the writes before it are stored.
    pub fn causal(mut self, store: &Store) -> Self {
        self.shape.causal = Some(store.clone());
        self
    }
}

/// What a reader must have seen before it passes on the items so far.
pub(super) async fn causes(store: &Store, link: &Link) -> Result<String, BrokerError> {
    let export = || store.session().export().map_err(sort);
    link.retrying("store the writes before a message", export).await
}

pub(super) async fn catch_up(
    store: &Store,
    link: &Link,
    message: &Message,
) -> Result<(), BrokerError> {
    let Some(causes) = wire::header(message, CAUSES) else { return Ok(()) };
    let import = || store.session().import(causes).map_err(sort);
    link.retrying("catch up with the writes before a message", import).await
}

fn sort(error: Error) -> BrokerError {
    match error.kind() {
        ErrorKind::Unavailable => BrokerError::passing(error),
        _ => BrokerError::lasting(error),
    }
}
