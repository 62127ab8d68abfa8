//! Response-time analysis: from a load and a deadline to a timeout and a batch size.
//!
//! Items are served in order, so none ends later than if all were released a whole timeout after
//! arriving. The bound is then the worst, over the number of bursts in a busy period, of the time to
//! supply their work less the time that they take to arrive.

use std::time::Duration;

use super::budget::nanos;
use super::server::LONGEST;
use super::{Batching, Server};

/// Busy periods of more bursts than this count as overload.
const MOST_BURSTS: u128 = 100_000;
const MOST_ITEMS: usize = 1 << 20;

/// The worst case of a stream and of what competes with it, for
/// [`map_realtime`](crate::Flow::map_realtime) on a pool of its own.
///
/// ```
/// use std::time::Duration;
/// use teejoin::realtime::Analysis;
///
/// let ms = Duration::from_millis;
/// let plan = Analysis::new(ms(50), ms(1000)).plan(ms(200))?;
/// assert_eq!(plan.timeout(), ms(150));
/// # Ok::<(), teejoin::realtime::Infeasible>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Analysis {
    gap: Duration,
    cost: Duration,
    margin: Duration,
    burst: usize,
    bursts_are_whole: bool,
    threads: usize,
    server: Option<Server>,
    /// The cost and the period of each.
    higher: Vec<(Duration, Duration)>,
}

/// A timeout and a batch size that meet a deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    timeout: Duration,
    size: usize,
    response_time: Duration,
    deadline: Duration,
    cost: Duration,
}

/// Why no timeout and batch size can work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Infeasible(String);

type Nanos = u128;

impl Analysis {
    /// Each item takes at most `cost` of CPU time, and they arrive at least `gap` apart.
    pub fn new(cost: Duration, gap: Duration) -> Self {
        Self {
            gap,
            cost,
            margin: Duration::ZERO,
            burst: 1,
            bursts_are_whole: false,
            threads: 1,
            server: None,
            higher: Vec::new(),
        }
    }

    /// Up to so many items may arrive together, and `gap` is between such bursts.
    pub fn bursts(self, items: usize) -> Self {
        Self { burst: items, bursts_are_whole: false, ..self }
    }

    /// Items arrive alone or exactly so many together, so a burst can be relied on to fill a batch.
    pub fn whole_bursts(self, items: usize) -> Self {
        Self { burst: items, bursts_are_whole: true, ..self }
    }

    /// The pool has so many threads, each on a core of its own. The default is one.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// The pool has this server.
    pub fn server(self, server: Server) -> Self {
        Self { server: Some(server), ..self }
    }

    /// On each of the pool's cores, a task of higher priority takes up to `cost` every `period`.
    pub fn higher_priority(mut self, cost: Duration, period: Duration) -> Self {
        self.higher.push((cost, period));
        self
    }

    /// Adds this to every bound, for the timer's lateness and the kernel's other delays. The default
    /// of zero suits only a model: with it an item that takes its whole cost is just too late.
    pub fn margin(self, margin: Duration) -> Self {
        Self { margin: margin.min(LONGEST), ..self }
    }

    /// The longest timeout that meets the deadline, and a batch size to go with it.
    pub fn plan(&self, deadline: Duration) -> Result<Plan, Infeasible> {
        let at_once = self.response_time(1, Duration::ZERO)?;
        if at_once > deadline {
            return Err(Infeasible(format!(
                "even with no batching an item can take {at_once:?}, and the deadline is {deadline:?}"
            )));
        }
        let longest_timeout = |size| {
            let (mut meets, mut misses) = (0, deadline.min(LONGEST).as_nanos() + 1);
            while misses - meets > 1 {
                let middle = meets.midpoint(misses);
                let time = self.response_time(size, nanos(middle));
                *if time.is_ok_and(|time| time <= deadline) { &mut meets } else { &mut misses } =
                    middle;
            }
            nanos(meets)
        };
        let patient = longest_timeout(usize::MAX);
        let (timeout, size) = match (self.burst > 1).then(|| longest_timeout(self.burst)) {
            Some(eager) if eager > patient => (eager, self.burst),
            // As many as can arrive in one timeout, so a batch that can get no fuller leaves.
            _ => {
                let bursts = patient.as_nanos() / self.gap.as_nanos() + 1;
                (patient, (bursts * self.burst as u128).min(MOST_ITEMS as u128) as usize)
            }
        };
        let response_time = self.response_time(size, timeout)?;
        Ok(Plan { timeout, size, response_time, deadline, cost: self.cost })
    }

    /// The longest that an item can take with this batch size and timeout.
    pub fn response_time(&self, size: usize, timeout: Duration) -> Result<Duration, Infeasible> {
        self.check(size)?;
        let unlimited = self.worst(size, timeout, |items| self.supply(items))?;
        let Some(server) = self.server else { return Ok(nanos(unlimited)) };
        // All that can be charged in one period arrived in it, or within a response time before it.
        let bursts = (server.period.as_nanos() + unlimited) / self.gap.as_nanos() + 1;
        let charged = (bursts * self.burst as u128).saturating_mul(self.cost.as_nanos());
        if charged <= server.budget.as_nanos() {
            return Ok(nanos(unlimited));
        }
        self.check_server(server)?;
        self.worst(size, timeout, |items| self.supply_through(server, items)).map(nanos)
    }

