//! The saved states of one pipeline.
//!
//! A state is cut into parts that fit a message. An *index* names the parts of every state, and
//! replacing it by compare-and-swap is what commits a save. A server that has lost the lead may
//! answer with an old index, so one that is read counts only once it has been written back.
//!
//! That is also the fence. A run proves its lease between reading the index and replacing it, and a
//! run that takes over begins by replacing it. So a save is either seen by the next owner, or fails.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;

use super::super::lease::{Fence, Lease, LeaseSpec};
use super::namespace::{JetStream, escape};
use super::parts::PartStream;
use crate::extend::{StateChanges, States};
use crate::messaging::Result;
use crate::messaging::backend::{StateLease, checkpoint_name};

/// For each key, the last word of its parts' subject, and their places in the stream.
type Index = BTreeMap<String, (String, Vec<u64>)>;

/// The stream of a pipeline's states, with the lease on its name.
pub(super) struct StreamStates {
    stream: PartStream,
    lease: Arc<Lease>,
}

impl StreamStates {
    pub async fn claim(store: &JetStream, pipeline: &str) -> Result<Self> {
        let (key, link, replicas) = (format!("p{}", escape(pipeline)), &store.link, store.replicas);
        let (names, stream) = (store.names("states", &key), store.names("leases", "states"));
        let what = checkpoint_name(pipeline);
        let lease =
            LeaseSpec { link: link.clone(), stream, key, replicas, what }.claim(&[]).await?;
        Ok(Self { stream: PartStream::new(link, replicas, names), lease })
    }
}

#[async_trait]
impl StateLease for StreamStates {
    async fn load(&self) -> Result<States> {
        let (index, version) = self.stream.update(&[], &self.lease.fence).await?;
        self.stream.sweep(&index, version).await?;
        let mut states = States::new();
        for (key, (_, parts)) in index {
            let lost = || self.stream.damaged(format!("a part of the state `{key}` is missing"));
            let state = self.stream.read_parts(&parts).await?.ok_or_else(lost)?;
            states.insert(key, state);
        }
        Ok(states)
    }

    async fn keys(&self) -> Result<Vec<String>> {
        Ok(self.stream.update(&[], &self.lease.fence).await?.0.into_keys().collect())
    }

    async fn save(&self, changes: Arc<StateChanges>) -> Result<()> {
        if changes.is_empty() {
            return self.lease.fence.confirm().await;
        }
        self.stream.update(&changes, &self.lease.fence).await.map(drop)
    }

    fn release(&self) -> BoxFuture<'static, ()> {
        Box::pin(self.lease.release())
    }
}

impl PartStream {
    /// Gives the new index and its place in the stream.
    async fn update(
        &self,
        changes: &[(String, Option<Vec<u8>>)],
        fence: &Fence,
    ) -> Result<(Index, u64)> {
        self.open().await?;
        let mut backoff = self.link.backoff();
        loop {
            let (mut index, version) = self.read_index::<Index>().await?.unwrap_or_default();
            fence.confirm().await?;
            let mut outdated = vec![self.index()];
            for (key, state) in changes {
                let old = match state {
                    Some(state) => index.insert(key.clone(), self.write_parts(state).await?),
                    None => index.remove(key),
                };
                outdated.extend(old.map(|(word, _)| self.parts(&word)));
            }
            if let Some(version) = self.swap_index(&index, version, &mut backoff).await? {
                self.purge(outdated, version).await?;
                return Ok((index, version));
            }
        }
    }

    /// Deletes the parts that a save left behind when it was cut short.
    async fn sweep(&self, index: &Index, version: u64) -> Result<()> {
        let what = format!("list `{}`", self.stream);
        let counts = self.link.counts(&what, &self.stream, &self.parts("*")).await?;
        let used: BTreeSet<_> = index.values().map(|(word, _)| self.parts(word)).collect();
        let stored = counts.as_object().into_iter().flat_map(|all| all.keys());
        let unused = stored.filter(|subject| !used.contains(*subject));
        Ok(self.purge(unused.cloned().collect(), version).await?)
    }
}
