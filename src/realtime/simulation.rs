//! The shipped collector and budget on a virtual clock, against the analysed bound.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;

use super::budget::Budget;
use super::collector::Collector;
use super::{Analysis, Server};

const TICKS: u64 = 3000;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[derive(Debug)]
struct Case {
    gap: u64,
    cost: u64,
    burst: usize,
    whole: bool,
    threads: usize,
    server: Option<Server>,
    higher: Vec<(u64, u64)>,
}

#[derive(Clone, Copy)]
struct Call {
    arrival: u64,
    released: u64,
    begun: u64,
    cost: u64,
    left: u64,
}

struct Core {
    call: Option<Call>,
    /// The work of the higher-priority tasks that is pending, and their next releases.
    pending: u64,
    releases: Vec<u64>,
}

impl Case {
    fn random(rng: &mut Rng) -> Self {
        let kind = [Server::deferrable, Server::sporadic][rng.usize(..2)];
        let period = rng.u64(5..80);
        Self {
            gap: rng.u64(2..120),
            cost: rng.u64(1..20),
            burst: rng.usize(1..5),
            whole: rng.bool(),
            threads: [1, 1, 2, 3][rng.usize(..4)],
            server: rng.bool().then(|| kind(ms(rng.u64(1..=period)), ms(period))),
            higher: (0..rng.usize(..3)).map(|_| (rng.u64(1..12), rng.u64(20..90))).collect(),
        }
    }

    fn analysis(&self) -> Analysis {
        let stream = Analysis::new(ms(self.cost), ms(self.gap)).threads(self.threads);
        let stream =
            if self.whole { stream.whole_bursts(self.burst) } else { stream.bursts(self.burst) };
        let stream = self.server.into_iter().fold(stream, Analysis::server);
        self.higher
            .iter()
            .fold(stream, |all, &(cost, period)| all.higher_priority(ms(cost), ms(period)))
    }

    /// The longest latency, under a load that is mostly the worst allowed.
    fn simulate(&self, size: usize, timeout: Duration, rng: &mut Rng) -> Duration {
        let (mut open, mut budget) = (Collector::new(size, timeout), self.server.map(Budget::new));
        let mut core = |_| Core {
            call: None,
            pending: 0,
            releases: self.higher.iter().map(|h| rng.u64(..h.1)).collect(),
        };
        let mut cores: Vec<_> = (0..self.threads).map(&mut core).collect();
        let (mut queue, mut next_arrival, mut worst) = (VecDeque::new(), rng.u64(..50), 0);
        for now in 0..TICKS {
            let mut released = Vec::new();
            if now == next_arrival {
                let fewer = if self.whole { 1 } else { rng.usize(1..=self.burst) };
                for _ in 0..if rng.u8(..4) == 0 { fewer } else { self.burst } {
                    if open.push(now, ms(now)) {
                        released.extend(open.release());
                    }
                }
                next_arrival += self.gap + if rng.u8(..6) == 0 { rng.u64(..200) } else { 0 };
            }
            if open.due().is_some_and(|due| due <= ms(now)) {
                released.extend(open.release());
            }
            for arrival in released {
                let cost = if rng.u8(..6) == 0 { rng.u64(1..=self.cost) } else { self.cost };
                queue.push_back(Call { arrival, released: now, begun: now, cost, left: cost });
            }
            for core in &mut cores {
                for (release, &(cost, period)) in core.releases.iter_mut().zip(&self.higher) {
                    if *release == now {
                        core.pending += cost;
                        *release += period + if rng.u8(..8) == 0 { rng.u64(..period) } else { 0 };
                    }
                }
                if core.pending > 0 {
                    core.pending -= 1;
                    continue;
                }
                if core.call.is_none()
                    && !queue.is_empty()
                    && budget.as_mut().is_none_or(|budget| budget.refill_after(ms(now)).is_none())
                {
                    core.call = queue.pop_front().map(|call| Call { begun: now, ..call });
                }
                core.call.iter_mut().for_each(|call| call.left -= 1);
            }
            for call in cores.iter_mut().filter_map(|core| core.call.take_if(|call| call.left == 0))
            {
                budget
                    .iter_mut()
                    .for_each(|b| b.charge(ms(call.released), ms(call.begun), ms(call.cost)));
                worst = worst.max(now + 1 - call.arrival);
            }
        }
        ms(queue.front().map_or(worst, |stuck| worst.max(TICKS - stuck.arrival)))
    }
}

#[test]
fn no_simulated_item_takes_longer_than_the_analysed_bound() {
    let (mut bounded, mut served, mut tight) = (0, 0, 0);
    for seed in 0..std::env::var("TEEJOIN_CASES").map_or(1000, |cases| cases.parse().unwrap()) {
        let mut rng = Rng::with_seed(seed);
        let case = Case::random(&mut rng);
        let (size, timeout) = match case.analysis().plan(ms(rng.u64(20..400))) {
            Ok(plan) if rng.bool() => (plan.size(), ms(plan.timeout().as_millis() as u64)),
            _ => (rng.usize(1..8), ms(rng.u64(..150))),
        };
        let Ok(bound) = case.analysis().response_time(size, timeout) else { continue };
        let worst = case.simulate(size, timeout, &mut rng);
        assert!(
            worst <= bound,
            "seed {seed}: {worst:?} > {bound:?}, {size}, {timeout:?}, {case:?}"
        );
        bounded += 1;
        served += usize::from(case.server.is_some());
        tight += usize::from(worst == bound);
    }
    assert!(bounded > 400 && served > 100 && tight > 50, "{bounded}, {served}, {tight}");
}
