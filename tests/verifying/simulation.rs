//! What a seed varies, that it repeats, and how a failure is told.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use teejoin::stages::Replicas;
use teejoin::testing::simulate;
use teejoin::testing::simulation::{crash_during, crash_within, live_tasks, random, steps_taken};
use teejoin::{Restart, Retry};
use tokio::time::{Instant, sleep};

use crate::failure_of;
use crate::support::*;

/// The different results that the first seeds give.
fn results<T: Ord>(seeds: u64, test: impl AsyncFn() -> T) -> BTreeSet<T> {
    let results = RefCell::new(BTreeSet::new());
    simulate(0..seeds, async || {
        let result = test().await;
        results.borrow_mut().insert(result);
    });
    results.into_inner()
}

#[test]
fn a_shutdown_lands_at_every_point() {
    let counts = results(500, async || {
        let p = Pipeline::new();
        let count = p.iter(0..8).map(|n| n).count();
        p.start().await.unwrap().shutdown(HOUR).await.unwrap();
        count.get().unwrap()
    });
    assert_eq!(counts, (0..=8).collect());
}

#[test]
fn an_edit_lands_at_every_point() {
    let changed = results(500, async || {
        let p = Pipeline::new();
        let (open, rest) = p.sender();
        let sum = p.iter([0; 8]).merge(rest).map(|_: u64| 0).named("map").fold(0, |sum, n| sum + n);
        let running = p.start().await.unwrap();
        let edit = running.edit().await;
        edit.replace_with("map", |flow: Flow<u64>| flow.map(|_| 1));
        edit.apply(HOUR).await.unwrap();
        drop(open);
        running.wait().await.unwrap();
        sum.get().unwrap()
    });
    assert_eq!(changed, (0..=8).collect());
}

#[test]
fn fused_runs_split_only_where_they_may() {
    let tasks = |fusion| {
        results(100, async || {
            let p = Pipeline::new().fusion(fusion);
            p.iter(0..).map(|n: u64| n).count();
            let running = p.start().await.unwrap();
            sleep(MILLI).await;
            // One is the run's own.
            let tasks = live_tasks() - 1;
            running.shutdown(HOUR).await.unwrap();
            tasks
        })
    };
    assert_eq!(FUSIONS.map(tasks), [[1, 2, 3].into(), [3].into(), [1].into()]);
}

#[test]
fn time_is_virtual_and_serves_the_tests_own_tasks() {
    simulate(0..20, async || {
        let (p, began) = (Pipeline::new(), (Instant::now(), teejoin::extend::system_time()));
        let (sender, numbers) = p.sender();
        let batches = numbers.batch(10, 90 * SECOND).collect::<Vec<_>>();
        tokio::spawn(async move {
            for n in 0..3 {
                sender.send(n).await.unwrap();
                sleep(60 * SECOND).await;
            }
        });
        p.run().await.unwrap();
        assert_eq!(batches.get().unwrap(), [vec![0, 1], vec![2]]);
        assert_eq!(began.0.elapsed().as_secs(), 180);
        assert_eq!(teejoin::extend::system_time(), began.1 + began.0.elapsed());
    });
}

#[test]
fn a_hang_names_its_seed_and_the_stuck_stages() {
    let failure = failure_of(|| {
        simulate([5], async || {
            let p = Pipeline::new().capacity(1);
            let hang = Then::new(async |_| std::future::pending().await);
            p.iter(0..9).named("numbers").through("call", hang).count().named("count");
            p.run().await.unwrap();
        });
    });
    let stages =
        ["`numbers` waits for room", "`call` is stuck in a handler", "`count` waits for input"];
    assert_mentions(&failure, &stages);
    assert_mentions(&failure, &["hangs", "TEEJOIN_SEED=5 "]);
}

