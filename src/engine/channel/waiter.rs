//! A place for one task to wait.
//!
//! The waiting side calls `arm` and then checks its condition; the other side changes the
//! condition and then calls `wake`. One of the two always sees the other.

use std::task::Waker;

use crate::sync::{AtomicBool, Mutex, Ordering, fence};

#[derive(Default)]
pub struct Waiter {
    armed: AtomicBool,
    waker: Mutex<Option<Waker>>,
}

impl Waiter {
    pub fn arm(&self, waker: &Waker) {
        {
            let mut slot = self.waker.lock();
            if !slot.as_ref().is_some_and(|held| held.will_wake(waker)) {
                *slot = Some(waker.clone());
            }
            self.armed.store(true, Ordering::Relaxed);
        }
        fence(Ordering::SeqCst);
    }

    /// Spares a task that is awake anyway a needless wake-up.
    #[inline]
    pub fn disarm(&self) {
        self.armed.store(false, Ordering::Relaxed);
    }

    #[inline]
    pub fn wake(&self) {
        fence(Ordering::SeqCst);
        self.wake_after_lock();
    }

    /// `wake` without the fence, for a condition that both sides touch under one mutex.
    #[inline]
    pub fn wake_after_lock(&self) {
        if self.is_armed() {
            self.wake_armed();
        }
    }

    fn wake_armed(&self) {
        let waker = {
            let mut slot = self.waker.lock();
            self.disarm();
            slot.take()
        };
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    #[inline]
    pub fn is_armed(&self) -> bool {
        self.armed.load(Ordering::Relaxed)
    }

    /// Whether a clone of `waker` is kept here.
    pub fn holds(&self, waker: &Waker) -> bool {
        self.is_armed() && self.waker.lock().as_ref().is_some_and(|w| w.data() == waker.data())
    }
}
