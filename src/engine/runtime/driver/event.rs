//! What a stage can be asked to do next.

use std::sync::Arc;
use std::time::SystemTime;

use crate::engine::channel::{Envelope, Origin};
use crate::engine::runtime::alignment::Origins;
use crate::engine::runtime::checkpoints::CheckpointAction;
use crate::engine::stage::Slot;

pub(super) enum Event {
    /// `lane` is `None` for a feed.
    Items {
        slot: Slot,
        lane: Option<usize>,
        available: usize,
    },
    End(Slot),
    Timer(usize),
    Task(usize),
    Messages,
    Signal(Arc<Envelope>),
    /// As in [`Release`](crate::engine::runtime::alignment::Release).
    Silence {
        all: Origins,
        new: Vec<Origin>,
    },
    Watermark(SystemTime),
    Mail,
    CheckpointAction(CheckpointAction),
    /// The checkpoint that has waited for them can pass.
    HoldsReleased,
    /// Something changed, but no handler is due.
    Progress,
    Finish,
}
