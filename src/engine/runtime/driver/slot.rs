//! The stage that a driver runs. However it goes, what it held or had read ahead is counted.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::engine::runtime::control::Control;
use crate::engine::runtime::run::Run;
use crate::engine::stage::{Dispatch, Part, Role, Slot};
use crate::sync::Ordering;

pub(super) struct StageSlot {
    stage: Box<dyn Dispatch>,
    control: Arc<Control>,
    run: Arc<Run>,
}

impl StageSlot {
    pub fn new(stage: Box<dyn Dispatch>, control: &Arc<Control>, run: &Arc<Run>) -> Self {
        Self { stage, control: Arc::clone(control), run: Arc::clone(run) }
    }
}

impl Deref for StageSlot {
    type Target = dyn Dispatch;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &*self.stage
    }
}

impl DerefMut for StageSlot {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut *self.stage
    }
}

/// No earlier, since `on_finish`, `on_close` or a successor may still take the items.
impl Drop for StageSlot {
    fn drop(&mut self) {
        let held = self.control.cell.undelivered.lock().take();
        let mut items = held.unwrap_or(0);
        for (field, info) in self.stage.layout().fields.iter().enumerate() {
            if let Role::Feed { inner, .. } = info.role
                && let Part::Feed(feed) = self.stage.part(Slot { field, member: 0 })
            {
                items = items.saturating_add(feed.abandon(inner));
            }
        }
        self.control.cell.dropped.fetch_add(items, Ordering::Relaxed);
        let in_hand = u64::from(self.control.item_in_hand.load(Ordering::Relaxed));
        // A stage that counts what it holds includes that item, and an edit reports it apart.
        let besides = items - held.map_or(0, |held| held.min(in_hand));
        if self.control.is_aborted() {
            self.control.lost_inside.fetch_add(besides, Ordering::Relaxed);
        }
        if self.run.is_aborted() {
            let lost = held.map_or(items + in_hand, |_| items);
            self.run.lost_in_stages.fetch_add(lost, Ordering::Relaxed);
        }
    }
}
