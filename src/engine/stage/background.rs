//! A stage's feeds and tasks as a whole: what it has under way between two handlers.

use std::sync::Arc;
use std::task::Waker;

use super::erased::AnyTasks;
use super::owner::{Owner, Wave};
use super::{
    Call, Dispatch, Holds, Hook, Layout, Leftovers, Part, Role, Slot, StageCell, StageHandle,
};
use crate::engine::error::{StageError, StageResult};
use crate::sync::Ordering;

/// What a handler was called for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occasion {
    /// An input's item, or a message.
    Arrival,
    /// An item of the feed, or a result of the tasks, in this field.
    OwnItem(usize),
    /// A hook in which the stage ends or starts over, and so drops what it has under way.
    Reset,
    Other,
}

impl Occasion {
    pub fn of(call: &Call<'_, '_>) -> Self {
        match call {
            Call::Task(field) => Self::OwnItem(*field),
            Call::Hook(Hook::Rewind | Hook::Reset | Hook::Finish | Hook::Close) => Self::Reset,
            _ => Self::Other,
        }
    }

    /// Whether the stage's error policy applies.
    pub fn is_an_item(self) -> bool {
        matches!(self, Self::Arrival | Self::OwnItem(_))
    }
}

pub(crate) struct Background {
    /// `None` if it has neither.
    owner: Option<Arc<Owner>>,
    has_tasks: bool,
}

impl Background {
    pub fn new(layout: &Layout, cell: &Arc<StageCell>) -> Self {
        let has_tasks = layout.slots(|role| role == Role::Tasks).next().is_some();
        let has_feeds = layout.slots(|role| matches!(role, Role::Feed { .. })).next().is_some();
        let owner = (has_tasks || has_feeds).then(|| {
            let (overwritten, tickets) = Default::default();
            Arc::new(Owner { stage: StageHandle(Arc::clone(cell)), overwritten, tickets })
        });
        Self { owner, has_tasks }
    }

    /// After each handler: takes on what it has assigned, and fails if that has cost items.
    #[inline]
    pub fn adopt(
        &self,
        stage: &mut dyn Dispatch,
        layout: &Layout,
        occasion: Occasion,
    ) -> StageResult {
        let Some(owner) = &self.owner else { return Ok(()) };
        for slot in layout.slots(|role| matches!(role, Role::Feed { .. } | Role::Tasks)) {
            match stage.part(slot) {
                Part::Feed(feed) => feed.adopt(owner, slot.field),
                Part::Tasks(tasks) => tasks.adopt(owner, slot.field),
                _ => {}
            }
        }
        if self.has_tasks {
            owner.tickets.lock().in_hand = None;
        }
        if owner.overwritten.iter().all(|field| field.load(Ordering::Relaxed) == 0) {
            return Ok(());
        }
        let [maybe, surely] = owner.overwritten.each_ref().map(|it| it.swap(0, Ordering::Relaxed));
        // A timer, or the feed's own handler, that drops a connection does so on purpose.
        let field = match occasion {
            Occasion::OwnItem(own) if maybe == own + 1 => surely,
            Occasion::Arrival | Occasion::OwnItem(_) => maybe.max(surely),
            Occasion::Other => surely,
            Occasion::Reset => 0,
        };
        let Some(field) = field.checked_sub(1).map(|field| &layout.fields[field]) else {
            return Ok(());
        };
        let advice = match field.role {
            Role::Tasks => "Call its `cancel` first, if that is meant",
            _ => "Use `Tasks` for work that overlaps, or `Feed::replace` if that is meant",
        };
        let why =
            format!("`{}` was assigned anew before it had ended, which loses items", field.name);
        Err(StageError::fatal(format!("{why}. {advice}")))
    }

    #[inline]
    fn find_tasks(
        &self,
        stage: &mut dyn Dispatch,
        layout: &Layout,
        mut wanted: impl FnMut(&mut dyn AnyTasks) -> bool,
    ) -> Option<usize> {
        let is_wanted =
            |slot: &Slot| if let Part::Tasks(it) = stage.part(*slot) { wanted(it) } else { false };
        let found = self.has_tasks.then(|| layout.slots(|it| it == Role::Tasks).find(is_wanted))?;
        found.map(|slot| slot.field)
    }

    /// A field of tasks that has a result.
    #[inline]
    pub fn poll(&self, stage: &mut dyn Dispatch, layout: &Layout, waker: &Waker) -> Option<usize> {
        self.find_tasks(stage, layout, |tasks| tasks.poll(waker))
    }

    #[inline]
    pub fn is_full(&self, stage: &mut dyn Dispatch, layout: &Layout) -> bool {
        self.find_tasks(stage, layout, |tasks| tasks.is_full()).is_some()
    }

    pub fn is_busy(&self, stage: &mut dyn Dispatch, layout: &Layout) -> bool {
        self.find_tasks(stage, layout, |tasks| tasks.len() > 0).is_some()
    }

    /// The tasks since the last call.
    pub fn take_wave(&self) -> Wave {
        let owner = self.owner.as_ref().filter(|_| self.has_tasks);
        let wave = owner.map(|owner| std::mem::take(&mut owner.tickets.lock().wave));
        wave.map(|wave| Wave(Arc::downgrade(&wave))).unwrap_or_default()
    }

    /// The holds that the stage and its tasks have taken since the last call.
    pub fn take_holds(&self, stage: &mut dyn Dispatch, context: Option<Slot>) -> [Holds; 2] {
        let own = match context.map(|slot| stage.part(slot)) {
            Some(Part::Context(context)) => context.take_holds(),
            _ => Holds::default(),
        };
        let owner = self.owner.as_ref().filter(|_| self.has_tasks);
        [own, owner.map(|it| std::mem::take(&mut it.tickets.lock().holds)).unwrap_or_default()]
    }

    /// For a stage that is about to be dropped: what it has given back, what its feeds have taken in,
    /// and the count of its tasks.
    pub fn abandon(stage: &mut dyn Dispatch, layout: &Layout) -> Leftovers {
        let mut left = Leftovers::default();
        for (field, info) in layout.fields.iter().enumerate() {
            let count = match (info.role, stage.part(Slot { field, member: 0 })) {
                (Role::Feed { inner, .. }, Part::Feed(feed)) => {
                    feed.abandon(inner, &mut |items| left.items.push_back(items))
                }
                (_, Part::Tasks(tasks)) => tasks.len() as u64,
                (_, Part::Context(context)) => {
                    left.put_ahead(std::mem::take(&mut *context.leftovers.lock()));
                    0
                }
                _ => 0,
            };
            left.count = left.count.saturating_add(count);
        }
        left
    }
}