/// A run that uses all that a seed decides. The tests below run it in processes of their own.
#[test]
fn a_busy_run_ends() {
    simulate(0..20, async || {
        let (p, failures) = (Pipeline::new().capacity(2), Arc::new(AtomicU64::new(0)));
        let flaky = Restart::new(Retry::attempts(9), move || {
            let failures = failures.clone();
            Then::new(move |n| {
                let fails = n % 7 == 0 && failures.fetch_add(1, Ordering::Relaxed) < 3;
                async move { if fails { Err("not now".into()) } else { Ok(n) } }
            })
        });
        let (sender, sent) = p.sender();
        let work =
            |flow: Flow<u64>| flow.map_blocking(2, |n| n).map_async_unordered(3, async |n| n);
        let numbers = p.iter(0..20).merge(sent).replicate("set", Replicas::unordered(2), work);
        let all = numbers.through("flaky", flaky).collect::<Vec<_>>();
        let running = p.start().await.unwrap();
        running.inject(Mark).await.unwrap();
        let edit = running.edit().await;
        edit.set_replicas("set", 3);
        edit.apply(HOUR).await.unwrap();
        sender.send(100 + random(0..100) * 7).await.unwrap();
        drop(sender);
        running.wait().await.unwrap();
        assert_eq!(all.get().unwrap().len(), 18);
    });
}

fn stderr_of(test: &str, variable: &str, value: &str) -> String {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command.args([test, "--exact", "--nocapture"]).env(variable, value).output();
    String::from_utf8(output.unwrap().stderr).unwrap()
}

#[test]
fn a_seed_gives_the_same_trace_in_any_process() {
    let trace = |seed| stderr_of("simulation::a_busy_run_ends", "TEEJOIN_SEED", seed);
    let [first, again, other] = ["77", "77", "78"].map(trace);
    assert_eq!(first, again);
    assert_ne!(first, other);
    let lines =
        ["ms  a run starts", "an edit arrives", "flaky handles the injected signal number 1"];
    assert_mentions(first, &lines);
}

#[test]
fn a_run_that_never_rests_is_a_hang_too() {
    let stderr = stderr_of("simulation::a_busy_run_ends", "TEEJOIN_STEPS", "30");
    assert_mentions(stderr, &["has not ended in 30 steps", "`flaky`", "TEEJOIN_SEED=0 "]);
}

#[test]
fn a_crash_lands_anywhere_and_runs_no_hook() {
    let counts = results(500, async || {
        let log = Log::default();
        let ended = crash_during(async {
            let (p, log) = (Pipeline::new(), log.clone());
            let finish = log.clone();
            let items = p.iter(0..4).inspect(move |n| log.note(n).unwrap());
            items.batch(9, HOUR).for_each(move |batch| finish.note(batch.len()).unwrap());
            p.run().await.unwrap();
        });
        let ended = ended.await;
        let entries = log.entries();
        sleep(HOUR).await;
        assert_eq!((log.entries(), live_tasks()), (entries.clone(), 0));
        assert!(["0", "1", "2", "3", "4"].map(String::from).starts_with(&entries));
        assert!(ended.is_none() || entries.len() == 5);
        entries.len()
    });
    assert_eq!(counts, (0..=5).collect());
}

#[test]
fn a_crash_can_land_in_any_part_of_a_long_run() {
    const ITEMS: usize = 1200;
    let job = async |log: Log| {
        let p = Pipeline::new().capacity(1).fusion(Fusion::Off);
        p.iter(0..ITEMS).for_each(move |n| log.note(n).unwrap());
        p.run().await.unwrap();
    };
    let thirds = results(20, async || {
        job(Log::default()).await;
        assert!(steps_taken() > 2048);
        let log = Log::default();
        crash_within(steps_taken(), job(log.clone())).await;
        log.entries().len() * 3 / ITEMS
    });
    assert!(thirds.is_superset(&[0, 1, 2].into()), "{thirds:?}");
}

#[tokio::test]
#[should_panic(expected = "needs `#[test]`")]
async fn a_simulation_within_a_runtime_is_refused() {
    simulate(0..1, async || {});
}

#[test]
#[should_panic(expected = "at least one seed")]
fn no_seed_is_no_test() {
    simulate(0..0, async || {});
}
