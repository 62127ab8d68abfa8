//! The metrics of one stage.

use std::any::Any;
use std::time::Duration;

use crate::engine::graph::{Node, NodeKind};
use crate::engine::runtime::control::Control;
use crate::engine::runtime::stopwatch::Phase;
use crate::engine::stage::Activity;
use crate::engine::stage::{AnyMetrics, CustomMetrics};
use crate::sync::Ordering;

/// The metrics of one stage, fused or not.
#[derive(Clone, Debug)]
pub struct StageSummary {
    name: String,
    pub(super) kind: NodeKind,
    /// Tells it from another that has had its name.
    born: u64,
    task: Option<usize>,
    paused: bool,
    finished: bool,
    item_size: Option<u64>,
    longest_call: u64,
    totals: [u64; 9],
    custom: Option<Box<dyn AnyMetrics>>,
    fallback: Option<String>,
}

/// An index into the totals, which are what [`Summary::since`](super::Summary::since) subtracts.
enum Total {
    ItemsIn,
    ItemsOut,
    Errors,
    Dropped,
    Restarts,
    Busy,
    Starved,
    Blocked,
    Age,
}

impl StageSummary {
    pub(in crate::engine::runtime) fn of(node: &Node, control: &Control, now: u64) -> Self {
        let Control { cell, stopwatch, .. } = control;
        let outlets = cell.outputs.lock();
        let credits = || outlets.pipes.iter().map(|(pipe, _)| pipe.credit());
        let offered: u64 = credits().map(|credit| credit.items_offered()).sum();
        let lost: u64 = credits().map(|credit| credit.items_lost()).sum();
        let unread: u64 = node.inputs.iter().map(|input| input.queue.lost()).sum();
        let dropped = cell.dropped.load(Ordering::Relaxed) + outlets.lost_earlier + lost + unread;
        let born = control.born.load(Ordering::Relaxed);
        let mut totals = [0; 9];
        let elsewhere = cell.nanos_elsewhere.load(Ordering::Relaxed);
        for (total, value) in [
            (Total::ItemsIn, node.inputs.iter().map(|input| input.queue.taken()).sum()),
            (Total::ItemsOut, outlets.offered_earlier + offered),
            (Total::Errors, cell.errors.load(Ordering::Relaxed)),
            (Total::Dropped, dropped),
            (Total::Restarts, cell.restarts.load(Ordering::Relaxed)),
            (Total::Busy, stopwatch.total(Phase::Busy, now) + elsewhere),
            (Total::Starved, stopwatch.total(Phase::Starved, now)),
            (Total::Blocked, stopwatch.total(Phase::Blocked, now)),
            (Total::Age, now.saturating_sub(born)),
        ] {
            totals[total as usize] = value;
        }
        Self {
            name: node.name.clone(),
            kind: node.kind,
            born,
            task: Some(control.task.load(Ordering::Relaxed)).filter(|&task| task != 0),
            paused: cell.is_paused(),
            finished: cell.activity() == Activity::Done,
            item_size: outlets.pipes.iter().find_map(|(pipe, _)| pipe.mean_item_size()),
            longest_call: stopwatch.longest_call(cell.activity() == Activity::Handling, now),
            totals,
            custom: cell.custom_metrics.lock().clone(),
            fallback: cell.fallback.get().cloned(),
        }
    }

    pub(super) fn identity(&self) -> (String, u64) {
        (self.name.clone(), self.born)
    }

    pub(super) fn subtract(&mut self, earlier: &Self) {
        for (total, before) in self.totals.iter_mut().zip(earlier.totals) {
            *total = total.saturating_sub(before);
        }
        if let Some((own, before)) = self.custom.as_mut().zip(earlier.custom.as_deref()) {
            own.subtract_any(before);
        }
    }

    fn total(&self, total: Total) -> u64 {
        self.totals[total as usize]
    }

    /// `time` as a part of the time that the stage has been there.
    pub(super) fn share(&self, time: Duration) -> f64 {
        time.as_nanos() as f64 / self.total(Total::Age).max(1) as f64
    }

    /// Its full name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Items that it took from its inputs. Feeds do not count.
    pub fn items_in(&self) -> u64 {
        self.total(Total::ItemsIn)
    }

    /// Items that it sent, whether or not their pipe took them.
    pub fn items_out(&self) -> u64 {
        self.total(Total::ItemsOut)
    }

    /// Errors that its handlers returned, skipped or not.
    pub fn errors(&self) -> u64 {
        self.total(Total::Errors)
    }

    /// Items that it sent and no stage will take, because their pipe was closed or
    /// [overflowed](crate::Overflow), those that it [let go](crate::StageContext::count_dropped),
    /// and those that its [feeds](crate::Feed) had read ahead when it ended. Items that it left
    /// unread count here too, if an edit had removed their producer or its output.
    pub fn dropped(&self) -> u64 {
        self.total(Total::Dropped)
    }

    /// How often it was [restarted](crate::Restart).
    pub fn restarts(&self) -> u64 {
        self.total(Total::Restarts)
    }

    /// Time in its handlers, awaits included unless they are for its pipes, and time in which it
    /// refused all input, as a throttle or a `map_async` at its limit does.
    pub fn busy(&self) -> Duration {
        Duration::from_nanos(self.total(Total::Busy))
    }

    /// Time spent waiting for input.
    pub fn starved(&self) -> Duration {
        Duration::from_nanos(self.total(Total::Starved))
    }

    /// Time spent waiting for room in an output.
    pub fn blocked(&self) -> Duration {
        Duration::from_nanos(self.total(Total::Blocked))
    }

    /// The busy time of its longest handler call, one under way included. Items that take under
    /// 100 µs are timed together, so for them it is an upper bound.
    pub fn longest_call(&self) -> Duration {
        Duration::from_nanos(self.longest_call)
    }

    /// The mean size in bytes of what it sent, if a [`byte_budget`](crate::Flow::byte_budget) on
    /// its output measures that.
    pub fn item_size(&self) -> Option<u64> {
        self.item_size
    }

    /// The metrics that the stage has [recorded](crate::extend::StageHandle::record), if they are an `M`.
    pub fn custom_metrics<M: CustomMetrics>(&self) -> Option<&M> {
        (self.custom.as_deref()? as &dyn Any).downcast_ref()
    }

    /// What its threads run without, and why, if its schedule has
    /// fallen back.
    pub fn fallback(&self) -> Option<&str> {
        self.fallback.as_deref()
    }

    /// A number for the task that runs it. Stages with the same number are fused. A receiver has none.
    pub fn task(&self) -> Option<usize> {
        self.task
    }

    /// Whether an edit has [paused](crate::Edit::pause) it.
    pub fn is_paused(&self) -> bool {
        self.paused
    }

    /// Whether it has ended, for whatever reason.
    pub fn has_finished(&self) -> bool {
        self.finished
    }
}
