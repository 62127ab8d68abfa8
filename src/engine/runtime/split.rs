//! When a fused run should be split over two tasks, for `Fusion::Auto`.
//!
//! A split pays if the task is busy, both halves are a fair share of the work, and that work is
//! large beside the cost of handing an item to another core. All three must hold in several windows
//! running, so that one slice in which the thread lost its core decides nothing.
//!
//! That is only an estimate, so each split is then on [trial](Trial).

use std::time::Duration;

const WINDOW: Duration = Duration::from_millis(1);
const WINDOWS_RUNNING: u8 = 3;
/// The lighter half's least work per item that crosses. An item that owns memory costs about half
/// of this to free on another thread.
const LEAST_NANOS_PER_ITEM: u64 = 250;

/// A split is measured for so long, and for at least so many items.
const TRIAL: (Duration, u64) = (Duration::from_millis(40), 16);
/// After a split has been undone, the next waits for a time that doubles between these.
const WAITS: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(10));

/// What one stage has done.
#[derive(Clone, Copy, Default)]
pub(super) struct Effort {
    pub busy_nanos: u64,
    pub items_in: u64,
    pub items_out: u64,
}

#[derive(Default)]
pub(super) struct Splitter {
    window_start: Option<Duration>,
    at_start: Vec<Effort>,
    windows_running: u8,
    /// Over those windows: their length, and what each member has sent.
    evidence: (Duration, Vec<u64>),
}

/// Whether a split has made its run any faster.
#[derive(Clone, Copy)]
pub(super) struct Trial {
    /// The items that the last of the members that stayed had sent, by the run's age.
    since: (Duration, u64),
    /// The same in a second, before the split.
    rate: f64,
}

impl Trial {
    /// Takes the run's age and that member's total. `None` while it is too early to say.
    pub fn has_paid(&self, now: Duration, items_out: u64) -> Option<bool> {
        let (time, items) = (now - self.since.0, items_out.saturating_sub(self.since.1));
        (time >= TRIAL.0 && items >= TRIAL.1)
            .then_some(items as f64 > self.rate * time.as_secs_f64())
    }
}

/// Keeps a run from being split again and again where that has not paid.
#[derive(Clone, Copy, Default)]
pub(super) struct Backoff {
    pub until: Duration,
    wait: Duration,
}

impl Backoff {
    pub fn prolong(&mut self, now: Duration) {
        self.wait = (self.wait * 2).clamp(WAITS.0, WAITS.1);
        self.until = now + self.wait;
    }
}

impl Splitter {
    /// Takes the run's age and the members' totals so far.
    /// Returns how many of them should stay, if not all.
    pub fn observe(
        &mut self,
        now: Duration,
        totals: impl Iterator<Item = Effort>,
    ) -> Option<(usize, Trial)> {
        let elapsed = self.window_start.map(|start| now - start);
        // Taking the totals must stay cheap beside the window, however long the run.
        let window = WINDOW * (1 + self.at_start.len() as u32 / 64);
        if elapsed.is_some_and(|elapsed| elapsed < window) {
            return None;
        }
        self.window_start = Some(now);
        let before = std::mem::replace(&mut self.at_start, totals.collect());
        let efforts = self.at_start.iter().zip(&before).map(|(now, before)| Effort {
            busy_nanos: now.busy_nanos.saturating_sub(before.busy_nanos),
            items_in: now.items_in.saturating_sub(before.items_in),
            items_out: now.items_out.saturating_sub(before.items_out),
        });
        let comparable = elapsed.filter(|_| before.len() == self.at_start.len());
        let efforts: Vec<_> = efforts.collect();
        let Some((elapsed, stay)) = comparable.and_then(|it| Some((it, best_cut(&efforts, it)?)))
        else {
            (self.windows_running, self.evidence) = Default::default();
            return None;
        };
        let (time, sent) = &mut self.evidence;
        sent.resize(efforts.len(), 0);
        sent.iter_mut().zip(&efforts).for_each(|(sent, effort)| *sent += effort.items_out);
        (*time, self.windows_running) = (*time + elapsed, self.windows_running + 1);
        let rate = sent[stay - 1] as f64 / time.as_secs_f64();
        let trial = Trial { since: (now, self.at_start[stay - 1].items_out), rate };
        (self.windows_running >= WINDOWS_RUNNING).then(|| {
            *self = Self::default();
            (stay, trial)
        })
    }
}

