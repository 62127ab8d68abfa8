//! Putting off the news that a request was dropped, until it is known whether the run fails.
//!
//! Failing code drops its request first, and the run learns of the failure afterwards. Both happen
//! within one poll, so a notice is kept on the thread until that poll has ended.

use std::cell::RefCell;

use tokio::sync::oneshot;

/// It is sent by being dropped.
type Notice = oneshot::Sender<()>;

struct Kept {
    /// How many calls of `gather` are under way.
    depth: usize,
    notices: Vec<Notice>,
}

thread_local! {
    static KEPT: RefCell<Kept> = const { RefCell::new(Kept { depth: 0, notices: Vec::new() }) };
}

/// Keeps the callers of dropped requests waiting, so that they hear of the failure that follows.
///
/// The engine does so for handlers and for the panics of a stage's tasks. A stage needs this only
/// for an error that arises in a task and fails the run later: send the notices along with the
/// error, and drop them in the handler that returns it.
#[derive(Debug, Default)]
pub struct DropNotices(Vec<Notice>);

impl DropNotices {
    /// Runs `work`, and keeps the notices of the requests that it drops.
    #[inline]
    pub fn gather<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let earlier = KEPT.try_with(|kept| {
            let mut kept = kept.borrow_mut();
            kept.depth += 1;
            kept.notices.len()
        });
        let _gathering = Gathering { into: self, earlier: earlier.unwrap_or(0) };
        work()
    }

    /// For a request that is being dropped: ends when its notice is sent.
    pub(crate) fn add() -> oneshot::Receiver<()> {
        let (notice, sent) = oneshot::channel();
        drop(Self(vec![notice]));
        sent
    }
}

impl Drop for DropNotices {
    /// Leaves them to the `gather` under way, if there is one.
    #[inline]
    fn drop(&mut self) {
        if !self.0.is_empty() {
            let _ = KEPT.try_with(|kept| {
                let mut kept = kept.borrow_mut();
                if kept.depth > 0 {
                    kept.notices.append(&mut self.0);
                }
            });
        }
    }
}

struct Gathering<'a> {
    into: &'a mut DropNotices,
    earlier: usize,
}

impl Drop for Gathering<'_> {
    #[inline]
    fn drop(&mut self) {
        let _ = KEPT.try_with(|kept| {
            let mut kept = kept.borrow_mut();
            kept.depth -= 1;
            // A model's tasks share a thread and need not end in order, so the last takes all.
            let first = if kept.depth == 0 { 0 } else { self.earlier };
            if kept.notices.len() > first {
                self.into.0.extend(kept.notices.drain(first..));
            }
        });
    }
}
