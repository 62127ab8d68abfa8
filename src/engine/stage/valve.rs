//! Holding a source back from outside.

use std::sync::Arc;
use std::task::Waker;

use crate::sync::Mutex;

/// While it is closed, the sources that [have it](crate::extend::StageRef::set_valve) read nothing.
/// Checkpoints, signals and a shutdown still reach them.
#[derive(Clone, Default)]
pub struct Valve(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    closings: usize,
    waiting: Vec<Waker>,
}

/// Keeps a [`Valve`] closed until it is dropped.
#[derive(Debug)]
#[must_use]
pub struct ClosedValve(Valve);

impl Valve {
    /// It opens again when all who have closed it have let go.
    pub fn close(&self) -> ClosedValve {
        self.0.lock().closings += 1;
        ClosedValve(self.clone())
    }

    /// Whether anyone keeps it closed.
    pub fn is_closed(&self) -> bool {
        self.0.lock().closings > 0
    }

    /// Whether both are clones of one.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// If it is closed, `waker` hears of its opening.
    pub(in crate::engine) fn holds_back(&self, waker: &Waker) -> bool {
        let mut state = self.0.lock();
        if state.closings > 0 && !state.waiting.iter().any(|known| known.will_wake(waker)) {
            state.waiting.push(waker.clone());
        }
        state.closings > 0
    }
}

impl Drop for ClosedValve {
    fn drop(&mut self) {
        let waiting = {
            let mut state = self.0.0.lock();
            state.closings -= 1;
            std::mem::take(&mut state.waiting)
        };
        waiting.into_iter().for_each(Waker::wake);
    }
}

impl std::fmt::Debug for Valve {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Valve").field("closed", &self.is_closed()).finish()
    }
}
