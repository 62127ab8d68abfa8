//! What the models share: the search's limits, and waits that turn a lost wake-up into a deadlock.

use std::sync::Arc;
use std::task::{Poll, Wake, Waker};

use loom::model::Builder;
use loom::sync::Notify;

use crate::channel::{Head, InputQueue, Intake, Move, Moved, Pipe, PipeRef, Splice, Writer};

/// Explores `model` with at most `preemptions`, unless `LOOM_MAX_PREEMPTIONS` is set.
pub fn explore(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    // Filling a pipe with signals takes thousands of steps.
    builder.max_branches = builder.max_branches.max(30_000);
    builder.check(model);
}

/// In std's `Arc`, so that cloning a waker neither orders threads nor widens the search.
struct Task(Notify);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.0.notify();
    }
}

/// Polls with a fresh waker until ready, sleeping in between.
pub fn wait<T>(mut poll: impl FnMut(&Waker) -> Poll<T>) -> T {
    let task = Arc::new(Task(Notify::new()));
    let waker = Waker::from(Arc::clone(&task));
    loop {
        match poll(&waker) {
            Poll::Ready(value) => return value,
            Poll::Pending => task.0.wait(),
        }
    }
}

pub fn pipe<T: Send + 'static>(capacity: usize) -> (Arc<Pipe<T>>, Writer<T>, Intake<T>) {
    let pipe = Pipe::new(capacity);
    (Arc::clone(&pipe), Writer::new(Arc::clone(&pipe)), intake(pipe).1)
}

/// An input that has `pipe` on lease.
pub fn intake<T: Send + 'static>(pipe: PipeRef) -> (Arc<InputQueue>, Intake<T>) {
    let queue = Arc::new(InputQueue::default());
    let moves = vec![Move { what: Moved::Pipe(pipe), to: Arc::clone(&queue), required: None }];
    Splice::<(), ()> { moves, messages: Vec::new() }.apply(|| ()).unwrap();
    let mut intake = Intake::new(Arc::clone(&queue));
    assert!(matches!(intake.head(None), Head::Switched(_)));
    (queue, intake)
}

pub fn send<T>(writer: &mut Writer<T>, item: T) -> bool {
    wait(|waker| writer.poll_room(waker));
    writer.item(item)
}

pub fn recv<T>(reader: &mut Intake<T>) -> Option<T> {
    wait(|waker| reader.poll_item(Some(waker)))
}

pub fn recv_to_end<T>(reader: &mut Intake<T>) -> Vec<T> {
    std::iter::from_fn(|| recv(reader)).collect()
}

/// Queues the end, which only a type-erased pipe offers.
pub fn end<T: Send + 'static>(pipe: &Arc<Pipe<T>>) {
    erased(pipe).end();
}

pub fn erased<T: Send + 'static>(pipe: &Arc<Pipe<T>>) -> PipeRef {
    Arc::<Pipe<T>>::clone(pipe)
}
