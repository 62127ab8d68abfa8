//! One run's hold on a pipeline's saved states.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::engine::Engine;
use super::engine::Mode::{Write, WriteOrRetry};
use super::tables::Tables;
use crate::extend::{StateChanges, States};
use crate::messaging::backend::{HANDOVER, StateLease, checkpoint_name};
use crate::messaging::error::{Error, Result};
use crate::sync::{AtomicBool, Ordering};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

struct LocalLease {
    engine: Engine,
    pipeline: Arc<str>,
    is_released: AtomicBool,
}

pub(super) async fn claim(engine: &Engine, pipeline: &str) -> Result<Arc<dyn StateLease>> {
    let began = tokio::time::Instant::now();
    loop {
        let (its_engine, name) = (engine.clone(), Arc::<str>::from(pipeline));
        let asked = Arc::clone(&name);
        // Made on the store's side, so that it frees the name if this call has been cancelled.
        let lease = |is_ours: bool| {
            is_ours.then(|| LocalLease {
                engine: its_engine,
                pipeline: name,
                is_released: false.into(),
            })
        };
        match engine.submit(Write, move |tables| tables.claim(&asked), lease).await? {
            Some(lease) => return Ok(Arc::new(lease)),
            None if began.elapsed() < HANDOVER => tokio::time::sleep(POLL_INTERVAL).await,
            None => return Err(Error::in_use(&checkpoint_name(pipeline))),
        }
    }
}

#[async_trait]
impl StateLease for LocalLease {
    async fn load(&self) -> Result<States> {
        let pipeline = Arc::clone(&self.pipeline);
        self.engine.look(move |tables| tables.states(&pipeline)).await
    }

    async fn keys(&self) -> Result<Vec<String>> {
        let pipeline = Arc::clone(&self.pipeline);
        self.engine.look(move |tables| tables.state_keys(&pipeline)).await
    }

    async fn save(&self, changes: Arc<StateChanges>) -> Result<()> {
        let (pipeline, only_looks) = (Arc::clone(&self.pipeline), changes.is_empty());
        let save = move |tables: &mut dyn Tables| {
            if !tables.has_claim(&pipeline)? {
                return Err(Error::taken_over(&checkpoint_name(&pipeline)));
            }
            changes.iter().try_for_each(|(key, to)| tables.set_state(&pipeline, key, to.as_deref()))
        };
        if only_looks { self.engine.look(save).await } else { self.engine.ask(save).await }
    }

    fn release(&self) -> BoxFuture<'static, ()> {
        // A second time, it could free the name of another run on this handle of the store.
        if self.is_released.swap(true, Ordering::Relaxed) {
            return async {}.boxed();
        }
        let pipeline = Arc::clone(&self.pipeline);
        let free = move |tables: &mut dyn Tables| tables.drop_claim(&pipeline);
        self.engine.submit(WriteOrRetry, free, drop).map(drop).boxed()
    }
}

impl Drop for LocalLease {
    fn drop(&mut self) {
        drop(self.release());
    }
}
