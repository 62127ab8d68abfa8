//! What a stage's loop remembers between two events.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::SystemTime;

use crate::engine::channel::{Envelope, Origin};
use crate::engine::graph::Restarter;
use crate::engine::runtime::checkpoints::{Barrier, Outlook};
use crate::engine::state::SavedState;

pub(super) struct Lifecycle {
    pub restarter: Option<Restarter>,
    pub may_restart: bool,
    /// It has been started and not yet closed.
    pub open: bool,
    /// Its state came from the stage that it replaced.
    pub inherited: bool,
    /// It is a source that was removed while it waited to start, and never will.
    pub has_stood_down: bool,
    pub finish_requested: bool,
}

impl Lifecycle {
    pub fn new(restarter: Option<Restarter>) -> Self {
        Self {
            restarter,
            may_restart: true,
            open: false,
            inherited: false,
            has_stood_down: false,
            finish_requested: false,
        }
    }
}

/// The signals that leave the stage.
#[derive(Default)]
pub(super) struct Outgoing {
    /// The one being handled, which goes on even if the stage must be restarted.
    pub in_hand: Option<Arc<Envelope>>,
    /// For each origin, the number of the last one sent on, for an output added later.
    pub forwarded: BTreeMap<Origin, u64>,
    /// The last of each that went out, likewise.
    pub silence: Option<Arc<Envelope>>,
    pub watermark: Option<SystemTime>,
    /// The origins whose farewell it has absorbed.
    pub absorbed: BTreeSet<Origin>,
}

#[derive(Default)]
pub(super) struct CheckpointStatus {
    /// The coordinator's version when it last had nothing for this stage.
    pub version: u64,
    /// A lane has moved on since then.
    pub stale: bool,
    /// A handler has run since the stage last saved.
    pub dirty: bool,
    pub outlook: Outlook,
    /// The checkpoint that waits for the stage's holds. It takes no input meanwhile.
    pub waiting: Option<Barrier>,
    /// The stage has taken no item since it was restored.
    pub is_fresh: bool,
    /// What it is to start from, if it replaces other stages.
    pub handed: Vec<SavedState>,
    /// Its `#[state]` fields as they were made.
    pub initial: Option<SavedState>,
}
