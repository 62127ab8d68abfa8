//! Stages without a clock, and the sinks.

mod chains;

use futures::FutureExt;

use crate::support::*;

/// A stage to add to a flow of numbers.
pub type Body = fn(Flow<u64>) -> Flow<u64>;

/// Checks that each body fails validation with one fault, which names its stage and setting.
pub async fn assert_refused(cases: &[(Body, &str, &str)]) {
    for (body, stage, setting) in cases {
        let p = Pipeline::new();
        body(p.iter(0..3)).for_each(drop);
        let error = p.run().await.unwrap_err();
        let [fault] = error.faults() else { panic!("`{stage}` gave {error}") };
        assert_eq!(fault.stage(), Some(*stage));
        assert_mentions(fault.message(), &[&format!("`{setting}`")]);
    }
}

/// Checks that a signal sent between items 2 and 3 comes out between `before` and `after`.
pub async fn assert_signal_keeps_its_place(body: Body, before: &[u64], after: &[u64]) {
    for p in pipelines() {
        let (sender, items) = p.sender();
        let log = watch(body(items), "spy");
        let running = p.start().await.unwrap();
        for n in 1..=4 {
            sender.send(n).await.unwrap();
            if n == 2 {
                running.inject(Mark).await.unwrap();
            }
        }
        drop(sender);
        running.wait().await.unwrap();
        let text = |items: &[u64]| items.iter().map(u64::to_string).collect::<Vec<_>>();
        assert_eq!(log.entries(), [text(before), vec!["mark".into()], text(after)].concat());
    }
}

/// Sends each of `entries` round through `body`, one smaller each time, and checks how many items
/// have come out when the loop ends.
pub async fn assert_loop_waits_for(body: Body, entries: &'static [u64], expected: u64) {
    for p in pipelines() {
        let (back, again) = p.relay();
        let [out, round] = p.iter(entries.iter().copied()).merge(again).broadcast();
        body(round.filter_map(|n| n.checked_sub(1))).to(back);
        let seen = out.count();
        p.run().await.unwrap();
        assert_eq!(seen.get().unwrap(), expected);
    }
}

fn twice_slowly(items: Flow<u64>) -> Flow<u64> {
    items.flat_map_stream(|n| {
        stream::iter([n, n]).then(|n| tokio::time::sleep(SECOND).map(move |()| n))
    })
}

on_a_paused_clock! {
    async fn settings_out_of_range_fail_validation_by_stage_and_name() {
        assert_refused(&[
            (|f| f.repeat(0), "repeat#1", "times"),
            (|f| f.step_by(0).named("thin"), "thin", "step"),
            (|f| f.unique_by_key(0, |n| *n), "unique_by_key#1", "max_keys"),
            (|f| f.sample(0.0, 1), "sample#1", "probability"),
            (|f| f.sample(1.5, 1), "sample#1", "probability"),
            (|f| f.sample(f64::NAN, 1), "sample#1", "probability"),
        ])
        .await;
    }

    async fn a_signal_keeps_its_place_among_expanded_and_cached_items() {
        assert_signal_keeps_its_place(|f| f.repeat(2), &[1, 1, 2, 2], &[3, 3, 4, 4]).await;
        assert_signal_keeps_its_place(twice_slowly, &[1, 1, 2, 2], &[3, 3, 4, 4]).await;
        assert_signal_keeps_its_place(Flow::delay_until_end, &[1, 2], &[3, 4]).await;
    }

    async fn a_loop_waits_for_expansions_under_way() {
        assert_loop_waits_for(|f| f.repeat(2), &[3], 15).await;
        assert_loop_waits_for(twice_slowly, &[3], 15).await;
    }

    async fn dropping_what_has_been_seen_ends_a_loop_that_would_turn_for_ever() {
        assert_loop_waits_for(|f| f.map(|n| n + 1).unique_by_key(8, |n| *n), &[1, 2], 4).await;
    }

    async fn a_cache_sends_nothing_until_its_input_ends() {
        let p = Pipeline::new().capacity(1);
        let (sender, items) = p.sender();
        let mut out = items.delay_until_end().receiver();
        let _running = p.start().await.unwrap();
        for n in 0..50 {
            sender.send(n).await.unwrap();
        }
        assert!(tokio::time::timeout(HOUR, out.recv()).await.is_err());
        drop(sender);
        assert_eq!(out.collect::<Vec<_>>().await, Vec::from_iter(0..50));
    }

    async fn endless_sources_and_streams_stop_when_nothing_more_is_wanted() {
        for p in pipelines() {
            let endless = p.iter(1..).flat_map_stream(|n| stream::iter(n..));
            let small = endless.take_while(|n| *n < 4).collect::<Vec<u64>>();
            p.run().await.unwrap();
            assert_eq!(small.get().unwrap(), [1, 2, 3]);
        }
    }

    async fn a_silent_inner_stream_is_dropped_when_nothing_more_is_wanted() {
        for p in pipelines() {
            let stalls = p.iter(1..).flat_map_stream(|n| stream::iter([n]).chain(stream::pending()));
            let first = stalls.take(1).collect::<Vec<u64>>();
            p.run().await.unwrap();
            assert_eq!(first.get().unwrap(), [1]);
        }
    }

    async fn duplicates_and_items_left_out_of_a_sample_are_counted() {
        let bodies: [Body; 4] = [
            Flow::dedup,
            |f| f.unique_by_key(10, |n| *n),
            |f| f.step_by(3),
            |f| f.sample(0.5, 7),
        ];
        for body in bodies {
            let p = Pipeline::new();
            let kept = body(p.iter((0..100).map(|n| n / 2))).named("thin").count();
            let dropped = p.run().await.unwrap().stage("thin").unwrap().dropped();
            assert!(dropped > 0);
            assert_eq!(kept.get().unwrap() + dropped, 100);
        }
    }

    async fn a_sample_depends_on_its_seed_alone() {
        let mut samples = Vec::new();
        for p in pipelines() {
            let kept = [1, 2].map(|seed| p.iter(0..2_000).sample(0.25, seed).collect::<Vec<u64>>());
            p.run().await.unwrap();
            samples.push(kept.map(|kept| kept.get().unwrap()));
        }
        let [one, other] = &samples[0];
        assert!(one != other && (420..580).contains(&one.len()));
        assert!(samples.iter().all(|pair| *pair == samples[0]));
    }

    async fn an_error_of_a_fallible_sink_fails_the_run_or_is_skipped() {
        let run = |policy| {
            let p = Pipeline::new();
            let refuse_odd = |n| if n % 2 == 0 { Ok(()) } else { Err(format!("{n} is odd")) };
            p.iter(0..10).try_for_each(refuse_odd).named("sink").on_error(policy);
            p.run()
        };
        assert_mentions(run(OnError::default()).await.unwrap_err(), &["sink", "1 is odd"]);
        assert_eq!(run(OnError::Skip).await.unwrap().stage("sink").unwrap().errors(), 5);
    }
}
