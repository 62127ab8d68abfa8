//! What each call waits for under each protocol, and which group it goes to.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::try_join_all;

use super::group::Group;
use super::wire;
use crate::messaging::session::Member;
use crate::messaging::{Error, ErrorKind, Result};
use crate::shared::instance::{Key, Remote};
use crate::shared::options::StoreOptions;
use crate::shared::snapshot::Version;
use crate::shared::{Protocol, Storable};

pub(super) struct Stored<D: Storable> {
    pub options: StoreOptions,
    pub groups: Vec<Arc<Group<D>>>,
}

impl<D: Storable> Stored<D> {
    fn named<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| {
            error.at(format_args!("the variable `{}`", self.options.description.name))
        })
    }

    fn group_of(&self, hash: u64) -> &Group<D> {
        &self.groups[(hash % self.groups.len() as u64) as usize]
    }

    fn prepare(&self, op: D::Op) -> Result<(&Group<D>, Vec<u8>)> {
        let hash = match D::__keys().filter(|_| self.groups.len() > 1) {
            Some(keys) => (keys.of_op)(&op),
            None => Some(0),
        };
        let no_key = || Error::invalid("it is partitioned, so an operation must be for one key");
        Ok((self.group_of(hash.ok_or_else(no_key)?), wire::encode(&op)?))
    }

    async fn refresh_group(&self, group: &Group<D>) -> Result<()> {
        group.settle_posts().await?;
        if self.options.description.protocol == Protocol::Causal {
            let seen = group.identity().map_or(0, |log| group.common.store.session().position(log));
            return group.reach(seen).await;
        }
        group.common.in_time(ErrorKind::Unavailable, group.common.catch_up()).await
    }

    async fn apply(&self, op: D::Op, if_at: Option<&Version<D>>) -> Result<Option<D::Reply>> {
        let (group, op) = self.prepare(op)?;
        group.common.store.session().settle_posts().await?;
        group.update(op, if_at.map(|version| version.of_group(group.common.index))).await
    }

    async fn buffer(&self, op: D::Op) -> Result<()> {
        let (group, op) = self.prepare(op)?;
        if group.is_congested() {
            group.flush(ErrorKind::Unavailable).await?;
        }
        // A loop of writes must let the writer's task run.
        tokio::task::coop::consume_budget().await;
        group.post(op)
    }
}

#[async_trait]
impl<D: Storable> Remote<D> for Stored<D> {
    async fn refresh(&self, key: Option<Key<'_>>) -> Result<()> {
        let hash = match self.groups.len() {
            1 => Some(0),
            _ => key.zip(D::__keys()).and_then(|(key, keys)| (keys.of_key)(key)),
        };
        // A causal read may never wait, and a loop of them must let the follower run.
        tokio::task::coop::consume_budget().await;
        self.named(match hash {
            Some(hash) => self.refresh_group(self.group_of(hash)).await,
            None => try_join_all(self.groups.iter().map(|g| self.refresh_group(g))).await.map(drop),
        })
    }

    async fn update(&self, op: D::Op, if_at: Option<&Version<D>>) -> Result<Option<D::Reply>> {
        self.named(self.apply(op, if_at).await)
    }

    async fn write(&self, op: D::Op) -> Result<()> {
        self.named(match self.options.description.protocol {
            Protocol::Buffered => self.buffer(op).await,
            Protocol::Atomic | Protocol::Causal => self.apply(op, None).await.map(drop),
        })
    }

    fn post(&self, op: D::Op) -> Result<()> {
        self.named(self.prepare(op).and_then(|(group, op)| group.post(op)))
    }

    async fn flush(&self) -> Result<()> {
        let flushes = self.groups.iter().map(|group| group.flush(ErrorKind::OutcomeUnknown));
        self.named(try_join_all(flushes).await.map(drop))
    }

    fn is_congested(&self) -> bool {
        self.groups.iter().any(|group| group.is_congested())
    }

    fn is_broken(&self) -> bool {
        self.groups.iter().any(|group| group.is_broken())
    }

    fn options(&self) -> &StoreOptions {
        &self.options
    }
}
