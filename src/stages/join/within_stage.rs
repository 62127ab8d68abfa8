//! The stage that pairs items that are close in time.

use std::hash::Hash;
use std::time::{Duration, SystemTime};

use super::side::Side;
use crate::Watermark;
use crate::prelude::*;
use crate::stages::window::Getter;
use crate::stages::window::time::{self, Clock, EARLIEST, NEVER, Time};
use crate::stages::{all_of, at_least_one, not_zero};

pub(super) struct Settings<L, R, K> {
    pub left: Reading<L, K>,
    pub right: Reading<R, K>,
    pub within: Duration,
    pub max_items: usize,
}

/// How the items of one side are read.
pub(super) struct Reading<T, K> {
    pub key_of: Getter<T, K>,
    pub time_of: Option<Getter<T, SystemTime>>,
}

impl<T, K> Reading<T, K> {
    /// Gives the item its key and time, or sends it to `late`.
    fn admit(&mut self, item: T, now: Time, late: &mut Output<T>) -> Option<(K, Time, T)> {
        let time = self.time_of.as_mut().map_or(now, |of| time::from_system(of(&item)));
        if time < now {
            late.emit(item);
            return None;
        }
        Some(((self.key_of)(&item), time, item))
    }
}

/// All that the stage remembers.
struct Waiting<L, R, K> {
    left: Side<K, L>,
    right: Side<K, R>,
    /// The watermark or the clock.
    now: Time,
}

#[derive(Stage)]
#[signal(Watermark, on_watermark)]
#[stage(on_validate = validate, on_start = start, on_finish = forget_all, on_close = close)]
pub(super) struct Within<L: Clone, R: Clone, K: Hash + Eq + Clone> {
    #[input(on_left)]
    left: Input<L>,
    #[input(on_right)]
    right: Input<R>,
    #[output]
    out: Output<(L, R)>,
    #[output(optional)]
    late_left: Output<L>,
    #[output(optional)]
    late_right: Output<R>,
    #[output(optional)]
    unmatched_left: Output<L>,
    #[output(optional)]
    unmatched_right: Output<R>,
    #[timer(on_tick)]
    timer: Timer,
    #[context]
    cx: StageContext,
    /// `None` by event time.
    clock: Option<Clock>,
    settings: Settings<L, R, K>,
    state: Waiting<L, R, K>,
}

impl<L: Clone, R: Clone, K: Hash + Eq + Clone> Within<L, R, K> {
    pub fn new(settings: Settings<L, R, K>) -> Self {
        let state = Waiting { left: Side::default(), right: Side::default(), now: EARLIEST };
        Self {
            left: Input::default(),
            right: Input::default(),
            out: Output::default(),
            late_left: Output::default(),
            late_right: Output::default(),
            unmatched_left: Output::default(),
            unmatched_right: Output::default(),
            timer: Timer::default(),
            cx: StageContext::default(),
            clock: None,
            settings,
            state,
        }
    }

    fn validate(&mut self) -> StageResult {
        all_of([
            not_zero("within", self.settings.within),
            at_least_one("max_items", self.settings.max_items),
        ])
    }

    fn start(&mut self) -> StageResult {
        self.clock = self.settings.left.time_of.is_none().then(Clock::start);
        Ok(())
    }

    fn on_left(&mut self, item: L) -> StageResult {
        self.follow_clock();
        if let Some(item) = self.settings.left.admit(item, self.state.now, &mut self.late_left) {
            let within = self.within();
            self.state.left.meet(item, &mut self.state.right, within, |l, r| self.out.emit((l, r)));
        }
        self.tidy();
        Ok(())
    }

    fn on_right(&mut self, item: R) -> StageResult {
        self.follow_clock();
        if let Some(item) = self.settings.right.admit(item, self.state.now, &mut self.late_right) {
            let within = self.within();
            self.state.right.meet(item, &mut self.state.left, within, |r, l| self.out.emit((l, r)));
        }
        self.tidy();
        Ok(())
    }

    fn on_watermark(&mut self, watermark: &Watermark) -> StageResult {
        if self.clock.is_none() {
            self.advance(time::from_system(watermark.time()));
        }
        Ok(())
    }

    fn on_tick(&mut self) -> StageResult {
        self.follow_clock();
        self.tidy();
        Ok(())
    }

    fn forget_all(&mut self) -> StageResult {
        self.forget(NEVER);
        Ok(())
    }

    fn close(&mut self) -> StageResult {
        self.cx.count_undelivered(self.state.left.unpaired() + self.state.right.unpaired());
        Ok(())
    }

    fn within(&self) -> Time {
        time::nanos(self.settings.within)
    }

    fn follow_clock(&mut self) {
        if let Some(now) = self.clock.as_ref().map(Clock::now) {
            self.advance(now);
        }
    }

    fn advance(&mut self, now: Time) {
        self.state.now = now;
        self.forget(now - self.within() - 1);
    }

    fn forget(&mut self, limit: Time) {
        self.state.left.forget(limit, &mut self.unmatched_left);
        self.state.right.forget(limit, &mut self.unmatched_right);
    }

    /// Keeps to `max_items`, and sets the timer for the oldest item.
    fn tidy(&mut self) {
        let (within, Waiting { left, right, .. }) = (self.within(), &mut self.state);
        if left.len() + right.len() > self.settings.max_items {
            let from_left = left.oldest().unwrap_or(NEVER) <= right.oldest().unwrap_or(NEVER);
            if from_left {
                left.forget_one(NEVER);
            } else {
                right.forget_one(NEVER);
            }
            // Paired or not, it may miss a partner.
            self.cx.count_dropped(1);
        }
        if let Some(clock) = &mut self.clock {
            let oldest = left.oldest().into_iter().chain(right.oldest()).min();
            clock.wake_by(&mut self.timer, oldest.map(|time| time + within + 1));
        }
    }
}
