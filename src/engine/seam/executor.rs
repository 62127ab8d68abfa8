//! What stands in for tokio in a test, and the places where the engine turns to it.
#![allow(dead_code, reason = "only the test kit has executors")]

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;
use std::time::SystemTime;

use futures::future::BoxFuture;
use tokio::time::Instant;

thread_local! {
    static EXECUTOR: RefCell<Option<Rc<dyn Executor>>> = const { RefCell::new(None) };
    /// It has no destructor, so a look at it is one load.
    static IS_SUBSTITUTED: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TaskKind {
    /// It may run a user's code.
    Work,
    /// It only serves a run, so it needs no thread of its own.
    Housekeeping,
}

/// What the engine otherwise decides by a fixed rule or by the clock.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Choice {
    /// The most items in a stage's next slice.
    Slice,
    /// Which of so many inputs and feeds is asked first.
    Supplier(usize),
    /// Any answer makes a fused stage wait for the next round.
    Skip,
    /// Any answer ends the task's poll.
    GiveWay,
    /// How many of a fused run's stages stay in its task, if not all.
    Split { stages: usize, has_begun: bool },
    /// How many worker threads there are.
    Workers,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Point<'a> {
    /// A stage is about to run a handler, for this reason.
    Handler(&'a str, fmt::Arguments<'a>),
    /// A call from outside is about to reach a run, whose threads would have gone on meanwhile.
    Call(&'a str),
    /// What this task has done may become known to another, or the other way round. It may hold a lock.
    HandOver,
    /// Something has happened that only a trace cares for.
    Event(fmt::Arguments<'a>),
    /// A panic has been caught.
    Panic(&'a str),
}

/// Says what each unfinished stage of a run waits for.
pub(crate) type Report = Box<dyn Fn() -> Vec<String>>;

pub(crate) trait Executor {
    /// The task never panics.
    fn spawn(&self, kind: TaskKind, task: BoxFuture<'static, ()>);

    /// `None` leaves it to the engine.
    fn choose(&self, choice: Choice) -> Option<usize>;

    fn reach(&self, point: Point<'_>);

    /// Is told of each run that starts.
    fn watch(&self, run: Report);

    fn random(&self) -> u64;

    /// It draws no number, since a table in a static is made in only the first of a process's runs.
    fn hash_key(&self) -> u64 {
        0
    }

    /// Tells apart the threads that it runs on this one, if it can leave one in the middle of a poll.
    fn thread(&self) -> u64 {
        0
    }
    /// Fills an `Option<T>`, if it has a stand-in of that type.
    fn provide(&self, _slot: &mut dyn Any) {}

    /// Whether tokio's timers work. If not, no deadline ever passes.
    fn has_timers(&self) -> bool;

    fn now(&self) -> Instant;

    fn system_time(&self) -> SystemTime;

    fn disk(&self) -> Option<&dyn super::disk::Disk> {
        None
    }
}

/// Takes the executor away again.
pub(crate) struct Installed(());

pub(crate) fn install(executor: Rc<dyn Executor>) -> Installed {
    assert!(!is_substituted(), "a simulation or a model cannot run within another");
    EXECUTOR.set(Some(executor));
    IS_SUBSTITUTED.set(true);
    Installed(())
}

impl Drop for Installed {
    fn drop(&mut self) {
        IS_SUBSTITUTED.set(false);
        drop(EXECUTOR.take());
    }
}

#[inline(always)]
pub(crate) fn is_substituted() -> bool {
    IS_SUBSTITUTED.get()
}

/// Whether this thread runs a simulation or a loom model. Neither has a network, a device or other
/// threads, so a stage that needs one should refuse to start.
#[inline]
pub fn is_simulated() -> bool {
    is_substituted()
}

#[cold]
#[inline(never)]
fn installed() -> Option<Rc<dyn Executor>> {
    EXECUTOR.with_borrow(Clone::clone)
}

#[inline(always)]
pub(crate) fn with_executor<R>(call: impl FnOnce(&dyn Executor) -> R) -> Option<R> {
    if is_substituted() { installed().map(|executor| call(&*executor)) } else { None }
}

#[inline(always)]
pub(crate) fn choose(choice: Choice) -> Option<usize> {
    with_executor(|executor| executor.choose(choice)).flatten()
}

/// What the executor offers in place of something that the engine knows nothing of, such as a store.
pub(crate) fn stand_in<T: 'static>() -> Option<T> {
    let mut slot = None::<T>;
    with_executor(|executor| executor.provide(&mut slot));
    slot
}

#[inline(always)]
pub(crate) fn reach(point: Point<'_>) {
    with_executor(|executor| executor.reach(point));
}

/// Lets the other tasks go on before `call` takes effect. The caller holds none of the engine's locks.
#[inline(always)]
pub(crate) fn interleave(call: &str) {
    reach(Point::Call(call));
}

/// loom cannot see the engine's own locks and atomics, so it is told where they order two tasks.
#[inline(always)]
pub(crate) fn hand_over() {
    #[cold]
    #[inline(never)]
    fn tell() {
        reach(Point::HandOver);
    }
    if is_substituted() {
        tell();
    }
}
