//! The executor of a model.
//!
//! All of loom's threads share one of the system's, and change over only at loom's own operations. So
//! the engine keeps std's locks and atomics, and loom is told two things about it:
//!
//! - A task may be preempted before each poll and each handler. That is a relaxed store to one
//!   atomic, which makes loom try the orders of those steps and orders nothing else.
//! - Whatever tasks hand over is ordered. That is a fence, at which loom never changes threads, so it
//!   is safe under a lock. It comes before each preemption and not after, so a handler still races
//!   with all that ran while it was preempted.

use std::cell::{Cell, RefCell};
use std::fmt::Write;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::SystemTime;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::Instant;

use super::failure::Failure;
use crate::engine::seam::{self, Choice, Executor, Point, Report, TaskKind, panic_text};
use crate::sync::{AtomicBool, AtomicUsize, Mutex, Ordering};

/// In bytes. loom's own stacks do not hold a debug build of the engine.
const STACK: usize = 1 << 20;
/// A task that is polled so often without waiting may be spinning, which loom must be told.
const POLLS_BEFORE_YIELDING: u32 = 4;

thread_local! {
    /// The first panic, with the stages that were unfinished then. It ends the model and this thread.
    static PANIC: RefCell<Option<(String, Vec<String>)>> = const { RefCell::new(None) };
}

type Task = BoxFuture<'static, ()>;

/// One search of loom's.
#[derive(Clone)]
pub(super) struct Pass {
    /// The place at which a fused run splits, from 1, or 0 for none.
    pub split: usize,
    /// The most places that any execution has had.
    pub places: Arc<AtomicUsize>,
}

struct Execution {
    this: Weak<Self>,
    pass: Pass,
    places: Cell<usize>,
    turn: loom::sync::atomic::AtomicUsize,
    test: Arc<Parker>,
    /// On their way to the test's thread.
    housekeeping: RefCell<Vec<Task>>,
    workers: RefCell<Vec<Rc<Worker>>>,
    is_over: Cell<bool>,
    runs: RefCell<Vec<Report>>,
    trace: RefCell<String>,
    random: RefCell<fastrand::Rng>,
    began: Instant,
}

/// A loom thread that runs one task after another, since loom has only five.
#[derive(Default)]
struct Worker {
    parker: Arc<Parker>,
    next: Cell<Option<Task>>,
    is_busy: Cell<bool>,
}

/// A thread's waker. Waking is no operation at which loom changes threads.
#[derive(Default)]
struct Parker {
    is_woken: AtomicBool,
    parked: Mutex<Option<loom::thread::Thread>>,
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Ordering::Relaxed);
        if is_sound() {
            fence();
            self.parked.lock().take().inspect(|thread| thread.unpark());
        }
    }
}

impl Parker {
    /// Returns whether it had to wait.
    fn wait(&self) -> bool {
        let must_wait = !self.is_woken.load(Ordering::Relaxed);
        while !self.is_woken.swap(false, Ordering::Relaxed) {
            *self.parked.lock() = Some(loom::thread::current());
            loom::thread::park();
        }
        must_wait
    }
}

/// After a panic of its own, loom may have no thread left to run an operation on.
fn is_sound() -> bool {
    !std::thread::panicking() && PANIC.with_borrow(Option::is_none)
}

fn fence() {
    if is_sound() {
        loom::sync::atomic::fence(Ordering::SeqCst);
    }
}

/// Runs one execution, on loom's first thread.
pub(super) fn execute(pass: Pass, test: &impl AsyncFn()) {
    let execution = Rc::new_cyclic(|this| Execution {
        this: this.clone(),
        pass,
        places: Cell::new(0),
        turn: loom::sync::atomic::AtomicUsize::new(0),
        test: Arc::default(),
        housekeeping: RefCell::default(),
        workers: RefCell::default(),
        is_over: Cell::new(false),
        runs: RefCell::default(),
        trace: RefCell::default(),
        random: RefCell::new(fastrand::Rng::with_seed(0)),
        began: Instant::now(),
    });
    let _installed = seam::install(Rc::clone(&execution) as _);
    execution.on_a_large_stack(|| execution.run_test(async { test().await }));
}

impl Execution {
    /// A panic of `work` ends the model. Nothing is dropped then, since loom may be in no state for it.
    fn on_a_large_stack(&self, work: impl FnOnce()) {
        let ended = stacker::grow(STACK, || catch_unwind(AssertUnwindSafe(work)));
        ended.unwrap_or_else(|panic| self.reach(Point::Panic(panic_text(&*panic))));
        if let Some((panic, stages)) = PANIC.with_borrow(Clone::clone) {
            std::mem::forget(self.this.upgrade());
            resume_unwind(Box::new(Failure::new(&panic, &stages, &self.trace.borrow())));
        }
    }

