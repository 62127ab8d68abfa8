//! The way out of a pipeline.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use futures::{Stream, StreamExt};

use crate::engine::channel::Intake;
use crate::engine::error::{Error, TryRecvError};
use crate::engine::graph::{Configure, Ending, Flow, InPort, ItemType, NodeKind, StageRef};
use crate::engine::stage::{Role, Slot};
use crate::sync::Mutex;

impl<T: Send + 'static> Flow<T> {
    /// Ends the flow in a [`Receiver`], which another task reads.
    pub fn receiver(self) -> Receiver<T> {
        let (intake, stage) = self.outlet("receiver", true);
        let ending = stage.draft.lock().ending.clone();
        Receiver { intake, ending, stage }
    }

    /// Adds a node for a reader outside the pipeline. Signals reach it unless it is `pulled`.
    pub(crate) fn outlet(self, kind: &str, pulled: bool) -> (Arc<Mutex<Intake<T>>>, StageRef) {
        let p = self.pipeline();
        let mut draft = p.draft.lock();
        let name = draft.unused_name(kind);
        let id = draft.add_node(&name, NodeKind::Receiver);
        let pushed = Role::Pushed { plain: true, priority: false, untimed: false };
        let role = if pulled { Role::Pulled } else { pushed };
        let input = InPort::new("input".into(), Slot::default(), ItemType::of::<T>(), role);
        let intake = Arc::new(Mutex::new(Intake::new(Arc::clone(&input.queue))));
        draft.node(id).outlet = Some(Arc::downgrade(&intake) as _);
        // The flow may have outlived its pipeline.
        if draft.topology.output_mut(self.port).is_none() {
            input.queue.end();
        }
        let input = draft.add_input(id, input);
        draft.link(self.port, input);
        (intake, StageRef { draft: p.draft.clone(), id })
    }
}

/// A [`Stream`] of the items that leave a pipeline.
///
/// It reads the flow's pipe directly, so leaving it unread holds the pipeline back, and dropping
/// it closes that output. Items in the pipe outlive the run. The stream also ends when the run
/// fails: [`result`](Self::result) tells the two apart.
#[must_use = "dropping a receiver closes its pipe"]
pub struct Receiver<T> {
    intake: Arc<Mutex<Intake<T>>>,
    ending: Arc<Ending>,
    stage: StageRef,
}

impl<T> Receiver<T> {
    /// Waits for the next item. Returns `None` at the end.
    ///
    /// # Cancel safety
    ///
    /// A cancelled call has taken no item. The same holds for the `Stream`.
    pub async fn recv(&mut self) -> Option<T> {
        self.next().await
    }

    /// Takes the next item if one is there.
    pub fn try_recv(&mut self) -> Result<T, TryRecvError> {
        TryRecvError::of(self.poll(None))
    }

    /// Waits for the run to end, and says whether it succeeded. Read the items first: a run does
    /// not end while this pipe is full.
    ///
    /// # Cancel safety
    ///
    /// Cancelling it does not affect the run.
    pub async fn result(&self) -> Result<(), Error> {
        self.ending.wait().await
    }

    fn poll(&self, waker: Option<&Waker>) -> Poll<Option<T>> {
        self.intake.lock().poll_item(waker)
    }
}

impl<T> Stream for Receiver<T> {
    type Item = T;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        let item = ready!(self.poll(Some(cx.waker())));
        budget.made_progress();
        Poll::Ready(item)
    }
}

impl<T> Configure for Receiver<T> {
    fn __stage(&self) -> &StageRef {
        &self.stage
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.intake.lock().close();
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").finish_non_exhaustive()
    }
}
