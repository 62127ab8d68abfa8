//! The executor of a simulation. It lives in a tokio runtime with one thread and a paused clock, which
//! serves the timers and a test's own tasks.
//!
//! A step is one poll of one task. A task that is woken becomes due some steps later, so the order of
//! wake-ups decides nothing.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::future::poll_fn;
use std::ops::Range;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use futures::FutureExt;
use futures::future::BoxFuture;
use futures::task::AtomicWaker;
use tokio::task::coop::has_budget_remaining;
use tokio::time::Instant;

#[cfg(feature = "sqlite")]
use super::stores::transactions::Stores;
use super::temperament::{Temperament, any_scale};
use crate::engine::seam::{self, Choice, Executor, Point, Report, TaskKind};
use crate::sync::{AtomicU64, Mutex, Ordering};

const MOST_STEPS: u64 = 1_000_000;
const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);
/// The wall clock starts within the day that begins 2030, in UTC.
const FIRST_DAY: Range<u64> = 1_893_456_000_000..1_893_542_400_000;
/// The test's own future, which is not among the tasks since it may borrow.
const TEST: TaskId = 0;

type TaskId = u64;
/// Tasks belong to the process that started them. The test's own is 0, and never crashes.
pub(super) type ProcessId = usize;

thread_local! {
    static CURRENT: RefCell<Option<Rc<Scheduler>>> = const { RefCell::new(None) };
}

/// A simulated test has not ended: nothing can wake it within a virtual year, or it has taken a
/// million steps. `TEEJOIN_STEPS` sets another limit. The message lists the unfinished stages.
#[derive(Clone, Debug)]
pub struct Hang(String);

impl fmt::Display for Hang {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Hang {}

pub(super) fn number_in(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok().filter(|text| !text.is_empty())?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} must be a number, not {text:?}")))
}

pub(super) struct Scheduler {
    rng: RefCell<Rng>,
    temperament: Temperament,
    hash_key: u64,
    tasks: RefCell<Tasks>,
    signals: Arc<Signals>,
    /// A task other than the test is being polled.
    is_in_a_task: Cell<bool>,
    /// That of the code which is running.
    pub process: Cell<ProcessId>,
    /// For each process, how much more it may do. At 0 it has crashed.
    pub lives: RefCell<Vec<u64>>,
    pub store_failure_rate: Cell<f64>,
    pub store_capacity: Cell<Option<u64>>,
    #[cfg(feature = "sqlite")]
    pub stores: Stores,
    #[cfg(unix)]
    pub disk: std::cell::OnceCell<super::disk::Device>,
    runs: RefCell<Vec<Report>>,
    began: (Instant, SystemTime),
    is_traced: bool,
}

#[derive(Default)]
struct Tasks {
    all: BTreeMap<TaskId, Task>,
    /// Each with the step at which it is due, and a number to break ties.
    ready: BTreeSet<(u64, u32, TaskId)>,
    last_id: TaskId,
    step: u64,
}

struct Task {
    /// `None` while it is polled.
    future: Option<BoxFuture<'static, ()>>,
    waker: Waker,
    process: ProcessId,
    sloth: u64,
    is_ready: bool,
}

/// What wakers and tokio's hook reach.
#[derive(Default)]
struct Signals {
    woken: Mutex<BTreeSet<TaskId>>,
    scheduler: AtomicWaker,
    /// Also counts the jumps of the clock, which a test's own tasks can cause for ever.
    steps: AtomicU64,
}

struct TaskWaker(TaskId, Arc<Signals>);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        self.1.woken.lock().insert(self.0);
        self.1.scheduler.wake();
    }
}

/// Ends a simulation, also when its test panics.
struct Session(Rc<Scheduler>);

impl Drop for Session {
    fn drop(&mut self) {
        self.0.end_tasks(|_| true);
        CURRENT.take();
    }
}

