//! Raising watermarks from the times of items.
//!
//! For one stream, every advance is raised at once. Putting it off while input waits would be faster,
//! but timers, expiry and limits downstream would then give results that depend on scheduling.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::tracker::{RESTS_TO_IDLE, Standing};
use super::{Mark, Ticks, Tracker};
use crate::Watermark;
use crate::extend::system_time;
use crate::prelude::*;
use crate::stages::not_zero;
use crate::stages::window::time::{self, EARLIEST, Time};

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// After so many looks, a stream that holds the others up is reported.
const LOOKS_TO_REPORT: u32 = 20;

/// How [`Flow::watermarks_with`] raises them.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Watermarks {
    lateness: Duration,
    idle: Option<Duration>,
    max_ahead: Duration,
    /// They are raised only at multiples of this, since each one ends a chunk of items.
    pub(crate) grid: Duration,
    /// How far past the latest item they must be for its stage to hold nothing.
    pub(crate) reach: Duration,
    /// An idle input goes on past that, since another may depend on it.
    pub(crate) keeps_up: bool,
}

impl Watermarks {
    /// They trail the latest event time so far by `lateness`.
    pub fn new(lateness: Duration) -> Self {
        let max_ahead = Duration::from_secs(3600);
        let (grid, reach) = Default::default();
        Self { lateness, idle: None, max_ahead, grid, reach, keeps_up: true }
    }

    /// When no item has come for this long, they follow the system's clock, `idle` and `lateness`
    /// behind it. So windows close, and items from before that time are then late.
    pub fn idle(self, idle: Duration) -> Self {
        Self { idle: Some(idle), ..self }
    }

    /// Sets how far an item may be dated ahead of the system's clock. The default is an hour. One
    /// that is further ahead would make all others late, so it is an error.
    pub fn max_ahead(self, max_ahead: Duration) -> Self {
        Self { max_ahead, ..self }
    }

    pub(crate) fn horizon(&self) -> Horizon {
        Horizon { margin: self.max_ahead, known: EARLIEST }
    }
}

/// The latest time that an item may have.
pub(crate) struct Horizon {
    margin: Duration,
    known: Time,
}

impl Horizon {
    #[inline]
    pub fn check(&mut self, time: SystemTime) -> Result<(), String> {
        self.check_nanos(time::from_system(time))
    }

    #[inline]
    fn check_nanos(&mut self, time: Time) -> Result<(), String> {
        if time <= self.known { Ok(()) } else { self.look(time) }
    }

    #[cold]
    fn look(&mut self, time: Time) -> Result<(), String> {
        #[allow(clippy::disallowed_methods, reason = "a simulation's day may be before real data")]
        let now = time::from_system(system_time().max(SystemTime::now()));
        self.known = now + time::nanos(self.margin);
        if time <= self.known {
            return Ok(());
        }
        let lead = match (time - now) / 60_000_000_000 {
            minutes @ ..2880 => format!("{minutes} minutes"),
            minutes => format!("{} days", minutes / 1440),
        };
        Err(format!(
            "its time is {lead} ahead of the clock, which would make the others late. \
             If that is right, raise `max_ahead`"
        ))
    }
}

/// Where the watermark goes.
enum Outlet<T> {
    Raised,
    /// Into each item. Those from above then pass.
    Noted(fn(&mut T, SystemTime)),
}

#[derive(Stage)]
#[signal(Watermark, on_tick)]
#[stage(on_validate = validate, on_start = start, on_finish = finish, on_reset = reset)]
#[stage(checkpoints = holds)]
struct Assigner<T, F: FnMut(&T) -> (SystemTime, Mark)> {
    #[input(on_item)]
    input: Input<T>,
    #[output]
    out: Output<T>,
    #[timer(on_rest)]
    rest: Timer,
    #[timer(on_look)]
    look: Timer,
    #[context]
    cx: StageContext,
    read: F,
    options: Watermarks,
    horizon: Horizon,
    tracker: Tracker,
    outlet: Outlet<T>,
    reached: Time,
    /// Keeps the stages below from taking its own for idle.
    hold: Option<Arc<()>>,
    /// The slowest stream's time, and for how many looks it has been behind the others there.
    stuck: (Time, u32),
}

impl<T, F: FnMut(&T) -> (SystemTime, Mark)> Assigner<T, F> {
    fn validate(&mut self) -> StageResult {
        self.options.idle.map_or(Ok(()), |idle| not_zero("idle", idle))
    }

    fn start(&mut self) -> StageResult {
        if let Some(idle) = self.options.idle {
            self.rest.every((idle / RESTS_TO_IDLE).max(Duration::from_millis(1)));
        }
        Ok(())
    }

    #[inline]
    fn on_item(&mut self, mut item: T) -> StageResult {
        let (time, mark) = (self.read)(&item);
        let time = time::from_system(time);
        self.horizon.check_nanos(time)?;
        if let (Outlet::Noted(note), true) = (&self.outlet, self.reached > EARLIEST) {
            note(&mut item, time::to_system(self.reached));
        }
        self.out.emit(item);
        if self.hold.is_none() && matches!(self.outlet, Outlet::Raised) {
            self.hold = Some(self.tracker.timeline.hold());
        }
        self.tracker.follow_plan();
        let before = self.tracker.note(mark, time);
        if self.tracker.is_simple() {
            if time > before {
                self.raise(time - self.tracker.disorder());
            }
            return Ok(());
        }
        if !self.look.is_set() {
            self.look.every(LOOK_EVERY);
        }
        // Only the slowest stream moves the watermark.
        if time > before && before <= self.stuck.0 {
            self.advance();
        }
        Ok(())
    }

