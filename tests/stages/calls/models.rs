//! Seeded jobs through each kind of call, against plain iterator models.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use teejoin::Retry;
use teejoin::stages::Calls;
use tokio::time::sleep;

use crate::support::*;

const KEYS: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Job {
    id: usize,
    key: u8,
    millis: u32,
    /// How many attempts fail before one succeeds.
    failures: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Order {
    Input,
    Any,
    PerKey,
}

/// The other end of the calls, which notes how it was called.
#[derive(Default)]
struct Remote {
    started: Vec<Job>,
    busy: Vec<Job>,
    most_busy: usize,
    shared_a_key: bool,
}

/// Returns whether this attempt succeeds.
async fn call(remote: Arc<Mutex<Remote>>, job: Job) -> bool {
    let earlier = {
        let remote = &mut *remote.lock().unwrap();
        remote.shared_a_key |= remote.busy.iter().any(|other| other.key == job.key);
        remote.busy.push(job);
        remote.most_busy = remote.most_busy.max(remote.busy.len());
        remote.started.push(job);
        remote.started.iter().filter(|other| **other == job).count() - 1
    };
    sleep(job.millis * MILLI).await;
    remote.lock().unwrap().busy.retain(|other| *other != job);
    earlier as u32 >= job.failures
}

struct Case {
    seed: u64,
    jobs: Vec<Job>,
    limit: usize,
    order: Order,
    remote: Arc<Mutex<Remote>>,
}

impl Case {
    fn new(seed: u64) -> (Self, Pipeline) {
        let mut rng = Rng::with_seed(seed);
        let p = Pipeline::new().fusion(FUSIONS[rng.usize(..3)]);
        let p = p.capacity([1, 3, 1024][rng.usize(..3)]);
        let (count, limit) = (rng.usize(..50), rng.usize(1..10));
        let order = [Order::Input, Order::Any, Order::PerKey][rng.usize(..3)];
        let job =
            |id| Job { id, key: rng.u8(..KEYS), millis: rng.u32(1..20), failures: rng.u32(..4) };
        (
            Self {
                seed,
                jobs: (0..count).map(job).collect(),
                limit,
                order,
                remote: Arc::default(),
            },
            p,
        )
    }

    /// Compares as far as the order is promised.
    #[track_caller]
    fn assert_same(&self, mut got: Vec<Job>, model: impl IntoIterator<Item = Job>) {
        let mut model = Vec::from_iter(model);
        for jobs in [&mut got, &mut model] {
            match self.order {
                Order::Input => {}
                Order::Any => jobs.sort(),
                Order::PerKey => jobs.sort_by_key(|job| job.key),
            }
        }
        assert_eq!(got, model, "seed {}", self.seed);
    }

    #[track_caller]
    fn assert_calls_were(&self, model: impl IntoIterator<Item = Job>) {
        let (mut remote, seed) = (self.remote.lock().unwrap(), self.seed);
        assert!(remote.most_busy <= self.limit, "seed {seed}");
        if self.order == Order::PerKey {
            assert!(!remote.shared_a_key, "seed {seed}");
        } else {
            assert_eq!(remote.most_busy, self.limit.min(self.jobs.len()), "seed {seed}");
            remote.started.sort();
        }
        self.assert_same(remote.started.clone(), model);
    }
}

on_a_paused_clock!(
    async fn calls_give_what_map_gives_in_the_order_and_within_the_limit_promised() {
        for seed in 0..200 {
            let (case, p) = Case::new(seed);
            let (jobs, remote) = (p.iter(case.jobs.clone()), case.remote.clone());
            let echo = move |job| futures::FutureExt::map(call(remote.clone(), job), move |_| job);
            let results = match case.order {
                Order::Input => jobs.map_async(case.limit, echo),
                Order::Any => jobs.map_async_unordered(case.limit, echo),
                Order::PerKey => jobs.map_async_by_key(case.limit, |job| job.key, echo),
            };
            let all = results.collect();
            p.run().await.unwrap();
            case.assert_same(all.get().unwrap(), case.jobs.clone());
            case.assert_calls_were(case.jobs.clone());
        }
    }

    async fn retries_timeouts_and_dead_letters_partition_the_items_as_a_loop_would() {
        for seed in 0..300 {
            let (case, p) = Case::new(seed);
            let (attempts, (target, letters)) = (1 + seed as u32 % 3, p.relay());
            let calls = Calls::new(case.limit).timeout(SECOND).dead_letters(target);
            let calls = calls.retry(Retry::attempts(attempts).jitter(0.0));
            let calls = match case.order {
                Order::Input => calls,
                Order::Any => calls.unordered(),
                Order::PerKey => calls.by_key(|job: &Job| job.key),
            };
            let remote = case.remote.clone();
            let results = p.iter(case.jobs.clone()).try_map_async(calls, move |job| {
                let succeeds = call(remote.clone(), job);
                async move {
                    match (succeeds.await, job.id % 2) {
                        (true, _) => Ok(job),
                        (false, 0) => Err("refused"),
                        (false, _) => std::future::pending().await,
                    }
                }
            });
            let letters = letters.map(move |letter| {
                let cause = ["refused", "timed out"][letter.input().id % 2];
                assert_mentions(letter.cause(), &[cause]);
                assert_eq!(letter.attempts(), attempts);
                letter.into_input()
            });
            let (done, dead) = (results.collect(), letters.collect());
            p.run().await.unwrap();

            let jobs = || case.jobs.iter().copied();
            case.assert_same(done.get().unwrap(), jobs().filter(|job| job.failures < attempts));
            case.assert_same(dead.get().unwrap(), jobs().filter(|job| job.failures >= attempts));
            let tries = |job: Job| vec![job; attempts.min(job.failures + 1) as usize];
            case.assert_calls_were(jobs().flat_map(tries));
        }
    }
);