impl Scheduler {
    pub fn run<T>(seed: u64, is_traced: bool, test: impl Future<Output = T>) -> Result<T, Hang> {
        let limit = number_in("TEEJOIN_STEPS").unwrap_or(MOST_STEPS);
        let signals = Arc::<Signals>::default();
        let of_hook = Arc::clone(&signals);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .on_thread_park(move || {
                if of_hook.steps.fetch_add(1, Ordering::Relaxed) >= limit {
                    of_hook.scheduler.wake();
                }
            })
            .build()
            .expect("a runtime without I/O needs nothing of the system");
        let handle = runtime.handle().clone();
        let _in_runtime = handle.enter();
        let scheduler = Rc::new(Self::new(seed, is_traced, signals));
        let _installed = seam::install(Rc::clone(&scheduler) as _);
        CURRENT.set(Some(Rc::clone(&scheduler)));
        let _session = Session(Rc::clone(&scheduler));
        // Its tasks go first, since what they drop may still need the simulation.
        let runtime = runtime;
        runtime.block_on(async {
            let (mut test, mut year) = (pin!(test), pin!(tokio::time::sleep(YEAR)));
            scheduler.add(None);
            poll_fn(|cx| {
                if let Poll::Ready(result) = scheduler.take_steps(test.as_mut(), cx) {
                    Poll::Ready(Ok(result))
                } else if scheduler.signals.steps.load(Ordering::Relaxed) > limit {
                    Poll::Ready(Err(scheduler.hang(&format!("has not ended in {limit} steps"))))
                } else {
                    year.poll_unpin(cx).map(|()| Err(scheduler.hang("hangs: nothing will wake it")))
                }
            })
            .await
        })
    }

    fn new(seed: u64, is_traced: bool, signals: Arc<Signals>) -> Self {
        let mut rng = Rng::with_seed(seed).fork();
        let today = SystemTime::UNIX_EPOCH + Duration::from_millis(rng.u64(FIRST_DAY));
        Self {
            temperament: Temperament::draw(&mut rng),
            hash_key: seed,
            rng: RefCell::new(rng),
            tasks: RefCell::default(),
            signals,
            is_in_a_task: Cell::new(false),
            process: Cell::new(0),
            lives: RefCell::new(vec![u64::MAX]),
            store_failure_rate: Cell::default(),
            store_capacity: Cell::default(),
            #[cfg(feature = "sqlite")]
            stores: Stores::default(),
            #[cfg(unix)]
            disk: Default::default(),
            runs: RefCell::default(),
            began: (Instant::now(), today),
            is_traced,
        }
    }

    pub fn try_current() -> Option<Rc<Self>> {
        CURRENT.with_borrow(Clone::clone)
    }

    #[track_caller]
    pub fn current() -> Rc<Self> {
        Self::try_current().expect("this works only within `simulate`")
    }