    fn on_tick(&mut self, watermark: &Watermark) -> StageResult {
        self.tracker.follow_plan();
        if let Some(tick) = Ticks::read(watermark.time()).filter(|_| self.tracker.is_tagged()) {
            self.tracker.confirm(tick);
            self.advance();
        }
        Ok(())
    }

    fn on_rest(&mut self) -> StageResult {
        self.tracker.follow_plan();
        self.tracker.rest();
        self.advance();
        Ok(())
    }

    fn on_look(&mut self) -> StageResult {
        self.tracker.follow_plan();
        let Some(slowest) = self.advance() else { return Ok(()) };
        if self.tracker.latest > self.stuck.0 && self.tracker.has_a_live_origin() {
            self.stuck.1 = self.stuck.1.saturating_add(1);
        }
        if self.stuck.1 == LOOKS_TO_REPORT && self.options.idle.is_none() {
            tracing::warn!(
                "{slowest} has brought no later time for 5 s, so no window closes while the other \
                 sources go on. To go on without a silent source, set `idle`"
            );
        }
        Ok(())
    }

    /// Gives the name of the slowest stream.
    fn advance(&mut self) -> Option<String> {
        let (latest, has_begun) = (self.tracker.latest, self.tracker.has_begun());
        match self.tracker.standing() {
            Standing::At(time, name) => {
                if time != self.stuck.0 {
                    self.stuck = (time, 0);
                }
                self.raise(time);
                return Some(name);
            }
            Standing::Idle => {
                let Watermarks { idle, lateness, reach, keeps_up, .. } = self.options;
                let now = time::from_system(system_time()) - time::nanos(idle.unwrap_or_default());
                let closes_all = latest.saturating_add(time::nanos(reach) + time::nanos(lateness));
                // With no item yet there is nothing to close.
                if latest > EARLIEST || (keeps_up && has_begun) {
                    self.raise(if keeps_up { now } else { now.min(closes_all) }.max(latest));
                }
                self.hold.take_if(|_| now >= closes_all);
                self.stuck = (Time::MAX, 0);
            }
            Standing::Ended => self.stuck = (Time::MAX, 0),
        }
        None
    }

    #[inline]
    fn raise(&mut self, time: Time) {
        if time == EARLIEST || self.tracker.is_changing {
            return;
        }
        let (behind, grid) =
            (time - time::nanos(self.options.lateness), time::nanos(self.options.grid));
        if behind < self.reached.saturating_add(grid.max(1)) {
            return;
        }
        self.reached = if grid > 0 { behind - behind.rem_euclid(grid) } else { behind };
        if let Outlet::Raised = self.outlet {
            self.cx.raise(Watermark::new(time::to_system(self.reached)));
        }
    }

    fn finish(&mut self) -> StageResult {
        self.reset()
    }

    fn reset(&mut self) -> StageResult {
        self.tracker.forget();
        (self.reached, self.hold, self.stuck) = (EARLIEST, None, (EARLIEST, 0));
        Ok(())
    }
}

/// With `note`, it raises none, and writes the watermark into each item.
pub(crate) fn assign<T: Send + 'static>(
    items: Flow<T>,
    read: impl FnMut(&T) -> (SystemTime, Mark) + Send + 'static,
    (options, tracker): (Watermarks, Tracker),
    note: Option<fn(&mut T, SystemTime)>,
) -> Flow<T> {
    let (input, out, rest, look, cx) = Default::default();
    let (horizon, outlet) = (options.horizon(), note.map_or(Outlet::Raised, Outlet::Noted));
    let (reached, stuck) = (EARLIEST, (EARLIEST, 0));
    let stage = Assigner {
        input,
        out,
        rest,
        look,
        cx,
        read,
        options,
        horizon,
        tracker,
        outlet,
        reached,
        hold: None,
        stuck,
    };
    let items = items.then("watermarks", stage);
    if note.is_none() {
        items.stage_ref().assigns_watermarks();
    }
    items
}

impl<T: Send + 'static> Flow<T> {
    /// Raises [`Watermark`]s that trail the latest event time so far by `lateness`, in place of
    /// those from above. Give each source its own, before they are merged.
    ///
    /// Emits every item unchanged, and a watermark behind each one that is the latest so far.
    /// Backpressures when its output is full. Finishes with its input. An item that is dated more
    /// than an hour ahead of the clock is an error under the stage's policy.
    ///
    /// Items travel in chunks only between watermarks. In a fast flow, let `time` round down, say
    /// to the second, so that there are fewer.
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # use std::time::{Duration, UNIX_EPOCH};
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let time = |second: &u64| UNIX_EPOCH + Duration::from_secs(*second);
    /// let p = Pipeline::new();
    /// let seconds = p.iter([1, 62, 58, 70]).watermarks(time, Duration::from_secs(5));
    /// let minutes = seconds.tumbling_window(Duration::from_secs(60)).event_time(time).collect();
    /// let minutes = minutes.map(|minute| minute.into_value()).collect::<Vec<_>>();
    /// p.run().await?;
    /// assert_eq!(minutes.get()?, [[1, 58], [62, 70]]);
    /// # Ok(()) }
    /// ```
    pub fn watermarks(
        self,
        time: impl FnMut(&T) -> SystemTime + Send + 'static,
        lateness: Duration,
    ) -> Self {
        self.watermarks_with(time, Watermarks::new(lateness))
    }

    /// Like [`watermarks`](Self::watermarks), with more options.
    pub fn watermarks_with(
        self,
        mut time: impl FnMut(&T) -> SystemTime + Send + 'static,
        options: Watermarks,
    ) -> Self {
        assign(self, move |item| (time(item), Mark::default()), (options, Tracker::default()), None)
    }
}