fn best_cut(efforts: &[Effort], elapsed: Duration) -> Option<usize> {
    let total: u64 = efforts.iter().map(|effort| effort.busy_nanos).sum();
    if u128::from(total) * 2 < elapsed.as_nanos() {
        return None;
    }
    let (mut upstream, mut crossing) = (0, 0_u64);
    let cuts = efforts.iter().zip(1..).filter_map(|(effort, stay)| {
        upstream += effort.busy_nanos;
        // Where the run branches, what earlier members have sent crosses too. Items that leave
        // for another task count as well, so this errs towards keeping the run whole.
        crossing = crossing.saturating_sub(effort.items_in) + effort.items_out;
        let lighter = upstream.min(total - upstream);
        let pays = lighter * 5 >= total && lighter >= LEAST_NANOS_PER_ITEM * crossing.max(1);
        pays.then_some((lighter, stay))
    });
    cuts.max().map(|(_, stay)| stay)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each window lasts as long as its stages were busy, plus `idle_micros`.
    fn first_cut(items: u64, idle_micros: u64, windows: &[[u64; 3]]) -> Option<usize> {
        let (mut splitter, mut now) = (Splitter::default(), Duration::ZERO);
        let mut totals = [Effort::default(); 3];
        splitter.observe(now, totals.into_iter());
        windows.iter().find_map(|micros| {
            for (total, micros) in totals.iter_mut().zip(micros) {
                total.busy_nanos += micros * 1000;
                total.items_in += items;
                total.items_out += items;
            }
            now += Duration::from_micros(micros.iter().sum::<u64>() + idle_micros);
            splitter.observe(now, totals.into_iter()).map(|(stay, _)| stay)
        })
    }

    #[test]
    fn two_heavy_stages_are_parted() {
        assert_eq!(first_cut(2, 0, &[[1, 560, 560]; 3]), Some(2));
    }

    #[test]
    fn a_split_has_paid_only_if_more_items_pass_than_before() {
        let millis = Duration::from_millis;
        let trial = Trial { since: (millis(100), 5000), rate: 10_000.0 };
        assert_eq!(trial.has_paid(millis(110), 5001), None);
        assert_eq!(trial.has_paid(millis(900), 5001), None);
        assert_eq!(trial.has_paid(millis(150), 5400), Some(false));
        assert_eq!(trial.has_paid(millis(150), 5900), Some(true));
    }

    #[test]
    fn items_that_pass_an_idle_branch_count_as_crossing() {
        let cut = |items| {
            let source = Effort { busy_nanos: 500_000, items_in: 0, items_out: items };
            let sink = Effort { busy_nanos: 500_000, items_in: items, items_out: 0 };
            best_cut(&[source, Effort::default(), sink], WINDOW)
        };
        assert_eq!((cut(5000), cut(5)), (None, Some(2)));
    }

    #[test]
    fn one_heavy_stage_is_left_with_its_neighbours() {
        assert_eq!(first_cut(4, 0, &[[5, 1100, 5]; 9]), None);
    }

    #[test]
    fn a_run_that_is_mostly_idle_stays_whole() {
        assert_eq!(first_cut(2, 5000, &[[1, 560, 560]; 9]), None);
    }

    #[test]
    fn a_cheap_chain_stays_whole_through_slow_slices() {
        let (cheap, preempted) = ([340, 340, 340], [30_000, 340, 30_000]);
        let windows = [cheap, preempted, cheap, preempted, preempted, cheap];
        assert_eq!(first_cut(100_000, 0, &windows), None);
    }
}
