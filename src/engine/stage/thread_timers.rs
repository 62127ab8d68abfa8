//! The timers of a scheduled thread.
//!
//! tokio's timers are a millisecond late at best, and are served by workers that anything may
//! delay. So a scheduled thread keeps its stage's timers itself, and sleeps until the first.
#![allow(clippy::disallowed_methods, reason = "a simulation has no scheduled threads")]

use std::cell::{Cell, RefCell};
use std::task::Waker;
use std::time::{Duration, Instant};

const POLLS_WITHOUT_SLEEP: u32 = 100;

thread_local! {
    /// `None` on all other threads. A thread hosts one stage, so one alarm serves all its timers.
    static ALARM: RefCell<Option<Option<(Instant, Waker)>>> = const { RefCell::new(None) };
    static RESTLESS: Cell<u32> = const { Cell::new(0) };
}

pub(crate) fn keep_on_this_thread() {
    ALARM.set(Some(None));
}

/// `None` if this thread keeps no timers. Otherwise whether `due` has come; if not, it will wake.
pub(crate) fn poll(due: tokio::time::Instant, waker: &Waker) -> Option<bool> {
    ALARM.with_borrow_mut(|alarm| {
        let alarm = alarm.as_mut()?;
        let left = due.saturating_duration_since(tokio::time::Instant::now());
        if !left.is_zero() {
            let due = Instant::now() + left;
            *alarm = Some((alarm.as_ref().map_or(due, |(set, _)| due.min(*set)), waker.clone()));
        }
        Some(left.is_zero())
    })
}

/// Sleeps until the thread is unparked or the alarm goes off, or returns for no reason.
pub(crate) fn park() {
    match ALARM.with_borrow(|alarm| Some(alarm.as_ref()?.as_ref()?.0)) {
        Some(due) => std::thread::park_timeout(due.saturating_duration_since(Instant::now())),
        None => std::thread::park(),
    }
    ring_if_due();
}

pub(crate) fn is_scheduled() -> bool {
    ALARM.with_borrow(Option::is_some)
}

/// A future may wake itself until another thread has finished some step, as tokio's channels do.
/// If this thread has preempted that one, only a sleep lets it finish.
pub(crate) fn between_polls(is_woken: bool) {
    ring_if_due();
    let restless = if is_woken && is_scheduled() { RESTLESS.get() + 1 } else { 0 };
    RESTLESS.set(restless % POLLS_WITHOUT_SLEEP);
    if restless == POLLS_WITHOUT_SLEEP {
        std::thread::sleep(Duration::from_micros(20));
    }
}

fn ring_if_due() {
    let due =
        ALARM.with_borrow_mut(|alarm| alarm.as_mut()?.take_if(|(due, _)| *due <= Instant::now()));
    due.into_iter().for_each(|(_, waker)| waker.wake());
}
