//! The stage that pairs items that are close in time.

use std::hash::Hash;
use std::time::{Duration, SystemTime};

use super::waiting::Waiting;
use crate::prelude::*;
use crate::stages::checkpoints::StateCodec;
use crate::stages::event_time::{Vigil, pass_late};
use crate::stages::window::Getter;
use crate::stages::window::time::{self, Clock, NEVER, Time};
use crate::stages::{all_of, at_least_one, keep_to_limit, not_zero};
use crate::{Checkpoint, SavedState, Watermark};

pub(crate) type Marks<L, R> = (fn(&mut L), fn(&mut R));

pub(super) struct Settings<L, R, K> {
    pub left: Reading<L, K>,
    pub right: Reading<R, K>,
    pub within: Duration,
    pub max_items: usize,
    pub limit: usize,
    pub when_cut_short: Option<Marks<L, R>>,
    /// `None` without `saved`.
    pub codec: Option<Box<dyn StateCodec<Waiting<L, R, K>>>>,
}

/// How the items of one side are read.
pub(super) struct Reading<T, K> {
    pub key_of: Getter<T, K>,
    pub time_of: Option<Getter<T, SystemTime>>,
}

impl<T, K> Reading<T, K> {
    /// Gives the item its key and time, or gives back one that is late.
    fn admit(&mut self, item: T, now: Time) -> Result<(K, Time, T), T> {
        let time = self.time_of.as_mut().map_or(now, |of| time::from_system(of(&item)));
        if time < now { Err(item) } else { Ok(((self.key_of)(&item), time, item)) }
    }
}

#[derive(Stage)]
#[signal(Watermark, on_watermark)]
#[stage(on_validate = validate, on_start = start, on_finish = forget_all, on_close = close)]
#[stage(on_checkpoint = save, on_restore = restore, on_reset = reset)]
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
    vigil: Vigil,
    has_finished: bool,
}

impl<L: Clone, R: Clone, K: Hash + Eq + Clone> Within<L, R, K> {
    pub fn new(settings: Settings<L, R, K>) -> Self {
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
            state: Waiting::new(),
            vigil: Vigil::default(),
            has_finished: false,
        }
    }

    fn validate(&mut self) -> StageResult {
        all_of([
            not_zero("within", self.settings.within),
            at_least_one("max_items", self.settings.max_items),
        ])
    }

    fn start(&mut self) -> StageResult {
        self.clock =
            self.settings.left.time_of.is_none().then(|| Clock::not_before(self.state.now));
        self.arm();
        Ok(())
    }

    fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        self.settings.codec.as_ref().map_or(Ok(()), |codec| codec.save(&mut self.state, checkpoint))
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        let Settings { left, right, codec, .. } = &mut self.settings;
        codec.as_ref().map_or(Ok(()), |codec| codec.restore(&mut self.state, saved))?;
        // What reads the keys may keep notes on the items.
        for (lefts, rights) in self.state.by_key.values() {
            lefts.values().for_each(|kept| drop((left.key_of)(&kept.item)));
            rights.values().for_each(|kept| drop((right.key_of)(&kept.item)));
        }
        self.arm();
        Ok(())
    }

    fn reset(&mut self) -> StageResult {
        self.state = Waiting::new();
        Ok(())
    }

    fn on_left(&mut self, item: L) -> StageResult {
        self.follow_clock();
        let item = match self.settings.left.admit(item, self.state.now) {
            Ok(item) => item,
            Err(late) => return pass_late(late, &mut self.late_left),
        };
        let within = self.within();
        self.state.meet(Waiting::<L, R, K>::LEFT, item, within, |l, r| self.out.emit((l, r)));
        self.after_item()
    }

    fn on_right(&mut self, item: R) -> StageResult {
        self.follow_clock();
        let item = match self.settings.right.admit(item, self.state.now) {
            Ok(item) => item,
            Err(late) => return pass_late(late, &mut self.late_right),
        };
        let within = self.within();
        self.state.meet(Waiting::<L, R, K>::RIGHT, item, within, |r, l| self.out.emit((l, r)));
        self.after_item()
    }

    fn after_item(&mut self) -> StageResult {
        if self.clock.is_none() {
            self.vigil.note_item(&mut self.timer, &self.cx);
        }
        self.tidy();
        keep_to_limit(self.state.len(), self.settings.limit, "items that wait for partners")
    }

    async fn on_watermark(&mut self, watermark: &Watermark) -> StageResult {
        self.vigil.note_watermark();
        if self.clock.is_none() {
            let limit = self.advance(time::from_system(watermark.time()));
            self.forget_in_turns(limit, None).await;
        }
        Ok(())
    }

    fn on_tick(&mut self) -> StageResult {
        self.vigil.look(&mut self.timer, &self.cx);
        self.follow_clock();
        self.tidy();
        Ok(())
    }

    async fn forget_all(&mut self) -> StageResult {
        if self.settings.codec.is_none() || !self.cx.is_suspending() {
            let cut_short = self.cx.is_stopping().then_some(self.settings.when_cut_short);
            self.forget_in_turns(NEVER, cut_short.flatten()).await;
        }
        self.has_finished = true;
        Ok(())
    }

    fn close(&mut self) -> StageResult {
        self.cx.count_undelivered(if self.has_finished { 0 } else { self.state.unpaired() });
        Ok(())
    }

    fn within(&self) -> Time {
        time::nanos(self.settings.within)
    }

    fn follow_clock(&mut self) {
        if let Some(now) = self.clock.as_ref().map(Clock::now) {
            let limit = self.advance(now);
            self.forget(limit, None, usize::MAX);
        }
    }

    /// Gives the time up to which items have had their chance.
    fn advance(&mut self, now: Time) -> Time {
        // After a restart the watermarks can begin behind the saved one.
        self.state.now = self.state.now.max(now);
        self.state.now - self.within() - 1
    }

    /// Says whether that was all.
    fn forget(&mut self, limit: Time, marks: Option<Marks<L, R>>, most: usize) -> bool {
        let ((left, right), state) = (marks.unzip(), &mut self.state);
        state.forget(Waiting::<L, R, K>::LEFT, limit, left, &mut self.unmatched_left, most)
            && state.forget(
                Waiting::<L, R, K>::RIGHT,
                limit,
                right,
                &mut self.unmatched_right,
                most,
            )
    }

    /// A million items may be due at once, which must not keep a worker.
    async fn forget_in_turns(&mut self, limit: Time, marks: Option<Marks<L, R>>) {
        while !self.forget(limit, marks, 1024) {
            tokio::task::yield_now().await;
        }
    }

    /// Keeps to `max_items`, and sets the timer for the oldest item.
    fn tidy(&mut self) {
        if self.state.len() > self.settings.max_items {
            let [left, right] = self.state.oldest().map(|time| time.unwrap_or(NEVER));
            if left <= right {
                self.state.forget_one(Waiting::<L, R, K>::LEFT, NEVER);
            } else {
                self.state.forget_one(Waiting::<L, R, K>::RIGHT, NEVER);
            }
            // Paired or not, it may miss a partner.
            self.cx.count_dropped(1);
        }
        self.arm();
    }

    fn arm(&mut self) {
        let (within, oldest) = (self.within(), self.state.oldest().into_iter().flatten().min());
        if let Some(clock) = &mut self.clock {
            clock.wake_by(&mut self.timer, oldest.map(|time| time + within + 1));
        }
    }
}
