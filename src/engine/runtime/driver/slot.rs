//! The stage that a driver runs. However it goes, what it held or had read ahead is counted.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::engine::error::{Items, Undelivered};
use crate::engine::graph::StageId;
use crate::engine::runtime::control::Control;
use crate::engine::runtime::run::Run;
use crate::engine::stage::{Background, Dispatch};
use crate::sync::Ordering;

pub(super) struct StageSlot {
    id: StageId,
    stage: Box<dyn Dispatch>,
    control: Arc<Control>,
    run: Arc<Run>,
    /// The messages that it will not handle, one in each.
    pub told: Vec<Items>,
    /// For a stage that stops alone.
    pub taker: Option<Undelivered>,
}

impl StageSlot {
    pub fn new(
        id: StageId,
        stage: Box<dyn Dispatch>,
        control: &Arc<Control>,
        run: &Arc<Run>,
    ) -> Self {
        Self {
            id,
            stage,
            control: Arc::clone(control),
            run: Arc::clone(run),
            told: Vec::new(),
            taker: None,
        }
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
        let layout = self.stage.layout();
        let left = Background::abandon(&mut *self.stage, &layout);
        let items =
            left.count.saturating_add(held.unwrap_or(0)).saturating_add(self.told.len() as u64);
        if let Some(taker) = self.taker.clone().or_else(|| self.run.ending.scope.undelivered.get())
        {
            let all = left.items.into_iter().chain(self.told.drain(..));
            all.for_each(|items| taker.add(self.id, false, items));
        }
        self.control.cell.dropped.fetch_add(items, Ordering::Relaxed);
        let in_hand = u64::from(self.control.item_in_hand.load(Ordering::Relaxed));
        // A stage that counts what it holds includes that item, and an edit reports it apart.
        let besides = items - held.map_or(0, |held| held.min(in_hand));
        if self.control.is_aborted() || self.taker.is_some() {
            self.control.lost_inside.fetch_add(besides, Ordering::Relaxed);
        }
        if self.run.is_aborted() {
            let lost = held.map_or(items + in_hand, |_| items);
            self.run.lost_in_stages.fetch_add(lost, Ordering::Relaxed);
        }
    }
}
