//! Messages that make a run fail, and failures that are no message's fault.

use std::collections::BTreeSet;

use teejoin::{Restart, Retry};

use super::stages::{GRACE, logged, pipeline, seen, until_backlog};
use super::*;

fn distinct(log: &Log) -> Vec<u64> {
    BTreeSet::from_iter(seen(log)).into_iter().collect()
}

fn crashing_on(poison: &'static [u64]) -> Then {
    Then::new(
        move |n| async move { if poison.contains(&n) { Err("poison".into()) } else { Ok(n) } },
    )
}

async fn dead(queue: &Queue<u64>) -> u64 {
    queue.dead_letters().await.unwrap().backlog().await.unwrap()
}

async fn run_through(queue: &Queue<u64>, stage: Then, log: &Log) -> Result<(), teejoin::Error> {
    let p = pipeline();
    logged(p.consume_until_empty(queue.consumer().await.unwrap()).through("crash", stage), log);
    p.run().await.map(drop)
}

on_each_store! {
    async fn a_message_that_fails_every_run_goes_to_the_dead_letters_alone(store: Store) {
        let (queue, log) = (jobs(&store, Options::new().max_attempts(3), 20).await, Log::default());
        for run in 1..=4 {
            let p = pipeline();
            logged(
                p.consume_until_empty(queue.consumer().await.unwrap()).through("crash", crashing_on(&[7])),
                &log,
            );
            assert_eq!(p.run().await.is_ok(), run == 4, "run {run}");
        }
        assert_eq!(distinct(&log), [numbers(0..7), numbers(8..20)].concat());
        let letter = only(queue.dead_letters().await).await;
        assert_eq!((letter.bytes(), letter.attempts()), (&b"7"[..], 3));
        assert_mentions(letter.cause(), &["3 attempts"]);
    }

    async fn messages_that_restart_their_stage_take_no_others_to_the_dead_letters(store: Store) {
        let (queue, log) = (jobs(&store, Options::new().max_attempts(2), 20).await, Log::default());
        let p = Pipeline::new().checkpoint_interval(MOMENT);
        let retry = Retry::attempts(100).backoff(MILLI, MILLI);
        let crash = Restart::new(retry, || crashing_on(&[3, 15]));
        logged(p.consume(queue.consumer().await.unwrap()).through("crash", crash), &log);
        let running = p.start().await.unwrap();
        until_backlog(&queue, 0).await;
        running.shutdown(GRACE).await.unwrap();
        assert_eq!(distinct(&log), [numbers(0..3), numbers(4..15), numbers(16..20)].concat());
        assert_eq!(queue.dead_letters().await.unwrap().backlog().await.unwrap(), 2);
    }

    async fn a_message_that_panics_is_a_dead_letter_after_five_runs_by_default(store: Store) {
        let (queue, log) = (jobs(&store, Options::new(), 600).await, Log::default());
        for run in 1..=6 {
            let stage = Then::new(|n| async move { if n == 7 { panic!("seven") } else { Ok(n) } });
            assert_eq!(run_through(&queue, stage, &log).await.is_ok(), run == 6, "run {run}");
        }
        assert_eq!(distinct(&log), [numbers(0..7), numbers(8..600)].concat());
        let letter = only(queue.dead_letters().await).await;
        assert_eq!((letter.bytes(), letter.attempts()), (&b"7"[..], 5));
        assert_mentions(letter.cause(), &["`crash` panicked: seven"]);
    }

    async fn fatal_errors_and_aborts_cost_no_message_an_attempt(store: Store) {
        let log = Log::default();
        let queue = jobs(&store, Options::new().max_attempts(2), 5).await;
        for _ in 0..4 {
            let down = Then::new(|_| async { Err(StageError::fatal("no such table")) });
            run_through(&queue, down, &log).await.unwrap_err();

            let (p, calls) = (pipeline(), Log::default());
            let called = calls.clone();
            let stuck = Then::new(move |n| {
                called.note(n).unwrap();
                std::future::pending()
            });
            p.consume(queue.consumer().await.unwrap()).through("stuck", stuck).count();
            let running = p.start().await.unwrap();
            until(|| !calls.entries().is_empty()).await;
            running.shutdown(MILLI).await.unwrap_err();
        }
        run_through(&queue, Then::slow(), &log).await.unwrap();
        assert_eq!((sorted(seen(&log)), dead(&queue).await), (numbers(0..5), 0));
    }

    async fn the_failure_of_a_stage_that_a_queue_does_not_feed_is_not_its_fault(store: Store) {
        let queue = jobs(&store, Options::new().max_attempts(1), 1).await;
        for _ in 0..3 {
            let (p, (reached, arrivals)) = (pipeline(), tokio::sync::mpsc::channel(1));
            let messages = p.consume(queue.consumer().await.unwrap());
            let messages = messages.map(move |n| reached.try_send(n).map_or(0, |()| n));
            messages.through("stuck", Then::stuck()).count();
            p.channel(arrivals).through("crash", crashing_on(&[0])).count();
            assert_eq!(p.run().await.unwrap_err().stage(), Some("crash"));
        }
        assert_eq!((queue.backlog().await.unwrap(), dead(&queue).await), (1, 0));
    }

    async fn of_two_queues_that_feed_one_stage_only_the_guilty_has_a_dead_letter(store: Store) {
        let options = || Options::<u64>::new().max_attempts(2);
        let sound = store.queue_with("sound", options()).await.unwrap();
        sound.send_all(&numbers(10..30)).await.unwrap();
        let (guilty, log) = (jobs(&store, options(), 1).await, Log::default());
        loop {
            let p = pipeline();
            let both = [sound.consumer().await.unwrap(), guilty.consumer().await.unwrap()];
            let both = both.map(|consumer| p.consume_until_empty(consumer));
            let merged = p.merge(both, teejoin::stages::Merge::fair());
            logged(merged.through("crash", crashing_on(&[0])), &log);
            if p.run().await.is_ok() {
                break;
            }
        }
        assert_eq!(distinct(&log), numbers(10..30));
        assert_eq!((dead(&sound).await, dead(&guilty).await), (0, 1));
    }
}
