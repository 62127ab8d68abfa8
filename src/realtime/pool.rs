//! The threads that process batches, and the gate at which they spend their budget.

use std::cell::Cell;
use std::fmt;
use std::sync::{Arc, Condvar, PoisonError, Weak};
use std::time::{Duration, Instant};

use super::budget::Budget;
use super::{Schedule, Server};
use crate::extend::{ThreadSetup, cores, is_simulated, spawn_blocking};
use crate::sync::{AtomicBool, Mutex, Ordering};

const MOST_THREADS: usize = 1024;

/// Dedicated threads, with a schedule and a budget.
///
/// Clones are the same pool: stages that are given one share its threads and its budget, and their
/// batches are served in the order of release. A method that changes it makes a new pool. The
/// threads start when the first such stage is validated, and end with the last.
///
/// In a simulation it has no threads, schedule or budget, and its calls are blocking work.
#[derive(Clone)]
#[must_use]
pub struct Pool {
    threads: usize,
    schedule: Option<Schedule>,
    server: Option<Server>,
    running: Arc<Mutex<Weak<RunningPool>>>,
}

impl Pool {
    /// So many ordinary threads, with no budget.
    pub fn new(threads: usize) -> Self {
        Self { threads, schedule: None, server: None, running: Arc::default() }
    }

    /// Gives the threads a priority, at most 98, and cores. They are dealt one core each, in turn.
    ///
    /// A stage on this pool receives its items and keeps its timer on a further thread, one
    /// priority higher, on the same cores.
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule: Some(schedule), running: Arc::default(), ..self }
    }

    /// Limits the CPU time of the threads together.
    pub fn server(self, server: Server) -> Self {
        Self { server: Some(server), running: Arc::default(), ..self }
    }

    /// Is above the workers, so that they never delay an arrival or a timeout.
    pub(super) fn receivers_schedule(&self) -> Option<Schedule> {
        let mut schedule = self.schedule.clone()?;
        schedule.priority = schedule.priority.map(|priority| priority.min(98) + 1);
        Some(schedule)
    }

    /// Whether a call could hand work to a thread that has not dropped to the background.
    pub(super) fn has_background_threads(&self) -> bool {
        self.threads > 1 && self.server.is_some_and(|server| server.has_background)
    }

    fn check(&self) -> Result<(), String> {
        let priority = self.schedule.as_ref().and_then(|schedule| schedule.priority);
        if !(1..=MOST_THREADS).contains(&self.threads) {
            return Err(format!("a pool has from 1 to {MOST_THREADS} `threads`"));
        }
        if priority.is_some_and(|priority| !(1..=98).contains(&priority)) {
            return Err(
                "a pool's `priority` is from 1 to 98, since its receiver is one above".into()
            );
        }
        let Some(server) = self.server else { return Ok(()) };
        server.check()?;
        if server.has_background && priority.is_none() {
            return Err("`or_in_background` limits nothing unless the pool has a `priority`".into());
        }
        cpu_time().map(drop).ok_or("a server needs a thread's CPU clock, which needs Unix".into())
    }

    /// `None` if the schedule is refused, which validation finds with the receiver's.
    pub(super) fn start(&self) -> Result<Option<Arc<RunningPool>>, String> {
        self.check()?;
        if is_simulated() {
            let (threads, size) = (None, self.threads);
            return Ok(Some(Arc::new(RunningPool {
                threads,
                size,
                fallback: None,
                account: None,
            })));
        }
        let mut running = self.running.lock();
        if let Some(workers) = running.upgrade() {
            return Ok(Some(workers));
        }
        let mut schedule = self.schedule.clone().unwrap_or_default();
        let Ok(missing) = self.receivers_schedule().map_or(Ok(None), |above| above.probe()) else {
            return Ok(None);
        };
        // Workers that kept their priority would starve a receiver that has none.
        schedule.priority = schedule.priority.filter(|_| missing.is_none());
        #[allow(clippy::disallowed_methods, reason = "a simulation does not get this far")]
        let builder = rayon::ThreadPoolBuilder::new().num_threads(self.threads);
        let threads = builder.thread_name(|index| format!("teejoin pool {index}")).build();
        let threads = threads.map_err(|error| format!("its threads could not start: {error}"))?;
        let applied = threads.broadcast(|thread| {
            let mut own = schedule.clone();
            own.cores = own
                .cores
                .map(|all| all.iter().copied().cycle().skip(thread.index()).take(1).collect());
            let applied = own.apply();
            uncharged_cpu_time();
            applied
        });
        let fallback = applied
            .into_iter()
            .collect::<Result<Vec<_>, _>>()?
            .into_iter()
            .flatten()
            .chain(missing)
            .next();
        let account = self.server.map(|server| Account {
            origin: real_time(),
            budget: Mutex::new(Budget::new(server)),
            cancelled: Condvar::new(),
            // With no priority to give up, the background would be no limit at all.
            background: (server.has_background && fallback.is_none()).then_some(schedule),
        });
        let (threads, size, account) = (Some(threads), self.threads, account.map(Arc::new));
        let workers = Arc::new(RunningPool { threads, size, fallback, account });
        *running = Arc::downgrade(&workers);
        Ok(Some(workers))
    }
}

