//! Running a host on a thread of its own.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::thread::{self, Thread};

use super::host::Host;
use super::run::Run;
use crate::error::Error;
use crate::sync::{AtomicBool, Ordering};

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

/// Counts a thread among those that the run waits for.
struct Counted(Arc<Run>);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.threads.fetch_sub(1, Ordering::Release);
        self.0.thread_gone.wake();
    }
}

/// With `spin` the thread never sleeps.
pub(super) fn spawn(run: &Arc<Run>, stage: &str, host: Host, spin: bool) {
    run.threads.fetch_add(1, Ordering::Relaxed);
    let counted = Counted(Arc::clone(run));
    let name = format!("teejoin {}", stage.replace('\0', ""));
    let spawned = thread::Builder::new().name(name).spawn(move || drive(&counted.0, host, spin));
    if let Err(error) = spawned {
        run.fail(Error::failed(stage, format!("its thread could not start: {error}").into()));
    }
}

fn drive(run: &Run, host: Host, spin: bool) {
    // Timers, sockets and `tokio::spawn` go on working through the caller's runtime.
    let _in_runtime = run.runtime.enter();
    let alarm = Arc::new(Alarm { rung: AtomicBool::new(false), thread: thread::current() });
    let waker = Waker::from(Arc::clone(&alarm));
    let mut host = pin!(host);
    while host.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() && !run.is_cancelled() {
        while !(alarm.rung.load(Ordering::Relaxed) && alarm.rung.swap(false, Ordering::Acquire)) {
            if spin { std::hint::spin_loop() } else { thread::park() }
        }
    }
}
