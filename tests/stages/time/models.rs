//! Random arrivals leave when plain models say they should.
//!
//! Items come at multiples of 10 ms and timeouts end in 5, as the order of a tie is unspecified.

use fastrand::Rng;

use super::*;

struct Case {
    times: Vec<u64>,
    end: u64,
    /// A timeout or a period.
    wait: u64,
    /// A size, a limit or a burst.
    count: usize,
}

fn cases() -> impl Iterator<Item = Case> {
    (0..24).map(|seed| {
        let mut random = Rng::with_seed(seed);
        let (wait, count) = (random.u64(1..12) * 10 + 5, random.usize(1..=4));
        let mut now = 0;
        let mut next = || {
            now += 10 * if random.u8(..5) == 0 { random.u64(..40) } else { random.u64(..4) };
            now
        };
        let times = (0..seed * 2).map(|_| next()).collect();
        Case { times, end: next(), wait, count }
    })
}

impl Case {
    fn source(&self, p: &Pipeline) -> Flow<u64> {
        arrivals(p, &self.times, self.end)
    }

    fn duration(&self) -> Duration {
        Duration::from_millis(self.wait)
    }

    fn left_out<T>(&self, kept: &[T]) -> u64 {
        (self.times.len() - kept.len()) as u64
    }

    fn batched(&self) -> Vec<(u64, Vec<u64>)> {
        let (mut rest, mut batches) = (&self.times[..], Vec::new());
        while let Some(first) = rest.first() {
            let due = first + self.wait;
            let batch =
                Vec::from_iter(rest.iter().copied().take(self.count).filter(|at| *at < due));
            rest = &rest[batch.len()..];
            let sent = batch.get(self.count - 1).copied().unwrap_or(due.min(self.end));
            batches.push((sent, batch));
        }
        batches
    }

    fn debounced(&self) -> Vec<(u64, u64)> {
        let flurries = self.times.chunk_by(|a, b| b - a < self.wait);
        let lasts = flurries.map(|flurry| flurry[flurry.len() - 1]);
        lasts.map(|at| ((at + self.wait).min(self.end), at)).collect()
    }

    fn delayed(&self) -> Vec<(u64, u64)> {
        let mut sent: Vec<(u64, u64)> = Vec::new();
        for &at in &self.times {
            let room_at = sent.len().checked_sub(self.count).map_or(0, |ahead| sent[ahead].0);
            sent.push((at.max(room_at) + self.wait, at));
        }
        sent
    }

    /// Keeps a schedule, which an item may run ahead of by the burst, in place of a bucket.
    fn throttled(&self, dropping: bool) -> Vec<(u64, u64)> {
        let mut scheduled = 0u64;
        let admit = |&at: &u64| {
            let sent = at.max(scheduled.saturating_sub((self.count as u64 - 1) * self.wait));
            (sent == at || !dropping).then(|| {
                scheduled = scheduled.max(sent) + self.wait;
                (sent, at)
            })
        };
        self.times.iter().filter_map(admit).collect()
    }
}

on_a_paused_clock! {
    async fn batches_match_their_model() {
        for case in cases() {
            let build = |p: &Pipeline| case.source(p).batch(case.count, case.duration());
            assert_timed(build, &case.batched(), 0).await;
        }
    }

    async fn debouncing_matches_its_model() {
        for case in cases() {
            let kept = case.debounced();
            let build = |p: &Pipeline| case.source(p).debounce(case.duration());
            assert_timed(build, &kept, case.left_out(&kept)).await;
        }
    }

    async fn delays_match_their_model() {
        for case in cases() {
            let build = |p: &Pipeline| case.source(p).delay(case.duration(), case.count);
            assert_timed(build, &case.delayed(), 0).await;
        }
    }

    async fn throttles_match_their_model() {
        for case in cases() {
            let waiting = Throttle::new(1, case.duration()).burst(case.count);
            for (limit, dropping) in [(waiting, false), (waiting.dropping(), true)] {
                let kept = case.throttled(dropping);
                assert_timed(|p| case.source(p).throttle(limit), &kept, case.left_out(&kept)).await;
            }
        }
    }
}
