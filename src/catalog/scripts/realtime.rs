//! `map_realtime`: a script on batches with deadlines.

use std::num::NonZero;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Located;
use crate::catalog::common::{IN_A_STAGE, emit_each};
use crate::config::{Build, Footprint, Interval, Problem, StageType, Verbatim};
use crate::extend::cores;
use crate::realtime::{self, Batching, Pool, Schedule};
use crate::record::Record;
use crate::script::Kind;
use crate::stages::HeldBytes;
use crate::sync::Mutex;

const MOST_THREADS: usize = 1024;

/// Changes each record with a script, in batches, on threads with a priority and a CPU budget.
#[derive(Deserialize, JsonSchema)]
pub(super) struct MapRealtime {
    /// The script, as for `map`.
    script: Verbatim,
    /// A batch is released when it has this many records.
    batch_size: NonZero<usize>,
    /// Or else, this long after its first record came.
    batch_timeout: Interval,
    /// The longest that a record should take from its arrival.
    deadline: Option<Interval>,
    /// Whether to `keep` or `shed` a record that can no longer meet the deadline.
    #[serde(default)]
    overload: Overload,
    /// How many threads work. The default is one for each core.
    threads: Option<usize>,
    /// Their `SCHED_FIFO` priority, at most 98.
    priority: Option<u8>,
    /// The cores that they are dealt, numbered from 0.
    cores: Option<Vec<usize>>,
    /// Runs without the priority and cores, with a warning, where they cannot be had.
    #[serde(default)]
    fall_back: bool,
    /// Limits the CPU time of the threads together.
    server: Option<Server>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Overload {
    #[default]
    Keep,
    Shed,
}

#[derive(Deserialize, JsonSchema)]
struct Server {
    /// How the budget comes back: `deferrable` or `sporadic`.
    #[serde(default)]
    kind: Refill,
    /// The CPU time in each period.
    budget: Interval,
    /// The length of a period.
    period: Interval,
    /// Goes on at the ordinary priority when the budget is spent.
    #[serde(default)]
    background: bool,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Refill {
    #[default]
    Deferrable,
    Sporadic,
}

impl From<&Server> for realtime::Server {
    fn from(&Server { kind, budget, period, background }: &Server) -> Self {
        let server = match kind {
            Refill::Deferrable => Self::deferrable(budget.0, period.0),
            Refill::Sporadic => Self::sporadic(budget.0, period.0),
        };
        if background { server.or_in_background() } else { server }
    }
}

impl MapRealtime {
    fn batching(&self, threads: usize) -> Batching<Record> {
        let mut pool = self.server.iter().map(Into::into).fold(Pool::new(threads), Pool::server);
        if self.priority.is_some() || self.cores.is_some() {
            let schedule = self.priority.into_iter().fold(Schedule::new(), Schedule::priority);
            let schedule = self.cores.iter().cloned().fold(schedule, Schedule::cores);
            pool = pool.schedule(if self.fall_back { schedule.or_fall_back() } else { schedule });
        }
        let mut batching = Batching::new(self.batch_size.get(), self.batch_timeout.0)
            .on(&pool)
            .overload(match self.overload {
                Overload::Keep => realtime::Overload::Keep,
                Overload::Shed => realtime::Overload::Shed,
            });
        batching.bytes = HeldBytes::at_most(IN_A_STAGE, Record::footprint);
        self.deadline.iter().map(|deadline| deadline.0).fold(batching, Batching::deadline)
    }
}

impl StageType for MapRealtime {
    const IS_STATELESS: bool = true;

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let is_late = self.deadline.is_some_and(|deadline| self.batch_timeout.0 >= deadline.0);
        if is_late && self.batch_size.get() > 1 {
            return Err(Problem::of_setting(
                "batch_timeout",
                "it must be shorter than the `deadline`",
            ));
        }
        let threads = self.threads.or(self.cores.as_ref().map(Vec::len)).unwrap_or_else(cores);
        if !(1..=MOST_THREADS).contains(&threads) {
            return Err(Problem::of_setting("threads", "there must be from 1 to 1,024 threads"));
        }
        if matches!(self.overload, Overload::Shed) && self.deadline.is_none() {
            return Err(Problem::of_setting("overload", "`shed` needs a `deadline`"));
        }
        let script = Located::compile(&self.script, Kind::Update)?.bound(cx, 0)?;
        // A copy for each thread, so that none waits for another.
        let copies: Vec<_> = (0..threads).map(|_| Mutex::new(script.clone())).collect();
        let update = move |mut record| {
            let copy = &copies[rayon::current_thread_index().unwrap_or(0) % threads];
            copy.lock().update(&mut record).map(|()| record)
        };
        let results = cx.input().map_realtime(self.batching(threads), update);
        emit_each(cx, results, |result| result)
    }
}
