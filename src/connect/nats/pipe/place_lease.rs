//! A stage's hold on its place in a pipe. The lease is the run's, so an edit can hand it on.

use std::sync::{Arc, Weak};

use async_nats::connection::State;

use super::super::lease::{Fence, Lease, LeaseSpec};
use super::super::link::BrokerError;
use super::Shape;
use crate::extend::RunResource;
use crate::extend::StageRef;
use crate::prelude::*;
use crate::sync::Mutex;

#[derive(Default)]
struct Leases(Mutex<Vec<Weak<Lease>>>);

impl RunResource for Leases {}

pub(super) struct PlaceLease {
    /// `reader` or `writer`.
    end: &'static str,
    place: usize,
    lease: Option<Arc<Lease>>,
}

impl PlaceLease {
    pub fn new(end: &'static str, place: usize) -> Self {
        Self { end, place, lease: None }
    }

    fn describe(&self, shape: &Shape) -> String {
        format!("{} {} of {}", self.end, self.place, shape.names)
    }

    /// Has validation refuse two stages in one place.
    pub fn declare(&self, shape: &Shape, stage: &StageRef) {
        let server = shape.link.context.client().server_info().server_id;
        stage.claim(self.describe(shape), server);
    }

    /// For `on_open`. While the broker is down that would hold up the whole start or edit, so the
    /// stage then waits for it in `on_start`.
    pub async fn open(&mut self, shape: &Shape, cx: &StageContext) -> StageResult {
        match shape.link.context.client().connection_state() {
            State::Connected => self.take(shape, cx).await,
            _ => Ok(()),
        }
    }

    /// Opens the pipe and takes the place, unless it has done so.
    pub async fn take(&mut self, shape: &Shape, cx: &StageContext) -> StageResult {
        if self.lease.is_some() {
            return Ok(());
        }
        shape.open().await.map_err(BrokerError::fatal)?;
        let spec = LeaseSpec {
            link: shape.link.clone(),
            stream: shape.names.places(),
            key: format!("{}.{}", self.end, self.place),
            replicas: shape.replicas,
            what: self.describe(shape),
        };
        let leases = cx.resource::<Leases>();
        let own: Vec<_> = leases.0.lock().iter().filter_map(Weak::upgrade).collect();
        let lease = self.lease.insert(spec.claim(&own).await.map_err(StageError::fatal)?);
        let mut leases = leases.0.lock();
        leases.retain(|lease| lease.strong_count() > 0);
        leases.push(Arc::downgrade(lease));
        Ok(())
    }

    pub fn fence(&self) -> StageResult<Arc<Fence>> {
        let lease = self.lease.as_ref().ok_or_else(|| StageError::fatal("it has no place"))?;
        Ok(Arc::clone(&lease.fence))
    }

    /// Fails if another run has taken the place.
    pub async fn confirm(&self) -> StageResult {
        self.fence()?.confirm().await.map_err(StageError::fatal)
    }

    /// Frees the place, unless a successor has it.
    pub async fn leave(&mut self) {
        if let Some(lease) = self.lease.take().and_then(Arc::into_inner) {
            lease.release().await;
        }
    }
}
