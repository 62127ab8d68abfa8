//! Running a task on a thread of its own.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::thread::{self, Thread};

use super::control::Control;
use super::run::Run;
use super::task::StageTask;
use crate::engine::error::Error;
use crate::engine::graph::Node;
use crate::engine::seam;
use crate::engine::stage::thread_timers::{self, park};
use crate::sync::{AtomicBool, Ordering};
use futures::future::BoxFuture;

struct Alarm {
    rung: AtomicBool,
    thread: Thread,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.rung.store(true, Ordering::Release);
        self.thread.unpark();
    }
}

/// With `spin` the thread never sleeps.
pub(super) fn spawn(run: &Arc<Run>, task: StageTask, spin: bool) {
    if seam::is_substituted() {
        return task.spawn();
    }
    let stage = task.name().to_owned();
    // The run must not end before it has the error.
    let _spawning = run.count();
    let name = format!("teejoin {}", stage.replace('\0', ""));
    if let Err(error) = run.runtime.spawn_thread(name, move || drive(task, spin)) {
        run.fail(Error::failed(&stage, format!("its thread could not start: {error}").into()));
    }
}

fn drive(task: StageTask, spin: bool) {
    let alarm = Arc::new(Alarm { rung: AtomicBool::new(false), thread: thread::current() });
    let waker = Waker::from(Arc::clone(&alarm));
    let mut task = pin!(task);
    while task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
        thread_timers::between_polls(alarm.rung.load(Ordering::Relaxed));
        while !(alarm.rung.load(Ordering::Relaxed) && alarm.rung.swap(false, Ordering::Acquire)) {
            if spin { std::hint::spin_loop() } else { park() }
        }
    }
}

/// Has a stage that is on a thread of its own set that thread up before it starts.
pub(super) fn set_up_before(
    life: BoxFuture<'static, ()>,
    node: &Node,
    control: &Control,
    run: &Arc<Run>,
) -> BoxFuture<'static, ()> {
    let Some(setup) = node.thread_setup.clone().filter(|_| !seam::is_substituted()) else {
        return life;
    };
    let (cell, run) = (Arc::clone(&control.cell), Arc::clone(run));
    Box::pin(async move {
        thread_timers::keep_on_this_thread();
        match setup.apply() {
            Ok(missing) => missing.iter().for_each(|why| cell.fall_back(why)),
            Err(why) => run.fail(Error::failed(&cell.name, why.into())),
        }
        life.await;
    })
}
