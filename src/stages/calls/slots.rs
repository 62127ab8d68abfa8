//! The limit on calls that are ordered by key.
//!
//! Each key's first item waits here for a slot, in the order of arrival. The items behind it wait
//! in the stage, so a key has one place in the line however many items it has.

use std::sync::Arc;

use futures::FutureExt;
use tokio::sync::Semaphore;

use crate::sync::{AtomicUsize, Ordering};

pub(crate) struct Slots {
    free: Semaphore,
    /// How many keys wait for something other than a slot or a call.
    resting: AtomicUsize,
}

impl Slots {
    pub fn new(limit: usize) -> Arc<Self> {
        let free = Semaphore::new(limit.min(Semaphore::MAX_PERMITS));
        Arc::new(Self { free, resting: AtomicUsize::new(0) })
    }

    /// Waits for a slot, and only then begins the call.
    pub async fn call<C: Future>(&self, begin: impl FnOnce() -> C) -> C::Output {
        let _slot = self.free.acquire().await;
        begin().await
    }

    /// Waits without a slot. It counts from now on, and only the end of the stage may cancel it.
    pub fn rest<W: Future<Output = ()>>(
        self: &Arc<Self>,
        wait: W,
    ) -> impl Future<Output = ()> + use<W> {
        self.resting.fetch_add(1, Ordering::Relaxed);
        let slots = Arc::clone(self);
        wait.map(move |()| _ = slots.resting.fetch_sub(1, Ordering::Relaxed))
    }

    pub(super) fn resting(&self) -> usize {
        self.resting.load(Ordering::Relaxed)
    }
}
