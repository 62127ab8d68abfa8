//! The stage behind every kind of window.

use std::hash::Hash;
use std::time::SystemTime;

use super::Getter;
use super::open::{Folder, OpenWindows, Window};
use super::shape::{DAY, Period, Shape};
use super::time::{self, Clock, EARLIEST, NEVER, Time};
use crate::prelude::*;
use crate::stages::checkpoints::StateCodec;
use crate::stages::event_time::{Vigil, pass_late};
use crate::stages::{all_of, at_least_one, keep_to_limit};
use crate::{Checkpoint, SavedState, Watermark};

const CLOSED_IN_A_TURN: usize = 1024;

/// `None` without `saved`.
pub(super) type WindowsCodec<K, A> = Option<Box<dyn StateCodec<OpenWindows<K, A>>>>;

pub(super) struct Settings<T> {
    pub shape: Shape,
    pub time_of: Option<Getter<T, SystemTime>>,
    pub max_open: usize,
    pub limit: usize,
    #[cfg(feature = "record")]
    pub zone: jiff::tz::TimeZone,
}

#[derive(Stage)]
#[signal(Watermark, on_watermark)]
#[stage(on_validate = validate, on_start = start, on_finish = close_all)]
#[stage(on_checkpoint = save, on_restore = restore, on_reset = reset, on_close = close)]
pub(super) struct Windower<T, K: Hash + Eq + Clone, A> {
    #[input(on_item)]
    input: Input<T>,
    #[output]
    out: Output<Window<K, A>>,
    #[output(optional)]
    late: Output<T>,
    #[timer(on_tick)]
    timer: Timer,
    #[context]
    cx: StageContext,
    /// Only windows by the clock have one.
    clock: Option<Clock>,
    #[cfg(feature = "record")]
    calendar: Option<super::calendar::Calendar>,
    vigil: Vigil,
    settings: Settings<T>,
    key_of: Getter<T, K>,
    folder: Folder<T, A>,
    state: OpenWindows<K, A>,
    codec: WindowsCodec<K, A>,
    /// It has sent its windows, or left them to a later run.
    has_finished: bool,
}

impl<T, K: Hash + Eq + Clone, A> Windower<T, K, A> {
    pub fn new(
        settings: Settings<T>,
        key_of: Getter<T, K>,
        folder: Folder<T, A>,
        codec: WindowsCodec<K, A>,
    ) -> Self {
        let (mut state, period) =
            (OpenWindows::new(settings.shape.is_by_count()), settings.shape.period());
        // 1970 began on a Thursday.
        state.origin = if period == Some(Period::Week) { -3 * DAY } else { 0 };
        Self {
            #[cfg(feature = "record")]
            calendar: period.map(|it| {
                super::calendar::Calendar::new(settings.zone.clone(), it == Period::Month)
            }),
            vigil: Vigil::default(),
            input: Input::default(),
            out: Output::default(),
            late: Output::default(),
            timer: Timer::default(),
            cx: StageContext::default(),
            clock: None,
            settings,
            key_of,
            folder,
            state,
            codec,
            has_finished: false,
        }
    }

    fn validate(&mut self) -> StageResult {
        let Settings { shape, ref time_of, max_open, limit, .. } = self.settings;
        let timing = match (time_of, shape, &self.folder.merge) {
            (Some(_), ..) if shape.is_by_count() => {
                Err("`event_time` needs windows that are sized by a duration".into())
            }
            (None, ..) if shape.period().is_some() => {
                Err("windows that follow the calendar need `event_time`".into())
            }
            (Some(_), Shape::Session { .. }, None) => Err("an item out of order can join two \
                 sessions by event time, so use `fold_and_merge` in place of `fold`"
                .into()),
            _ => Ok(()),
        };
        all_of([
            shape.validate(),
            at_least_one("max_open", max_open),
            at_least_one("limit", limit),
            timing,
        ])
    }

    fn start(&mut self) -> StageResult {
        if self.settings.time_of.is_none() && !self.settings.shape.is_by_count() {
            let clock = self.clock.insert(Clock::not_before(self.state.now));
            // Resumed windows keep their bounds, and later ones line up with them.
            if self.state.now == EARLIEST {
                self.state.origin = clock.origin();
            }
            self.arm();
        }
        Ok(())
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        let restored = self.codec.as_ref().map_or(Ok(()), |it| it.restore(&mut self.state, saved));
        self.arm();
        restored
    }

    fn reset(&mut self) -> StageResult {
        if self.codec.is_some() {
            let new = OpenWindows::new(self.settings.shape.is_by_count());
            self.state.origin = std::mem::replace(&mut self.state, new).origin;
        }
        Ok(())
    }

    fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        self.state.now = self.clock.as_ref().map_or(self.state.now, Clock::now);
        self.codec.as_ref().map_or(Ok(()), |codec| codec.save(&mut self.state, checkpoint))
    }

    fn on_item(&mut self, item: T) -> StageResult {
        if let Some(time_of) = &mut self.settings.time_of {
            let time = time::from_system(time_of(&item));
            let time = self.plain_time(time);
            self.vigil.note_item(&mut self.timer, &self.cx);
            if self.is_late(time) {
                return pass_late(item, &mut self.late);
            }
            self.add_at(time, item);
        } else if let Some(now) = self.clock.as_ref().map(Clock::now) {
            self.advance(now);
            self.add_at(now, item);
            self.arm();
        } else {
            self.add_next(item);
        }
        while self.state.len() > self.settings.max_open
            && let Some(window) = self.state.close_due(NEVER)
        {
            self.emit(window);
        }
        keep_to_limit(self.state.len(), self.settings.limit, "open windows")
    }

    /// On the scale that the windows are kept on.
    #[inline]
    fn plain_time(&mut self, time: Time) -> Time {
        #[cfg(feature = "record")]
        if let Some(calendar) = &mut self.calendar {
            return calendar.plain_time(time);
        }
        time
    }

    #[cfg_attr(not(feature = "record"), allow(unused_mut))]
    fn emit(&mut self, mut window: Window<K, A>) {
        #[cfg(feature = "record")]
        if let Some((calendar, times)) = self.calendar.as_ref().zip(window.times.as_mut()) {
            let real = |plain| time::to_system(calendar.real_time(time::from_system(plain)));
            *times = real(times.start)..real(times.end);
        }
        self.out.emit(window);
    }

    /// Whether a window that it belongs to may have closed.
    fn is_late(&self, time: Time) -> bool {
        match self.settings.shape {
            Shape::Sliding { size, step } => {
                let size = size.length();
                time < self.state.now
                    && self.state.first_start(time, size, step.length()) + size <= self.state.now
            }
            Shape::Session { .. } => time < self.state.now,
        }
    }

    fn add_at(&mut self, time: Time, item: T) {
        let (keyed, folder) = (((self.key_of)(&item), item), &mut self.folder);
        match self.settings.shape {
            Shape::Sliding { size, step } => {
                self.state.add_at(keyed, time, (size.length(), step.length()), folder);
            }
            Shape::Session { gap } => {
                self.state.add_session(keyed, time..time + gap.length(), folder);
            }
        }
    }

    fn add_next(&mut self, item: T) {
        let (keyed, folder) = (((self.key_of)(&item), item), &mut self.folder);
        match self.settings.shape {
            Shape::Sliding { size, step } => {
                let filled = self.state.add_next(keyed, (size.length(), step.length()), folder);
                filled.into_iter().for_each(|window| self.out.emit(window));
            }
            Shape::Session { gap } => {
                let next = self.state.now + 1;
                self.state.add_session(keyed, self.state.now..next + gap.length(), folder);
                self.advance(next);
            }
        }
    }

    async fn on_watermark(&mut self, watermark: &Watermark) -> StageResult {
        if self.settings.time_of.is_some() {
            self.vigil.note_watermark();
            let now = self.plain_time(time::from_system(watermark.time()));
            self.state.now = self.state.now.max(now);
            self.close_in_turns(self.state.now, false).await;
        }
        Ok(())
    }

    async fn on_tick(&mut self) -> StageResult {
        self.vigil.look(&mut self.timer, &self.cx);
        self.follow_clock().await;
        self.arm();
        Ok(())
    }

    async fn close_all(&mut self) -> StageResult {
        self.follow_clock().await;
        if self.codec.is_none() || !self.cx.is_suspending() {
            self.close_in_turns(NEVER, self.cx.is_stopping()).await;
        }
        self.has_finished = true;
        Ok(())
    }

    fn close(&mut self) -> StageResult {
        self.cx.count_undelivered(if self.has_finished { 0 } else { self.state.items() });
        Ok(())
    }

    async fn follow_clock(&mut self) {
        if let Some(now) = self.clock.as_ref().map(Clock::now) {
            self.state.now = self.state.now.max(now);
            self.close_in_turns(self.state.now, false).await;
        }
    }

    /// A million windows may close at once, which must not keep a worker.
    async fn close_in_turns(&mut self, limit: Time, is_cut_short: bool) {
        for count in 1_usize.. {
            match self.state.close_due(limit) {
                Some(mut window) => {
                    window.partial = window.is_early() && is_cut_short;
                    self.emit(window);
                }
                None => return,
            }
            if count.is_multiple_of(CLOSED_IN_A_TURN) {
                tokio::task::yield_now().await;
            }
        }
    }

    fn advance(&mut self, now: Time) {
        // After a restart the watermarks can begin behind the saved one.
        self.state.now = self.state.now.max(now);
        self.close_until(self.state.now);
    }

    /// It need not wait for room: this only moves windows to the pipe, and no item is taken, nor
    /// window opened, while that is full.
    fn close_until(&mut self, limit: Time) {
        while let Some(window) = self.state.close_due(limit) {
            self.emit(window);
        }
    }

    fn arm(&mut self) {
        if let Some(clock) = &mut self.clock {
            clock.wake_by(&mut self.timer, self.state.next_due());
        }
    }
}
