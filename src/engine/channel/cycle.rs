//! Ending a loop, where the end cannot arrive from upstream.
//!
//! A member *rests* when its entries have ended and it has nothing to do, and resumes before it
//! touches a pipe or calls a handler. So while all rest, no pipe of the loop changes, and if they
//! are all empty the loop is over. Ending the pipes that close it then ends the members in order.

use std::sync::Arc;

use super::PipeRef;
use crate::sync::{AtomicBool, Mutex, Ordering};

pub struct Cycle {
    /// Members that are not resting.
    working: Mutex<usize>,
    ended: AtomicBool,
    /// The pipes between members whose items call a handler.
    inner: Vec<PipeRef>,
    closing: Vec<PipeRef>,
    exits: Vec<PipeRef>,
}

impl Cycle {
    /// Every member must join before any of them runs.
    pub fn new(inner: Vec<PipeRef>, closing: Vec<PipeRef>, exits: Vec<PipeRef>) -> Arc<Self> {
        let (working, ended) = (Mutex::new(0), AtomicBool::new(false));
        Arc::new(Self { working, ended, inner, closing, exits })
    }

    pub fn join(self: &Arc<Self>) -> Membership {
        *self.working.lock() += 1;
        Membership { cycle: Arc::clone(self), resting: false }
    }
}

/// One stage's place in a loop. Dropping it rests for good.
pub struct Membership {
    cycle: Arc<Cycle>,
    resting: bool,
}

impl Membership {
    #[inline]
    pub fn resume(&mut self) {
        if std::mem::take(&mut self.resting) {
            *self.cycle.working.lock() += 1;
        }
    }

    pub fn rest(&mut self) {
        let cycle = &self.cycle;
        let mut working = cycle.working.lock();
        if !std::mem::replace(&mut self.resting, true) {
            *working -= 1;
        }
        let over = *working == 0 && cycle.inner.iter().all(|pipe| pipe.credit().is_idle());
        if over && !cycle.ended.swap(true, Ordering::Relaxed) {
            cycle.closing.iter().for_each(|pipe| pipe.end());
        }
    }

    /// The loop is still turning, but nothing can leave it any more.
    pub fn is_cut_off(&self) -> bool {
        let Cycle { exits, ended, .. } = &*self.cycle;
        !exits.is_empty()
            && exits.iter().all(|pipe| pipe.credit().is_closed())
            && !ended.load(Ordering::Relaxed)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.rest();
    }
}
