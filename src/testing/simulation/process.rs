//! Crashes.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use super::scheduler::{ProcessId, Scheduler};
use super::temperament::any_scale;

/// Runs `work` as a process that may crash at a point which the seed decides. Gives `None` if it did.
///
/// A crash stops `work` and the tasks of its runs between two steps, or within a write. No handler or
/// hook runs afterwards, and no destructor reaches the disk or a store. Tasks from `tokio::spawn` go on.
///
/// Each call allows a longer life than the last, so a loop that tries again comes to an end.
///
/// ```
/// use teejoin::prelude::*;
/// use teejoin::testing::simulation::{crash_during, simulate};
///
/// async fn job() -> u64 {
///     let p = Pipeline::new();
///     let count = p.iter(0..10).count();
///     p.run().await.unwrap();
///     count.get().unwrap()
/// }
///
/// simulate(0..20, async || {
///     let count = loop {
///         if let Some(count) = crash_during(job()).await {
///             break count;
///         }
///     };
///     assert_eq!(count, 10);
/// });
/// ```
///
/// # Panics
///
/// Outside a simulation.
pub async fn crash_during<T>(work: impl Future<Output = T>) -> Option<T> {
    let scheduler = Scheduler::current();
    let process = {
        let mut lives = scheduler.lives.borrow_mut();
        let power = (9 + lives.len() as u32).min(48);
        lives.push(1 + any_scale(&mut scheduler.rng(), power));
        lives.len() - 1
    };
    let mut work = pin!(Some(work));
    poll_fn(|cx| {
        let _within = Within::enter(&scheduler, process);
        if scheduler.spend_life()
            && let Some(work) = work.as_mut().as_pin_mut()
        {
            let polled = work.poll(cx);
            if let life @ 1.. = &mut scheduler.lives.borrow_mut()[process] {
                // What it leaves running is safe from now on.
                *life = if polled.is_ready() { u64::MAX } else { *life };
                return polled.map(Some);
            }
        }
        scheduler.end_tasks(|it| it == process);
        work.set(None);
        scheduler.end_tasks(|it| it == process);
        #[cfg(feature = "sqlite")]
        scheduler.stores.dismiss(process);
        #[cfg(unix)]
        scheduler.disk.get().inspect(|disk| disk.crash());
        Poll::Ready(None)
    })
    .await
}

/// Makes a process the running one for a while.
struct Within<'a>(&'a Scheduler, ProcessId);

impl<'a> Within<'a> {
    fn enter(scheduler: &'a Scheduler, process: ProcessId) -> Self {
        Self(scheduler, scheduler.process.replace(process))
    }
}

impl Drop for Within<'_> {
    fn drop(&mut self) {
        self.0.process.set(self.1);
    }
}