    fn run_test(&self, test: impl Future<Output = ()>) {
        let mut tasks = ManuallyDrop::new((Box::pin(test), Vec::<Task>::new()));
        self.drive(&self.test, |cx| {
            let (test, housekeeping) = &mut *tasks;
            housekeeping.append(&mut self.housekeeping.borrow_mut());
            housekeeping.retain_mut(|task| task.poll_unpin(cx).is_pending());
            test.poll_unpin(cx)
        });
        self.is_over.set(true);
        drop(ManuallyDrop::into_inner(tasks));
        self.workers.borrow().iter().for_each(|worker| Arc::clone(&worker.parker).wake());
        while !self.workers.borrow().is_empty() {
            self.test.wait();
        }
        drop(self.housekeeping.take());
    }

    fn serve(&self, worker: &Rc<Worker>) {
        while !self.is_over.get() {
            let Some(task) = worker.next.take() else {
                worker.parker.wait();
                continue;
            };
            let mut task = ManuallyDrop::new(task);
            self.drive(&worker.parker, |cx| task.poll_unpin(cx));
            drop(ManuallyDrop::into_inner(task));
            worker.is_busy.set(false);
        }
        drop(worker.next.take());
        self.workers.borrow_mut().retain(|other| !Rc::ptr_eq(other, worker));
        Arc::clone(&self.test).wake();
    }

    /// Polls until `poll` is ready, or the test is over.
    fn drive(&self, parker: &Arc<Parker>, mut poll: impl FnMut(&mut Context<'_>) -> Poll<()>) {
        let (waker, mut polls) = (Waker::from(Arc::clone(parker)), 0);
        while !self.is_over.get() {
            self.offer_preemption();
            parker.is_woken.store(false, Ordering::Relaxed);
            let polled = poll(&mut Context::from_waker(&waker));
            fence();
            if PANIC.with_borrow(Option::is_some) {
                resume_unwind(Box::new(()));
            } else if polled.is_ready() || self.is_over.get() {
                return;
            }
            polls = if parker.wait() { 0 } else { polls + 1 };
            if polls >= POLLS_BEFORE_YIELDING {
                loom::thread::yield_now();
            }
        }
    }

    fn offer_preemption(&self) {
        if is_sound() {
            fence();
            self.turn.store(0, Ordering::Relaxed);
        }
    }

    fn note(&self, event: std::fmt::Arguments<'_>) {
        let _ = write!(self.trace.borrow_mut(), "\n  {event}");
    }
}

impl Executor for Execution {
    fn spawn(&self, kind: TaskKind, task: Task) {
        if kind == TaskKind::Housekeeping || self.is_over.get() {
            self.housekeeping.borrow_mut().push(task);
            return Arc::clone(&self.test).wake();
        }
        let idle = self.workers.borrow().iter().find(|worker| !worker.is_busy.get()).cloned();
        let worker = idle.clone().unwrap_or_default();
        worker.is_busy.set(true);
        worker.next.set(Some(task));
        Arc::clone(&worker.parker).wake();
        if let Some(this) = self.this.upgrade().filter(|_| idle.is_none()) {
            self.workers.borrow_mut().push(Rc::clone(&worker));
            loom::thread::spawn(move || this.on_a_large_stack(|| this.serve(&worker)));
        }
    }

    fn choose(&self, choice: Choice) -> Option<usize> {
        match choice {
            Choice::Slice | Choice::Workers => Some(1),
            Choice::Split { stages, has_begun: false } => {
                let before = self.places.replace(self.places.get() + stages - 1);
                // What a split leaves over comes here again, and is no further place.
                if before < self.pass.split && self.pass.split < before + stages {
                    let stay = self.pass.split - before;
                    self.places.set(before + stay);
                    return Some(stay);
                }
                self.pass.places.fetch_max(self.places.get(), Ordering::Relaxed);
                None
            }
            Choice::Split { .. } | Choice::Supplier(_) | Choice::Skip | Choice::GiveWay => None,
        }
    }

    fn reach(&self, point: Point<'_>) {
        match point {
            Point::Handler(stage, what) => {
                self.offer_preemption();
                self.note(format_args!("{stage} {what}"));
            }
            Point::Call(call) => {
                self.offer_preemption();
                self.note(format_args!("{call} arrives"));
            }
            Point::HandOver => fence(),
            Point::Event(event) => self.note(event),
            Point::Panic(message) => {
                let stages = || self.runs.borrow().iter().flat_map(|report| report()).collect();
                PANIC.with_borrow_mut(|first| {
                    _ = first.get_or_insert_with(|| (message.into(), stages()))
                });
            }
        }
    }

    fn watch(&self, run: Report) {
        self.runs.borrow_mut().push(run);
    }

    fn random(&self) -> u64 {
        self.random.borrow_mut().u64(..)
    }

    fn thread(&self) -> u64 {
        let hasher = std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default();
        std::hash::BuildHasher::hash_one(&hasher, loom::thread::current().id())
    }

    fn has_timers(&self) -> bool {
        false
    }

    fn now(&self) -> Instant {
        self.began
    }

    fn system_time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH
    }
}
