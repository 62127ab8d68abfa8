//! The stage behind an origin that marks its items, and sends the ticks.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::stream;
use tokio::sync::watch;

use super::{Mark, Parts};
use crate::Watermark;
use crate::prelude::*;
use crate::stages::window::time::{self, Time};
use crate::sync::{AtomicU64, Mutex, Ordering::Relaxed};

/// The most items with one tick.
const LONGEST_RUN: usize = 1024;
/// How long an origin that is silent waits before it follows the clock.
const LAG: Duration = Duration::from_millis(2);
/// The least that every platform's `SystemTime` tells apart, in nanoseconds.
const STEP: Time = 100;

/// The clock that a pipeline's taggers share. It moves only when items do.
#[derive(Clone, Default)]
pub(crate) struct Ticks(watch::Sender<u64>, Arc<AtomicU64>);

impl Ticks {
    /// A tick is long before any item's time, so to a stage that takes it for one it promises nothing.
    fn first() -> Time {
        static FIRST: std::sync::LazyLock<Time> =
            std::sync::LazyLock::new(|| time::from_system(time::to_system(-(1 << 70))));
        *FIRST
    }

    fn as_watermark(tick: u64) -> Watermark {
        Watermark::new(time::to_system(Self::first() + Time::from(tick) * STEP))
    }

    pub(super) fn read(time: SystemTime) -> Option<u64> {
        let tick = u64::try_from((time::from_system(time) - Self::first()) / STEP).ok();
        tick.filter(|&tick| tick < 1 << 56)
    }

    fn advance(&self) -> u64 {
        let mut now = 0;
        self.0.send_modify(|tick| (*tick, now) = (*tick + 1, *tick + 1));
        now
    }

    pub fn new_tag(&self) -> Arc<Tag> {
        let id = (self.1.fetch_add(1, Relaxed) % u64::from(u16::MAX / 2)) as u16 + 1;
        Arc::new(Tag { id, ended: AtomicU64::new(u64::MAX), watermark: Mutex::default() })
    }
}

/// What a tagger's items and its end are known by.
pub(crate) struct Tag {
    pub(super) id: u16,
    /// The tick behind its last item.
    pub(super) ended: AtomicU64,
    /// The last that its origin has sent, with the tick of the items before it.
    pub(super) watermark: Mutex<Option<(u64, Time)>>,
}

#[derive(Stage)]
#[signal(Watermark, on_watermark)]
#[stage(on_start = start, on_finish = finish, on_reset = reset, checkpoints = holds)]
pub(crate) struct Tagger<T> {
    #[input(on_item)]
    input: Input<T>,
    /// Takes turns with the input, so a tick leaves after each slice.
    #[feed(on_turn, inner)]
    turn: Feed<()>,
    #[feed(on_turn, inner)]
    clock: Feed<()>,
    #[output]
    out: Output<T>,
    #[context]
    cx: StageContext,
    origin_of: fn(&mut T) -> &mut crate::extend::ItemOrigin,
    ticks: Ticks,
    tag: Arc<Tag>,
    parts: Option<Parts>,
    /// The tick of the items since the last that it sent, and how many they are.
    run: Option<(u64, usize)>,
    closings: u64,
}

impl<T: Send + 'static> Tagger<T> {
    pub fn add(
        items: Flow<T>,
        origin_of: fn(&mut T) -> &mut crate::extend::ItemOrigin,
        (ticks, tag): (Ticks, Arc<Tag>),
        parts: Option<Parts>,
    ) -> Flow<T> {
        let (input, turn, clock, out, cx, run, closings) = Default::default();
        let stage =
            Self { input, turn, clock, out, cx, origin_of, ticks, tag, parts, run, closings };
        let tagged = items.then("tag", stage);
        tagged.stage_ref().assigns_watermarks();
        tagged
    }

    fn start(&mut self) -> StageResult {
        let mut clock = self.ticks.0.subscribe();
        clock.mark_changed();
        self.clock = Feed::stream(stream::unfold(clock, async |mut clock| {
            #[allow(
                clippy::disallowed_methods,
                reason = "which tagger wakes first makes no difference"
            )]
            clock.changed().await.ok()?;
            tokio::time::sleep(LAG).await;
            clock.mark_unchanged();
            Some(((), clock))
        }));
        Ok(())
    }

    #[inline]
    fn on_item(&mut self, mut item: T) -> StageResult {
        let (tick, length) = self.run.unwrap_or_else(|| {
            self.turn = Feed::iter([()]);
            (self.ticks.advance(), 0)
        });
        let (origin, mut part) = ((self.origin_of)(&mut item), 0);
        if let Some(parts) = &self.parts {
            let given = Mark(origin.mark());
            part = given.part();
            if given.count_near(self.closings) != self.closings {
                self.closings = given.count_near(self.closings);
                parts.note_tagged(given, tick);
            }
        }
        origin.set_mark(Mark::new(self.tag.id, part, tick).0);
        self.out.emit(item);
        self.run = Some((tick, length + 1));
        if length + 1 == LONGEST_RUN { self.on_turn(()) } else { Ok(()) }
    }

    fn on_turn(&mut self, (): ()) -> StageResult {
        self.run = None;
        self.cx.raise(Ticks::as_watermark(*self.ticks.0.borrow()));
        Ok(())
    }

    fn on_watermark(&mut self, watermark: &Watermark) -> StageResult {
        let tick = *self.ticks.0.borrow();
        *self.tag.watermark.lock() = Some((tick, time::from_system(watermark.time())));
        Ok(())
    }

    fn reset(&mut self) -> StageResult {
        *self.tag.watermark.lock() = None;
        Ok(())
    }

    /// A stop or an edit ends no stream: a later run or a successor goes on with it.
    fn finish(&mut self) -> StageResult {
        if !self.cx.is_stopping() {
            self.tag.ended.store(self.ticks.advance(), Relaxed);
        }
        Ok(())
    }
}
