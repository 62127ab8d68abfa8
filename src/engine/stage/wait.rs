//! Finding stages whose handlers wait for each other's replies or mailboxes.
//!
//! A handler that waits for a stage adds an edge to it, and then looks for a way back. Of two that
//! close a ring at the same moment, at least one sees the other's edge.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::future::poll_fn;
use std::sync::{Arc, Weak};

use futures::future::BoxFuture;

use crate::engine::error::{Error, ErrorKind};
use crate::engine::seam;
use crate::sync::{AtomicBool, Mutex, Ordering};

thread_local! {
    /// The stages whose handlers are being polled. Only a model, with its threads, has several.
    static CURRENT: RefCell<Vec<(u64, Arc<Waits>)>> = const { RefCell::new(Vec::new()) };
}

fn this_thread() -> u64 {
    seam::with_executor(|executor| executor.thread()).unwrap_or(0)
}

/// What the running handler of one stage waits for.
pub(crate) struct Waits {
    stage: Arc<str>,
    edges: Mutex<Vec<Edge>>,
}

#[derive(Clone)]
struct Edge {
    to: Weak<Waits>,
    is_open: Arc<AtomicBool>,
}

impl Edge {
    fn is_open(&self) -> bool {
        self.is_open.load(Ordering::Acquire)
    }
}

/// Both sides have one, and the wait is over when either drops theirs.
#[derive(Clone)]
pub(super) struct Wait(Arc<AtomicBool>);

impl Drop for Wait {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Release);
    }
}

impl Waits {
    pub fn new(stage: Arc<str>) -> Arc<Self> {
        Arc::new(Self { stage, edges: Mutex::default() })
    }

    /// Runs a handler of a stage, which can be waited for only if it has an inbox.
    pub async fn during<R>(waits: Option<&Arc<Self>>, mut handler: BoxFuture<'_, R>) -> R {
        struct Polling(u64);
        impl Drop for Polling {
            fn drop(&mut self) {
                CURRENT.with_borrow_mut(|all| all.retain(|(thread, _)| *thread != self.0));
            }
        }
        let Some(waits) = waits else { return handler.await };
        let result = poll_fn(|cx| {
            let polling = Polling(this_thread());
            CURRENT.with_borrow_mut(|all| all.push((polling.0, Arc::clone(waits))));
            handler.as_mut().poll(cx)
        });
        let result = result.await;
        // A future that the handler has put aside no longer holds the stage up.
        waits.edges.lock().clear();
        result
    }

    /// Notes that the caller is about to wait for this stage, if the caller is a stage's handler.
    #[inline]
    pub(super) fn begin(self: &Arc<Self>) -> Result<Option<Wait>, Error> {
        let caller = CURRENT.with_borrow(|all| {
            all.iter().find(|(thread, _)| *thread == this_thread()).map(|it| Arc::clone(&it.1))
        });
        caller.map(|caller| caller.wait_for(self)).transpose()
    }

    fn wait_for(self: &Arc<Self>, other: &Arc<Self>) -> Result<Wait, Error> {
        let wait = Wait(Arc::new(AtomicBool::new(true)));
        let mut edges = self.edges.lock();
        if edges.len() == edges.capacity() {
            edges.retain(Edge::is_open);
            let kept = edges.len();
            edges.reserve(kept);
        }
        let edge = Edge { to: Arc::downgrade(other), is_open: Arc::clone(&wait.0) };
        edges.push(edge.clone());
        drop(edges);
        let Some(ring) = self.ring_through(edge) else { return Ok(wait) };
        let why = format!(
            "deadlock: the handler of `{}` would wait for `{}`. Use `try_tell`, or ask in one of \
             the stage's `Tasks`",
            self.stage,
            ring.join("`, which waits for `")
        );
        Err(Error::new(ErrorKind::Deadlock, why).at(&self.stage))
    }

    /// The stages on a way from `first` back to this one.
    fn ring_through(self: &Arc<Self>, first: Edge) -> Option<Vec<Arc<str>>> {
        let (mut seen, mut path, mut due) = (BTreeSet::new(), Vec::new(), vec![(0, first)]);
        while let Some((depth, edge)) = due.pop() {
            let Some(stage) = edge.to.upgrade() else { continue };
            path.truncate(depth);
            path.push((edge, Arc::clone(&stage.stage)));
            // Edges that are open at a second look were all open at one moment.
            if Arc::ptr_eq(&stage, self) && path.iter().all(|(edge, _)| edge.is_open()) {
                return Some(path.into_iter().map(|(_, name)| name).collect());
            }
            if !Arc::ptr_eq(&stage, self) && seen.insert(Arc::as_ptr(&stage)) {
                let edges = stage.edges.lock();
                due.extend(
                    edges.iter().filter(|it| it.is_open()).map(|it| (depth + 1, it.clone())),
                );
            }
        }
        None
    }
}