/// One ordinary thread for each core.
impl Default for Pool {
    fn default() -> Self {
        Self::new(cores())
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { threads, schedule, server, .. } = self;
        f.debug_tuple("Pool").field(threads).field(schedule).field(server).finish()
    }
}

/// A pool that runs.
pub(super) struct RunningPool {
    /// A simulation has none.
    threads: Option<rayon::ThreadPool>,
    pub size: usize,
    pub fallback: Option<String>,
    pub account: Option<Arc<Account>>,
}

impl RunningPool {
    pub fn spawn(&self, work: impl FnOnce() + Send + 'static) {
        match &self.threads {
            Some(threads) => threads.spawn_fifo(work),
            None => drop(spawn_blocking(work)),
        }
    }
}

pub(super) struct Account {
    origin: Instant,
    budget: Mutex<Budget>,
    cancelled: Condvar,
    /// The schedule to give up, in place of waiting for a refill.
    background: Option<Schedule>,
}

impl Account {
    /// Runs `call` on this thread of the pool as the budget allows, unless it is cancelled first.
    pub fn spend<R>(
        &self,
        ready: Instant,
        cancelled: &AtomicBool,
        call: impl FnOnce() -> R,
    ) -> Option<R> {
        let mut budget = self.budget.lock();
        while let Some(refill) = budget.refill_after(real_time() - self.origin) {
            if cancelled.load(Ordering::Relaxed) {
                return None;
            }
            if let Some(schedule) = &self.background {
                drop(budget);
                let result = schedule.in_background(call);
                uncharged_cpu_time();
                return Some(result);
            }
            let wait = refill.saturating_sub(real_time() - self.origin);
            budget =
                self.cancelled.wait_timeout(budget, wait).unwrap_or_else(PoisonError::into_inner).0;
        }
        drop(budget);
        let begun = real_time();
        let result = call();
        self.charge(ready, begun);
        Some(result)
    }

    /// Charges all that this thread has used since it was last charged.
    pub fn charge(&self, ready: Instant, begun: Instant) {
        let [ready, begun] = [ready, begun].map(|time| time.saturating_duration_since(self.origin));
        let cost = uncharged_cpu_time();
        self.budget.lock().charge(ready, begun, cost);
    }

    /// Has the threads that wait for a refill see that their work has been cancelled.
    pub fn wake_waiters(&self) {
        drop(self.budget.lock());
        self.cancelled.notify_all();
    }
}

#[allow(clippy::disallowed_methods, reason = "only a budget reads it, and a simulation has none")]
pub(super) fn real_time() -> Instant {
    Instant::now()
}

/// This thread's, since the last call.
fn uncharged_cpu_time() -> Duration {
    thread_local!(static CHARGED: Cell<Duration> = const { Cell::new(Duration::ZERO) });
    let now = cpu_time().unwrap_or_default();
    now.saturating_sub(CHARGED.replace(now))
}

#[cfg(unix)]
fn cpu_time() -> Option<Duration> {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().ok()
}

#[cfg(not(unix))]
fn cpu_time() -> Option<Duration> {
    None
}
