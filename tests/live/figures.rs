//! Figures, verdicts, diagrams, metrics and logs.

use std::sync::Mutex;

use teejoin::stages::Replicas;
use tracing_subscriber::util::SubscriberInitExt;

use super::*;

fn blocking(millis: u32) -> impl Fn(u64) -> u64 {
    move |n| (std::thread::sleep(millis * MILLI), n).1
}

/// Lets real time pass, which the figures count, while every stage waits.
async fn stand_still() {
    settle().await;
    std::thread::sleep(20 * MILLI);
}

on_two_workers! {
    async fn the_verdict_names_the_slow_stage_fused_or_not() {
        for (fusion, is_async) in FUSIONS.into_iter().flat_map(|f| [(f, false), (f, true)]) {
            let p = Pipeline::new().fusion(fusion).capacity(4);
            let before = p.iter(0..40).map(|n| n);
            let sleep = |n| async move { (tokio::time::sleep(5 * MILLI).await, Ok(n)).1 };
            let slow = match is_async {
                true => before.through("slow", Then::new(sleep)),
                false => before.map(blocking(5)).named("slow"),
            };
            slow.map(|n| n).count();
            let summary = p.run().await.unwrap();
            assert_eq!(summary.bottleneck().map(|stage| stage.name()), Some("slow"), "{summary}");
            let slow = summary.stage("slow").unwrap();
            assert!(slow.busy() >= slow.longest_call() && slow.longest_call() > Duration::ZERO);
        }
    }
}

