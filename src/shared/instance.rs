//! One copy of a variable, behind all its handles.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;

use super::Data;
use super::cell::Cell;
use super::options::StoreOptions;
use super::snapshot::Version;
use crate::engine::error::BoxError;
use crate::engine::stage::Binding;
use crate::messaging::Error;

pub(super) type Key<'a> = &'a (dyn Any + Send + Sync);

pub(super) struct Instance<D: Data> {
    pub name: String,
    pub cell: Arc<Cell<Version<D>>>,
    /// With one, the cell follows a store and only that changes it.
    pub remote: Option<Box<dyn Remote<D>>>,
}

/// A protocol over a store, with its need of serde erased.
#[async_trait]
pub(super) trait Remote<D: Data>: Send + Sync {
    /// Waits until the cell is as fresh as the protocol promises, for one key or for all.
    async fn refresh(&self, key: Option<Key<'_>>) -> Result<(), Error>;
    /// `None` if the variable has changed since `if_at`.
    async fn update(
        &self,
        op: D::Op,
        if_at: Option<&Version<D>>,
    ) -> Result<Option<D::Reply>, Error>;
    async fn write(&self, op: D::Op) -> Result<(), Error>;
    fn post(&self, op: D::Op) -> Result<(), Error>;
    async fn flush(&self) -> Result<(), Error>;
    fn is_congested(&self) -> bool;
    fn is_broken(&self) -> bool;
    fn options(&self) -> &StoreOptions;
}

impl<D: Data> Instance<D> {
    pub fn local(name: &str, state: D) -> Arc<Self> {
        let cell = Arc::new(Cell::new(Version { state, number: 0, by_group: Box::default() }));
        Arc::new(Self { name: name.to_owned(), cell, remote: None })
    }

    /// For a variable with no store.
    pub fn apply_here(&self, op: D::Op, if_at: Option<&Version<D>>) -> Option<D::Reply> {
        self.cell.change(|old| {
            if if_at.is_some_and(|expected| expected.number != old.number) {
                return (None, None);
            }
            let mut next = old.clone();
            next.number += 1;
            let reply = next.state.apply(op);
            (Some(next), Some(reply))
        })
    }
}

impl<D: Data> Binding for Instance<D> {
    fn is_congested(&self) -> bool {
        self.remote.as_ref().is_some_and(|remote| remote.is_congested())
    }

    fn flush(&self) -> BoxFuture<'_, Result<(), BoxError>> {
        Box::pin(async {
            let Some(remote) = &self.remote else { return Ok(()) };
            Ok(remote.flush().await?)
        })
    }
}