    pub fn rng(&self) -> RefMut<'_, Rng> {
        self.rng.borrow_mut()
    }

    pub fn live_tasks(&self) -> usize {
        self.tasks.borrow().all.keys().filter(|&&id| id != TEST).count()
    }

    pub fn trace(&self, event: fmt::Arguments<'_>) {
        if self.is_traced {
            eprintln!("{:>12.3} ms  {event}", self.began.0.elapsed().as_secs_f64() * 1e3);
        }
    }

    /// Counts a step or a write against the running process. Returns false if that has crashed, now
    /// or before.
    pub fn spend_life(&self) -> bool {
        let life = &mut self.lives.borrow_mut()[self.process.get()];
        if *life == 1 {
            self.trace(format_args!("the process crashes"));
            // The test's future holds the process, and must clear it away.
            self.tasks.borrow().all[&TEST].waker.wake_by_ref();
        }
        *life = life.saturating_sub(1);
        *life > 0
    }

    fn add(&self, future: Option<BoxFuture<'static, ()>>) {
        let tasks = &mut *self.tasks.borrow_mut();
        tasks.last_id += u64::from(future.is_some());
        let waker = Waker::from(Arc::new(TaskWaker(tasks.last_id, Arc::clone(&self.signals))));
        waker.wake_by_ref();
        let (process, sloth) = (self.process.get(), self.temperament.sloth(&mut self.rng()));
        tasks.all.insert(tasks.last_id, Task { future, waker, process, sloth, is_ready: false });
    }

    /// Drops the tasks of the `chosen` processes, and those that their destructors start.
    pub fn end_tasks(&self, chosen: impl Fn(ProcessId) -> bool) {
        loop {
            let mut tasks = self.tasks.borrow_mut();
            let mut ended =
                tasks.all.iter().filter(|(_, it)| it.future.is_some() && chosen(it.process));
            let Some((&id, _)) = ended.next() else { return };
            let task = tasks.all.remove(&id);
            drop(tasks);
            drop(task);
        }
    }

    /// Takes the ready task that is due first.
    fn next(&self, takes_the_test: bool) -> Option<(TaskId, Waker)> {
        let (tasks, rng) = (&mut *self.tasks.borrow_mut(), &mut *self.rng());
        for id in std::mem::take(&mut *self.signals.woken.lock()) {
            if let Some(task) = tasks.all.get_mut(&id).filter(|task| !task.is_ready) {
                task.is_ready = true;
                tasks.ready.insert((tasks.step + rng.u64(..=task.sloth), rng.u32(..), id));
            }
        }
        loop {
            let next = *tasks.ready.iter().find(|(.., id)| takes_the_test || *id != TEST)?;
            tasks.ready.remove(&next);
            let Some(task) = tasks.all.get_mut(&next.2) else { continue };
            task.is_ready = false;
            tasks.step += 1;
            self.signals.steps.fetch_add(1, Ordering::Relaxed);
            return Some((next.2, task.waker.clone()));
        }
    }

    fn poll_task(&self, id: TaskId, waker: &Waker) {
        let taken =
            self.tasks.borrow_mut().all.get_mut(&id).map(|it| (it.future.take(), it.process));
        let Some((Some(mut future), process)) = taken else { return };
        let caller = self.process.replace(process);
        self.is_in_a_task.set(true);
        if self.spend_life() && future.poll_unpin(&mut Context::from_waker(waker)).is_pending() {
            self.tasks.borrow_mut().all.entry(id).and_modify(|task| task.future = Some(future));
        } else {
            self.tasks.borrow_mut().all.remove(&id);
            drop(future);
        }
        self.is_in_a_task.set(false);
        self.process.set(caller);
    }

    fn take_steps<F: Future>(&self, mut test: Pin<&mut F>, cx: &Context<'_>) -> Poll<F::Output> {
        self.signals.scheduler.register(cx.waker());
        while let Some((id, waker)) = self.next(true) {
            if id != TEST {
                self.poll_task(id, &waker);
            } else if let Poll::Ready(result) = test.as_mut().poll(&mut Context::from_waker(&waker))
            {
                return Poll::Ready(result);
            }
            // Work takes time, or no timer would fire beside a stage that is always busy.
            tokio::time::advance(self.temperament.step_time(&mut self.rng())).now_or_never();
            if !has_budget_remaining() || self.temperament.yields(&mut self.rng()) {
                cx.waker().wake_by_ref();
                break;
            }
        }
        Poll::Pending
    }

    /// The test does not wait here, but other threads would go on.
    fn let_tasks_run(&self) {
        let steps = any_scale(&mut self.rng(), 7);
        for _ in (0..steps).take_while(|_| has_budget_remaining()) {
            let Some((id, waker)) = self.next(false) else { break };
            self.poll_task(id, &waker);
        }
    }

    fn hang(&self, how: &str) -> Hang {
        let stages = self.runs.borrow().iter().flat_map(|report| report()).collect::<Vec<_>>();
        let lines: String = stages.iter().map(|stage| format!("\n  {stage}")).collect();
        let rest = if stages.is_empty() { ", and no stage is running" } else { "" };
        Hang(format!("the test {how}{rest}{lines}"))
    }
}

impl Executor for Scheduler {
    fn spawn(&self, _: TaskKind, task: BoxFuture<'static, ()>) {
        self.add(Some(task));
    }

    fn choose(&self, choice: Choice) -> Option<usize> {
        self.temperament.choose(&mut self.rng(), choice)
    }

    fn reach(&self, point: Point<'_>) {
        match point {
            Point::Handler(stage, what) => self.trace(format_args!("{stage} {what}")),
            Point::Call(call) => {
                if !self.is_in_a_task.get() && !std::thread::panicking() {
                    self.let_tasks_run();
                }
                self.trace(format_args!("{call} arrives"));
            }
            Point::Event(event) => self.trace(event),
            Point::Panic(message) => self.trace(format_args!("{message}")),
            Point::HandOver => {}
        }
    }

    fn watch(&self, run: Report) {
        self.trace(format_args!("a run starts"));
        self.runs.borrow_mut().push(run);
    }

    fn random(&self) -> u64 {
        self.rng().u64(..)
    }

    fn hash_key(&self) -> u64 {
        self.hash_key
    }

    #[cfg(feature = "sqlite")]
    fn provide(&self, slot: &mut dyn std::any::Any) {
        Stores::provide(slot);
    }

    fn has_timers(&self) -> bool {
        true
    }

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn system_time(&self) -> SystemTime {
        self.began.1 + self.began.0.elapsed()
    }

    #[cfg(unix)]
    fn disk(&self) -> Option<&dyn seam::disk::Disk> {
        self.disk.get().map(|device| device as _)
    }
}
