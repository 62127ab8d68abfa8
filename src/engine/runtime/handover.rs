//! How an old stage gives its state to the one that replaces it.

use std::ops::DerefMut;

use tokio::sync::oneshot;

use crate::engine::stage::Dispatch;

/// It counts what the stage still held, whoever drops it.
pub(super) type LoanedStage = Box<dyn DerefMut<Target = dyn Dispatch> + Send>;

/// Moves state from an old stage to the one that replaces it.
pub(super) type StateTransfer = Box<dyn FnOnce(&mut dyn Dispatch, &mut dyn Dispatch) + Send>;

/// An old stage on loan to its successor. It closes in its own task, where an edit's deadline reaches it.
pub(super) struct Handover {
    pub stage: LoanedStage,
    pub back: oneshot::Sender<LoanedStage>,
}