    fn check(&self, size: usize) -> Result<(), Infeasible> {
        let times = self.higher.iter().flat_map(|&(cost, period)| [cost, period]);
        if times.chain([self.gap, self.cost]).any(|time| time.is_zero() || time > LONGEST) {
            return Err(Infeasible(
                "each gap, cost and period must be over zero and under a year".into(),
            ));
        }
        if size == 0 || [self.burst, self.threads].iter().any(|n| !(1..=MOST_ITEMS).contains(n)) {
            let why =
                "the batch size must be at least 1, and the burst and the threads from 1 to 2^20";
            return Err(Infeasible(why.into()));
        }
        self.server.as_ref().map_or(Ok(()), Server::check).map_err(Infeasible)?;
        let higher: f64 =
            self.higher.iter().map(|(cost, period)| cost.div_duration_f64(*period)).sum();
        let left = (1.0 - higher).max(0.0) * self.threads as f64;
        if self.load() > left || left < 1e-4 {
            return Err(self.overloaded(left, "the threads have, after the higher-priority tasks,"));
        }
        Ok(())
    }

    fn check_server(&self, server: Server) -> Result<(), Infeasible> {
        let share = server.budget.div_duration_f64(server.period);
        let why = if server.has_background {
            "the budget can run out, and a call in the background can wait for any other work"
        } else if self.load() >= share {
            return Err(self.overloaded(share, "the server gives"));
        } else if self.preempted(server.budget.as_nanos()) > server.period.as_nanos() {
            "the higher-priority tasks can keep the server from spending its budget within its period"
        } else {
            return Ok(());
        };
        Err(Infeasible(why.into()))
    }

    /// In cores.
    fn load(&self) -> f64 {
        self.burst as f64 * self.cost.div_duration_f64(self.gap)
    }

    fn overloaded(&self, has: f64, who: &str) -> Infeasible {
        let (needs, has) = (100.0 * self.load(), 100.0 * has);
        Infeasible(format!(
            "overload: the stream can need {needs:.0}% of a core, and {who} {has:.0}%"
        ))
    }

    /// `supply` gives the longest that so many items can take from the start of a busy period.
    fn worst(
        &self,
        size: usize,
        timeout: Duration,
        supply: impl Fn(u128) -> Nanos,
    ) -> Result<Nanos, Infeasible> {
        let (burst, gap, timeout) = (self.burst as u128, self.gap.as_nanos(), timeout.as_nanos());
        // The most items of one burst that wait for the timeout. Unless bursts can share a batch,
        // those that fill one leave at once.
        let waiting = match size as u128 {
            1 => 0,
            _ if timeout >= gap => burst,
            size if self.bursts_are_whole => (burst % size).max(1),
            size => burst.min(size - 1),
        };
        let mut worst = 0;
        for earlier in 0..MOST_BURSTS {
            let all = supply((earlier + 1) * burst);
            let delayed =
                if waiting == 0 { 0 } else { timeout + supply(earlier * burst + waiting) };
            worst = worst.max(all.max(delayed).saturating_sub(earlier * gap));
            if all <= (earlier + 1) * gap {
                return Ok(worst + self.margin.as_nanos());
            }
        }
        Err(Infeasible(
            "overload: at the least gap, the work that waits is never caught up with".into(),
        ))
    }

    /// The longest that `work` can take on one core, under the higher-priority tasks.
    fn preempted(&self, work: Nanos) -> Nanos {
        let mut time = work;
        loop {
            let taken = |(cost, period): &(Duration, Duration)| {
                time.div_ceil(period.as_nanos()) * cost.as_nanos()
            };
            let needed = work + self.higher.iter().map(taken).sum::<Nanos>();
            if needed == std::mem::replace(&mut time, needed) {
                return time;
            }
        }
    }

    fn supply(&self, items: u128) -> Nanos {
        let alone = self.preempted(items * self.cost.as_nanos());
        if self.threads == 1 {
            return alone;
        }
        let one = self.preempted(self.cost.as_nanos());
        // While a free thread is preempted, another can take the last item and be preempted in turn.
        let in_rounds = items.div_ceil(self.threads as u128) * one + (one - self.cost.as_nanos());
        in_rounds.min(alone + one)
    }

    /// At worst the budget has just been overrun by every thread. Each period then gives one
    /// budget, and the last item begins in the first that is not used up before it.
    fn supply_through(&self, server: Server, items: u128) -> Nanos {
        let (cost, budget) = (self.cost.as_nanos(), server.budget.as_nanos());
        let before = (items - 1 + self.threads as u128) * cost;
        let stragglers = if self.threads > 1 { self.preempted(cost) } else { 0 };
        (before / budget + 1) * server.period.as_nanos()
            + self.preempted(before % budget + cost)
            + stragglers
    }
}

impl Plan {
    /// How long the first item of a batch may wait.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// How many items release a batch.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The longest that an item can then take.
    pub fn response_time(&self) -> Duration {
        self.response_time
    }

    /// Options with this size, timeout, deadline and cost. They still need their pool.
    pub fn batching<T>(&self) -> Batching<T> {
        Batching::new(self.size, self.timeout).deadline(self.deadline).cost(self.cost)
    }
}
