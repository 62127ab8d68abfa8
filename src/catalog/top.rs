//! Keeping the best records of each key: `top`, and the stage that `unique` shares with it.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::{
    EventTime, Failures, Keys, Limit, Order, Stamped, compare, holds_records, keeps_its_records,
    remembers, stamp,
};
use crate::config::{Build, FieldRule, KeyShare, Problem, StageType};
use crate::extend::system_time;
use crate::prelude::*;
use crate::record::{Record, Text, Value};
use crate::stages::keep_to_limit;
use crate::stages::window::time::{EARLIEST, Time, from_system, nanos};
use crate::stages::window::timer_queue::TimerQueue;
use crate::{Checkpoint, SavedState, StateMap, Watermark};

/// Keeps the first few records in an order, and emits them when its input ends.
///
/// It gives what `sort` and `take` would, for each group, and keeps only about twice that many.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Top {
    /// How many records of each group pass.
    count: NonZeroUsize,
    /// The fields to rank by. A `-` puts the largest first, as in `[-price, name]`.
    order: Vec<Text>,
    /// The fields in which the records of a group agree.
    #[serde(default)]
    by: Vec<Text>,
    /// Also passes those that are level with the last.
    #[serde(default)]
    ties: bool,
    /// Says that records come in the rising order of `by`, as windows do by `end`. A group then
    /// leaves when the next begins, so the input needs no end.
    #[serde(default)]
    sorted: bool,
    /// Fails the run if it would keep more records. The default is 10,000,000.
    limit: Option<Limit>,
}

impl StageType for Top {
    fn keys(&self) -> Option<&[Text]> {
        Some(&self.by)
    }

    fn output_fields(&self) -> FieldRule {
        FieldRule::unchanged()
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let Self { count, ties, sorted, .. } = *self;
        super::common::listed("order", &self.order)?;
        let choice =
            Choice::Best { order: Order::new(&self.order)?, count: count.get(), ties, sorted };
        let shape = format!(
            "the top {count} (ties: {ties}) in the order {:?} by {:?}",
            self.order, self.by
        );
        rank(cx, &self.by, choice, (None, None), Limit::or_default(self.limit), shape)
    }
}

/// Which records of a key pass.
pub(super) enum Choice {
    /// It passes at once.
    First,
    Latest,
    Best {
        order: Order,
        count: usize,
        ties: bool,
        sorted: bool,
    },
}

impl Choice {
    pub fn best(order: Order) -> Self {
        Self::Best { order, count: 1, ties: false, sorted: false }
    }

    /// Leaves the records that would pass, in their order.
    fn trim(&self, kept: &mut Vec<(Box<[Value]>, Record)>) {
        let Self::Best { order, count, ties, .. } = self else { return };
        kept.sort_by(|a, b| order.compare(&a.0, &b.0));
        if let Some((best, rest)) = kept.split_at_checked(*count) {
            let is_level =
                |it: &&(Box<[Value]>, _)| *ties && order.compare(&it.0, &best[count - 1].0).is_eq();
            kept.truncate(count + rest.iter().take_while(is_level).count());
        }
    }
}

