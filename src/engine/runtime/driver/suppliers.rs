//! Choosing the input or the feed whose items come next.
//!
//! The pipes that close a loop come first, then the inputs with priority. The others and the feeds
//! take turns.

use std::task::Waker;

use super::event::Event;
use super::wiring::Wiring;
use crate::engine::seam::{self, Choice};
use crate::engine::stage::{Dispatch, FeedHead, Layout, Part, Role, Slot, StageCell};
use crate::sync::Ordering;

pub(super) struct Suppliers {
    feeds: Vec<FeedState>,
    /// The lane, or past them the feed, to be asked first for items.
    turn: usize,
}

/// A feed as it was at the last look.
struct FeedState {
    slot: Slot,
    available: usize,
    ended: bool,
}

impl Suppliers {
    pub fn of(layout: &Layout) -> Self {
        let feeds = layout.slots(|role| matches!(role, Role::Feed { .. }));
        let feeds = feeds.map(|slot| FeedState { slot, available: 0, ended: false }).collect();
        Self { feeds, turn: 0 }
    }

    #[inline]
    pub fn has_feeds(&self) -> bool {
        !self.feeds.is_empty()
    }

    #[inline]
    pub fn feeds_have_ended(&self) -> bool {
        self.feeds.iter().all(|feed| feed.ended)
    }

    /// Notes which feeds have items, and stops at the first that has just run out. `stopped` is the
    /// cell of a source that a shutdown has reached.
    #[inline]
    pub fn read_feeds(
        &mut self,
        stage: &mut dyn Dispatch,
        stopped: Option<&StageCell>,
        waker: &Waker,
        wanted: usize,
    ) -> Option<Event> {
        for state in &mut self.feeds {
            let Part::Feed(feed) = stage.part(state.slot) else { continue };
            if let Some(cell) = stopped.filter(|_| feed.stop()) {
                cell.was_stopped_early.store(true, Ordering::Relaxed);
            }
            (state.available, state.ended) = match feed.head(waker, wanted) {
                FeedHead::Items(count) => (count, false),
                FeedHead::Empty => (0, false),
                FeedHead::JustEnded => return Some(Event::End(state.slot)),
                FeedHead::Unset => (0, true),
            };
        }
        None
    }

    #[inline]
    pub fn next(&mut self, wiring: &Wiring, layout: &Layout) -> Option<Event> {
        let lanes = &wiring.pushed;
        let count = lanes.len() + self.feeds.len();
        if count > 1 {
            self.turn = seam::choose(Choice::Supplier(count)).unwrap_or(self.turn);
        }
        let has_items = |index: &usize| match lanes.get(*index) {
            Some(lane) => lane.has_items,
            None => self.feeds[index - lanes.len()].available > 0,
        };
        let in_turn = || (self.turn..count).chain(0..self.turn).filter(has_items);
        let closes_loop = |index: &usize| lanes.get(*index).is_some_and(|lane| lane.closes_loop);
        let returning = wiring.membership.as_ref().and_then(|_| in_turn().find(closes_loop));
        let has_priority = |index: &usize| {
            let role = layout.fields[lanes[*index].slot.field].role;
            matches!(role, Role::Pushed { priority: true, .. })
        };
        let preferred = returning.or_else(|| (0..lanes.len()).filter(has_items).find(has_priority));
        let index = preferred.or_else(|| in_turn().next())?;
        if preferred.is_none() {
            self.turn = index + 1;
        }
        Some(match lanes.get(index) {
            Some(lane) => Event::Items {
                slot: lane.slot,
                lane: Some(index),
                available: lane.credit().map_or(0, |credit| credit.depth()),
            },
            None => {
                let feed = &self.feeds[index - lanes.len()];
                Event::Items { slot: feed.slot, lane: None, available: feed.available }
            }
        })
    }
}
