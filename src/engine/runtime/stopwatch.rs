//! Where a stage's time goes. Only its task writes here, from clock readings it takes anyway.

use crate::sync::{AtomicU64, Ordering};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// Not started, paused, gone, or ready and waiting for a thread.
    Idle,
    /// Running, or waiting for something other than its pipes.
    Busy,
    Starved,
    Blocked,
}

const PHASES: [Phase; 4] = [Phase::Idle, Phase::Busy, Phase::Starved, Phase::Blocked];

/// Times are nanoseconds since the run started.
#[derive(Default)]
pub(super) struct Stopwatch {
    totals: [AtomicU64; 4],
    /// When the present phase began, times four, plus the phase.
    present: AtomicU64,
    /// What the stage says that it is about to wait for, between two handlers.
    next: AtomicU64,
    /// The busy total when the present slice or event began.
    call_began: AtomicU64,
    longest_call: AtomicU64,
}

impl Stopwatch {
    #[inline]
    pub fn foresee(&self, phase: Phase) {
        self.next.store(phase as u64, Ordering::Relaxed);
    }

    #[inline]
    pub fn foreseen(&self) -> Phase {
        PHASES[self.next.load(Ordering::Relaxed) as usize % 4]
    }

    #[inline]
    pub fn enter(&self, phase: Phase, now: u64) {
        let present = self.present.load(Ordering::Relaxed);
        let total = &self.totals[present as usize % 4];
        let sum = total.load(Ordering::Relaxed) + now.saturating_sub(present / 4);
        // In this order a reader may miss a phase for a moment, but never counts it twice.
        self.present.store(now * 4 + phase as u64, Ordering::Release);
        total.store(sum, Ordering::Release);
    }

    /// Begins the account of a slice, or of another event's handler.
    #[inline]
    pub fn begin_call(&self) {
        self.call_began.store(self.settled_busy(), Ordering::Relaxed);
    }

    #[inline]
    pub fn end_call(&self) {
        let call = self.settled_busy() - self.call_began.load(Ordering::Relaxed);
        if call > self.longest_call.load(Ordering::Relaxed) {
            self.longest_call.store(call, Ordering::Relaxed);
        }
    }

    #[inline]
    fn settled_busy(&self) -> u64 {
        self.totals[Phase::Busy as usize].load(Ordering::Relaxed)
    }

    /// The time spent in `phase`, the present one included.
    pub fn total(&self, phase: Phase, now: u64) -> u64 {
        let total = self.totals[phase as usize].load(Ordering::Acquire);
        let present = self.present.load(Ordering::Acquire);
        let ongoing = present % 4 == phase as u64;
        total + if ongoing { now.saturating_sub(present / 4) } else { 0 }
    }

    /// With `in_handler`, the call under way counts too.
    pub fn longest_call(&self, in_handler: bool, now: u64) -> u64 {
        let busy = self.total(Phase::Busy, now);
        let ongoing = busy.saturating_sub(self.call_began.load(Ordering::Relaxed));
        self.longest_call.load(Ordering::Relaxed).max(if in_handler { ongoing } else { 0 })
    }
}
