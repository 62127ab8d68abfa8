//! The way into a pipeline.

use std::fmt;
use std::sync::Arc;
use std::task::{Poll, Wake, Waker};

use tokio::sync::Notify;

use crate::engine::channel::{Inlet, Refusal};
use crate::engine::error::SendError;
use crate::engine::graph::{Body, Flow, NodeKind, Pipeline, StageRef};
use crate::engine::seam;
use crate::engine::stage::{Role, Slot};
use crate::sync::{AtomicUsize, Ordering};

impl Pipeline {
    /// Adds a source that other tasks send to. It ends when every clone of the [`Sender`] has been
    /// dropped, or at shutdown.
    ///
    /// Senders write straight into the flow's pipe, also before the pipeline starts.
    pub fn sender<T: Send + 'static>(&self) -> (Sender<T>, Flow<T>) {
        self.named_sender("sender")
    }

    /// Like [`sender`](Self::sender), with a name that is made of `kind`.
    pub fn named_sender<T: Send + 'static>(&self, kind: &str) -> (Sender<T>, Flow<T>) {
        let mut draft = self.draft.lock();
        let name = draft.unused_name(kind);
        let id = draft.add_node(&name, NodeKind::Sender);
        let role = Role::Output { optional: false, any: false, essential: false };
        let (port, pipe) = draft.add_output::<T>(id, "out".into(), Slot::default(), role);
        let inlet = Arc::new(Inlet::new(pipe));
        draft.bodies.insert(id, Body::Sender(inlet.clone()));
        let (line, in_line, room) = Default::default();
        let shared = Arc::new(Shared { inlet, line, in_line, room });
        (Sender { shared }, Flow::new(StageRef { draft: self.draft.clone(), id }, port))
    }
}

/// Sends items into a pipeline. Clone it for each task that needs one.
pub struct Sender<T> {
    shared: Arc<Shared<T>>,
}

struct Shared<T> {
    inlet: Arc<Inlet<T>>,
    /// Senders wait for room one at a time, in the order they came.
    line: tokio::sync::Mutex<()>,
    /// How many those are. Others may pass them, but only into room that they do not need.
    in_line: AtomicUsize,
    room: Arc<Room>,
}

/// A pipe wakes one waiter. This one tells the first in line and every waiting sink.
#[derive(Default)]
struct Room(Notify);

impl Wake for Room {
    fn wake(self: Arc<Self>) {
        self.0.notify_waiters();
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        self.inlet.close();
    }
}

impl<T> Sender<T> {
    /// Waits for room, then sends an item. Waiting senders are served in order.
    ///
    /// # Errors
    ///
    /// Gives the item back if the pipeline takes no more.
    ///
    /// # Cancel safety
    ///
    /// A cancelled call drops the item unsent. To keep it, use [`reserve`](Self::reserve).
    pub async fn send(&self, item: T) -> Result<(), SendError<T>> {
        tokio::task::coop::consume_budget().await;
        seam::interleave("a send");
        let in_line = self.shared.in_line.load(Ordering::Relaxed);
        let Err((item, _)) = self.shared.inlet.try_send_sparing(item, in_line) else {
            return Ok(());
        };
        match self.reserve().await {
            Ok(permit) => permit.send(item),
            Err(_closed) => Err(SendError::new(item, false)),
        }
    }

    /// Sends an item if there is room now.
    ///
    /// # Errors
    ///
    /// Gives the item back if the pipe is full or the pipeline takes no more, and says which.
    pub fn try_send(&self, item: T) -> Result<(), SendError<T>> {
        seam::interleave("a send");
        let refused = |(item, refusal)| SendError::new(item, refusal == Refusal::Full);
        self.shared.inlet.try_send(item).map_err(refused)
    }

    /// Waits for room and sets it aside for one item. A shutdown waits for the permit.
    ///
    /// # Errors
    ///
    /// Fails if the pipeline takes no more items.
    ///
    /// # Cancel safety
    ///
    /// A cancelled call has reserved nothing, and loses its place in the line.
    pub async fn reserve(&self) -> Result<Permit<'_, T>, SendError<()>> {
        struct InLine<'a>(&'a AtomicUsize);
        impl Drop for InLine<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Ordering::Relaxed);
            }
        }
        self.shared.in_line.fetch_add(1, Ordering::Relaxed);
        let _in_line = InLine(&self.shared.in_line);
        let _first = self.shared.line.lock().await;
        self.claim_room().await.map(|()| Permit { inlet: self.inlet() })
    }

    /// Waits for room, out of line, and reserves it in the inlet.
    pub(in crate::engine) async fn claim_room(&self) -> Result<(), SendError<()>> {
        let Shared { inlet, room, .. } = &*self.shared;
        let mut reserved = inlet.try_reserve();
        while reserved == Err(Refusal::Full) {
            let changed = room.0.notified();
            match inlet.poll_reserve(&Waker::from(Arc::clone(room))) {
                Poll::Ready(settled) => reserved = settled,
                Poll::Pending => changed.await,
            }
        }
        reserved.map_err(|_closed| SendError::new((), false))
    }

    pub(in crate::engine) fn inlet(&self) -> &Arc<Inlet<T>> {
        &self.shared.inlet
    }

    /// Whether the pipeline takes no more items from here.
    pub fn is_closed(&self) -> bool {
        self.shared.inlet.is_closed()
    }

    /// Ends this source for every clone. Items already sent are still delivered.
    pub fn close(&self) {
        self.shared.inlet.close();
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared) }
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").field("closed", &self.is_closed()).finish_non_exhaustive()
    }
}

/// Room for one item, from [`Sender::reserve`]. Dropping it gives the room back.
#[must_use = "dropping a permit gives its room back"]
pub struct Permit<'a, T> {
    inlet: &'a Inlet<T>,
}

impl<T> Permit<'_, T> {
    /// Sends an item without waiting, even if a shutdown has begun meanwhile.
    ///
    /// # Errors
    ///
    /// Gives the item back if nothing reads the pipe any more.
    pub fn send(self, item: T) -> Result<(), SendError<T>> {
        seam::interleave("a send");
        let permit = std::mem::ManuallyDrop::new(self);
        permit.inlet.send_reserved(item).map_err(|item| SendError::new(item, false))
    }
}

impl<T> Drop for Permit<'_, T> {
    fn drop(&mut self) {
        self.inlet.release();
    }
}

impl<T> fmt::Debug for Permit<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").finish_non_exhaustive()
    }
}