on_a_paused_clock! {
    async fn time_goes_to_blocked_busy_or_starved_on_either_side_of_a_stuck_stage() {
        for p in pipelines() {
            let before = p.iter(0..).map(|n| n).named("before");
            before.through("stuck", Then::stuck()).map(|n| n).named("after").count();
            let running = p.start().await.unwrap();
            settle().await;
            let earlier = running.summary();
            stand_still().await;
            let period = running.summary().since(&earlier);
            let times = |name| {
                let stage = period.stage(name).unwrap();
                [stage.blocked(), stage.busy(), stage.starved()]
            };
            let (all, none) = (period.elapsed(), Duration::ZERO);
            assert_eq!(times("before"), [all, none, none]);
            assert_eq!(times("stuck"), [none, all, none]);
            assert_eq!(times("after"), [none, none, all]);
            assert!(period.stage("stuck").unwrap().longest_call() >= all);
            assert_eq!(period.bottleneck().unwrap().name(), "stuck");
        }
    }

    async fn the_verdict_is_none_when_idle_and_else_whatever_takes_no_items() {
        let p = Pipeline::new().capacity(2);
        let (sender, numbers) = p.sender::<u64>();
        let calls = numbers.map_async(1, async |n| if n == 0 { n } else { std::future::pending().await });
        let mut out = calls.named("calls").receiver().named("out");
        let running = p.start().await.unwrap();
        let verdict = async || {
            settle().await;
            let earlier = running.summary();
            stand_still().await;
            running.summary().since(&earlier).bottleneck().map(|stage| stage.name().to_owned())
        };
        assert_eq!(verdict().await, None);
        (0..2).for_each(|_| sender.try_send(0).unwrap());
        assert_eq!(verdict().await.unwrap(), "out");
        assert_eq!((out.recv().await, out.recv().await), (Some(0), Some(0)));
        sender.send(1).await.unwrap();
        assert_eq!(verdict().await.unwrap(), "calls");
    }

    async fn pipes_show_depth_capacity_rate_and_size_and_go_on_through_an_edit() {
        let p = Pipeline::new();
        let (sender, texts) = p.sender::<String>();
        let texts = texts.map(|text| text).named("map").capacity(8).byte_budget(100, String::len);
        let mut out = texts.receiver().named("out");
        let running = p.start().await.unwrap();
        ["a", "bcd", "ef"].into_iter().for_each(|text| sender.try_send(text.into()).unwrap());
        out.recv().await.unwrap();
        settle().await;
        let earlier = running.summary();
        let pipe = earlier.pipe("map.out").unwrap();
        assert_eq!((pipe.input(), pipe.depth(), pipe.capacity(), pipe.items()), ("out.input", 2, 8, 1));
        assert_eq!(earlier.stage("map").unwrap().item_size(), Some(2));

        edit(&running, |e| e.replace_with("map", |f: Flow<String>| f.map(|text| text))).await;
        sender.try_send("g".into()).unwrap();
        out.by_ref().take(3).count().await;
        let period = running.summary().since(&earlier);
        assert_eq!((counts(&period, "map"), counts(&period, "out")), ((1, 1), (3, 0)));
        assert_eq!(period.pipe("map").unwrap().rate(), 3.0 / period.elapsed().as_secs_f64());
    }

    async fn diagrams_show_composites_and_fused_runs() {
        let p = Pipeline::new();
        let set = p.iter(0..1).map(|n| n).named("say \"a\"").replicate("set", Replicas::unordered(1), |f| f.map(|n| n));
        let _out = set.receiver();
        let summary = p.run().await.unwrap();
        assert_eq!(summary.to_mermaid(), include_str!("diagram.mmd"));
        assert_eq!(summary.to_dot(), include_str!("diagram.dot"));
    }

    async fn graphviz_is_kept_from_reading_a_name_as_an_entity() {
        let p = Pipeline::new();
        p.iter(0..1).named("a&lt;b").count();
        assert_mentions(p.run().await.unwrap().to_dot(), &["a&amp;lt;b"]);
    }

    async fn metrics_count_on_when_a_stage_is_replaced() {
        let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
        let p = Pipeline::new();
        let (sender, numbers) = p.sender::<u64>();
        numbers.named("in").map(|n| n).named("map").count();
        let running = p.start().await.unwrap();
        for items in [5, 2] {
            (0..items).for_each(|n| sender.try_send(n).unwrap());
            settle().await;
            metrics::with_local_recorder(&recorder, || running.record_metrics("main"));
            edit(&running, |e| e.replace_with("map", |f: Flow<u64>| f.map(|n| n))).await;
        }
        assert_mentions(recorder.handle().render(), &[
            "teejoin_stage_items_in_total{pipeline=\"main\",stage=\"map\"} 7\n",
            "teejoin_pipe_capacity{pipeline=\"main\",from=\"in.out\",to=\"map.input\"} 1024\n",
        ]);
    }

    async fn the_log_has_each_stage_s_life_and_a_warning_for_a_blocked_worker() {
        #[derive(Clone, Default)]
        struct Text(Arc<Mutex<Vec<u8>>>);
        impl std::io::Write for Text {
            fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
                self.0.lock().unwrap().write(bytes)
            }

            fn flush(&mut self) -> std::io::Result<()> {
                Ok(())
            }
        }
        let text = Text::default();
        let writer = text.clone();
        let log = tracing_subscriber::fmt().with_ansi(false).with_max_level(tracing::Level::DEBUG);
        let _guard = log.with_target(false).with_writer(move || writer.clone()).set_default();
        // With one subscriber alive, tracing asks only the thread that first meets a call site.
        let _second = tracing::Dispatch::new(tracing_subscriber::registry());
        let p = Pipeline::new();
        p.iter(0..1).map(blocking(60)).named("slow").count();
        p.run().await.unwrap();
        let events = ["stage started", "a handler blocked a worker", "stage finished", "stage closed"];
        let events = events.map(|event| format!("stage{{name=slow}}: {event}"));
        let text = String::from_utf8(text.0.lock().unwrap().clone()).unwrap();
        assert_mentions(text, &events.each_ref().map(String::as_str));
    }
}

on_a_paused_clock! {
    async fn items_that_outlast_their_producer_are_dropped_by_their_consumer() {
        for removes_only_the_output in [false, true] {
            let p = Pipeline::new();
            let (sender, numbers) = p.sender::<u64>();
            let tee = teejoin::stages::Distribute::broadcast();
            let [first, other] = numbers.distribute(2, tee).try_into().unwrap();
            other.named("tee").count();
            let first = if removes_only_the_output { first } else { first.map(|n| n).named("old") };
            let gate = Then::new(|n| async move { (tokio::time::sleep(SECOND).await, Ok(n)).1 });
            first.through("slow", gate).take(1).named("take").count().named("count");
            let running = p.start().await.unwrap();
            (0..10).for_each(|n| sender.try_send(n).unwrap());
            settle().await;
            let report = edit_by(&running, HOUR, |e| {
                if removes_only_the_output {
                    ["slow", "take", "count"].into_iter().for_each(|name| e.remove(name));
                    e.remove_output("tee.out[0]");
                } else {
                    e.replace_with("old", |flow: Flow<u64>| flow.map(|n| n));
                }
            })
            .await;
            let summary = running.shutdown(HOUR).await.unwrap();
            let stages = summary.stages().iter().chain(report.removed());
            assert_eq!(stages.map(|stage| stage.dropped()).sum::<u64>(), 9, "{summary}");
        }
    }
}