/// The whole of a stage that chooses among the records of each key. A key is forgotten after its
/// `lifetime`, by `time` or else by the clock.
pub(super) fn rank(
    cx: &mut Build<'_>,
    by: &[Text],
    choice: Choice,
    (time, lifetime): (Option<EventTime<'_>>, Option<Duration>),
    limit: usize,
    shape: String,
) -> Result<(), Problem> {
    let mut order =
        if let Choice::Best { order, .. } = &choice { Some(order.clone()) } else { None };
    let check = move |record: &Record| order.as_mut().map_or(Ok(()), |it| it.key(record).map(drop));
    let records = stamp(cx, "in", by, time, check)?;
    let holds = !matches!(choice, Choice::First);
    // Otherwise they leave at the end, in no order of time.
    match (&choice, lifetime) {
        (Choice::First, _) => {}
        (Choice::Best { sorted: true, .. }, _) => cx.starts_an_order(Duration::ZERO),
        (_, Some(lifetime)) if time.is_some() => cx.starts_an_order(lifetime.saturating_mul(2)),
        _ => {}
    }
    let settings =
        Settings { choice, is_timed: time.is_some(), lifetime: lifetime.map(nanos), limit };
    let chosen = records.then("rank", Ranking::new(settings, (cx.key_share(), Keys::new(by))));
    remembers(&chosen, format!("{shape}{}", if time.is_some() { " and event time" } else { "" }));
    if holds {
        holds_records(&chosen);
    }
    cx.key_share().is_kept_by(chosen.stage_ref());
    cx.output(chosen);
    Ok(())
}

struct Settings {
    choice: Choice,
    is_timed: bool,
    lifetime: Option<Time>,
    limit: usize,
}

/// Stores hold these field names.
#[derive(Serialize, Deserialize)]
struct Group {
    /// The time of its first record, and of the one that is kept as the latest.
    times: (Time, Time),
    /// Each with what it is ranked by.
    kept: Vec<(Box<[Value]>, Record)>,
}

#[derive(Stage)]
#[signal(Watermark, on_watermark)]
#[stage(new, on_start = on_tick, on_finish = finish, on_close = close)]
#[stage(on_checkpoint = save, on_restore = restore, on_reset = reset, on_rewind = rewind)]
struct Ranking {
    #[input(on_record)]
    input: Input<Stamped>,
    #[output]
    out: Output<Record>,
    #[timer(on_tick)]
    timer: Timer,
    #[context]
    cx: StageContext,
    settings: Settings,
    share: (KeyShare, Keys),
    /// By time. A key has several where one source is more than a lifetime ahead of another.
    #[stage(default)]
    groups: StateMap<Value, VecDeque<Group>>,
    /// When each group's lifetime is over.
    #[stage(default)]
    ends: TimerQueue<Value>,
    /// How many records they have.
    #[stage(default)]
    records: usize,
    #[stage(default)]
    failures: Failures,
    #[stage(default)]
    has_finished: bool,
}

impl Ranking {
    fn on_record(
        &mut self,
        Stamped { key, time, mut record, reached, .. }: Stamped,
    ) -> StageResult {
        let Settings { is_timed, lifetime, limit, .. } = self.settings;
        let by_clock = lifetime.filter(|_| !is_timed).map(|_| system_time());
        let time = from_system(by_clock.unwrap_or(time));
        self.forget_until(by_clock.or(reached).map_or(EARLIEST, from_system));
        if record.origin.is_known() {
            self.forget_failed();
        }
        let place = self.groups.get(&key).map_or(Err(0), |groups| self.place_in(groups, time));
        if let Err(at) = place {
            if matches!(self.settings.choice, Choice::Best { sorted: true, .. }) {
                self.end_group_before(&key)?;
            }
            lifetime.inspect(|lifetime| _ = self.ends.add(time + lifetime, key.clone()));
            let groups = self.groups.get_or_insert_with(key.clone(), || VecDeque::with_capacity(1));
            groups.insert(at, Group { times: (time, time), kept: Vec::new() });
        }
        match (&self.settings.choice, place) {
            (Choice::First, Ok(_)) => self.cx.count_dropped(1),
            (Choice::First, Err(_)) => {
                self.failures.watch(&mut record, &key);
                self.out.emit(record);
            }
            (_, Ok(at) | Err(at)) => self.keep((&key, at), time, record)?,
        }
        self.arm();
        keep_to_limit(self.records.max(self.groups.len()).max(self.ends.len()), limit, "records")
    }

    /// The group that began less than a lifetime from `time`, or else where a new one belongs.
    fn place_in(&self, groups: &VecDeque<Group>, time: Time) -> Result<usize, usize> {
        let Some(lifetime) = self.settings.lifetime else { return Ok(0) };
        let at = groups.partition_point(|group| group.times.0 + lifetime <= time);
        if groups.get(at).is_some_and(|it| it.times.0 < time + lifetime) { Ok(at) } else { Err(at) }
    }

    fn keep(&mut self, (key, at): (&Value, usize), time: Time, record: Record) -> StageResult {
        let group = &mut self.groups.get_mut(key).expect("it has been looked at")[at];
        let before = group.kept.len();
        match &mut self.settings.choice {
            Choice::Best { order, count, .. } => {
                group.kept.push((order.key(&record)?, record));
                if group.kept.len() >= count.saturating_mul(2) && group.kept.len().is_power_of_two()
                {
                    self.settings.choice.trim(&mut group.kept);
                }
            }
            _ if time >= group.times.1 || !self.settings.is_timed => {
                (group.times.1, group.kept) = (time, vec![(Box::default(), record)]);
            }
            _ => {}
        }
        self.cx.count_dropped((before + 1 - group.kept.len()) as u64);
        self.records = self.records + group.kept.len() - before;
        Ok(())
    }

    fn end_group_before(&mut self, key: &Value) -> StageResult {
        let Some((last, groups)) = self.groups.pop_front() else { return Ok(()) };
        let pairs = self.share.1.values(&last).iter().zip(self.share.1.values(key));
        if pairs.map(|(a, b)| compare(a, b)).find(|it| it.is_ne()).is_some_and(|it| it.is_gt()) {
            let why =
                format!("the group {key} has come after {last}, so the records are not `sorted`");
            return Err(StageError::fatal(why));
        }
        groups.into_iter().for_each(|group| self.emit(group));
        Ok(())
    }

    fn emit(&mut self, Group { mut kept, .. }: Group) {
        let before = kept.len();
        self.records -= before;
        self.settings.choice.trim(&mut kept);
        self.cx.count_dropped((before - kept.len()) as u64);
        kept.into_iter().for_each(|(_, record)| self.out.emit(record));
    }

    fn forget_until(&mut self, now: Time) {
        let Some(lifetime) = self.settings.lifetime else { return };
        while let Some((_, key)) = self.ends.take_due(now) {
            // A failure may have had the key forgotten.
            let Some(groups) = self.groups.get_mut(&key) else { continue };
            let is_over = groups.front().is_some_and(|group| group.times.0 + lifetime <= now);
            let group = if is_over { groups.pop_front() } else { None };
            if groups.is_empty() {
                self.groups.remove(&key);
            }
            group.into_iter().for_each(|group| self.emit(group));
        }
    }

    fn forget_failed(&mut self) {
        self.failures.take().into_iter().for_each(|key| _ = self.groups.remove(&key));
    }

    fn on_watermark(&mut self, watermark: &Watermark) -> StageResult {
        if self.settings.is_timed && !matches!(self.settings.choice, Choice::First) {
            self.forget_until(from_system(watermark.time()));
        }
        Ok(())
    }

    fn on_tick(&mut self) -> StageResult {
        if !self.settings.is_timed {
            self.forget_until(from_system(system_time()));
            self.arm();
        }
        Ok(())
    }

    fn arm(&mut self) {
        if let Some(due) =
            self.ends.next_due().filter(|_| !self.settings.is_timed && !self.timer.is_set())
        {
            let left = u64::try_from((due - from_system(system_time())).max(0));
            self.timer.after(Duration::from_nanos(left.unwrap_or(u64::MAX)));
        }
    }

    fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        self.forget_failed();
        self.groups.save(checkpoint)
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        let ((share, keys), records) = (&self.share, &mut self.records);
        let names = keys.names();
        let (ends, lifetime) = (&mut self.ends, self.settings.lifetime);
        self.groups.restore_as(saved, |key, groups: VecDeque<Group>| {
            let own = Some(groups).filter(|_| share.has(&names, keys.values(key)));
            for group in own.iter().flatten() {
                *records += group.kept.len();
                lifetime.inspect(|lifetime| _ = ends.add(group.times.0 + lifetime, key.clone()));
            }
            Ok(own)
        })?;
        self.arm();
        Ok(())
    }

    fn reset(&mut self) -> StageResult {
        (self.groups, self.ends, self.records) = Default::default();
        Ok(())
    }

    /// What has passed comes again, and must not be taken for a repeat.
    fn rewind(&mut self) -> StageResult {
        if matches!(self.settings.choice, Choice::First) { self.reset() } else { Ok(()) }
    }

    fn finish(&mut self) -> StageResult {
        self.has_finished = true;
        // A key that leaves by itself is no reason to end early what the next run can go on with.
        let leaves_by_itself = self.settings.lifetime.is_some()
            || matches!(self.settings.choice, Choice::Best { sorted: true, .. });
        let is_first = matches!(self.settings.choice, Choice::First);
        let keeps = keeps_its_records(&self.cx) || (leaves_by_itself && self.cx.is_suspending());
        if !is_first && !keeps {
            self.forget_until(Time::MAX);
            while let Some((_, groups)) = self.groups.pop_front() {
                groups.into_iter().for_each(|group| self.emit(group));
            }
        }
        Ok(())
    }

    fn close(&mut self) -> StageResult {
        self.cx.count_undelivered(if self.has_finished { 0 } else { self.records as u64 });
        Ok(())
    }
}
