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
/// The first call crashes within 1,024 steps, if the work takes that long. Each later one allows twice
/// as many, so a loop that tries again comes to an end. [`crash_within`] reaches the end of a long run.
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
    let power = (9 + scheduler.lives.borrow().len() as u32).min(48);
    let life = 1 + any_scale(&mut scheduler.rng(), power);
    live(life, work).await
}

/// As [`crash_during`], but the crash is as likely at any of the first so many `steps`. To learn how
/// long the work is, run it once and ask [`steps_taken`].
///
/// # Panics
///
/// If `steps` is 0, or outside a simulation.
pub async fn crash_within<T>(steps: u64, work: impl Future<Output = T>) -> Option<T> {
    let life = Scheduler::current().rng().u64(1..=steps);
    live(life, work).await
}

/// How many steps the test's runs have taken so far, without those that were allowed to crash. A step is
/// a turn of a task, or a write to the disk or a store.
///
/// # Panics
///
/// Outside a simulation.
#[track_caller]
pub fn steps_taken() -> u64 {
    u64::MAX - Scheduler::current().lives.borrow()[0]
}

/// Runs `work` as a new process, which crashes at step number `life`.
async fn live<T>(life: u64, work: impl Future<Output = T>) -> Option<T> {
    let scheduler = Scheduler::current();
    let process = scheduler.lives.borrow().len();
    scheduler.lives.borrow_mut().push(life);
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
