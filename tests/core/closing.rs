//! Closed outputs stop what feeds only them, and nothing else.

use anyhow::Context;

use crate::support::*;

/// Sends from one handler call until `send` fails.
#[derive(Stage, Default)]
#[stage(on_start = flood, on_finish = finish)]
struct Flood {
    #[output]
    short: Output<u64>,
    #[output]
    long: Output<u64>,
    wrap: Option<fn(teejoin::Closed) -> StageError>,
    log: Log,
}

impl Flood {
    async fn flood(&mut self) -> StageResult {
        let wrap = self.wrap.unwrap_or(StageError::from);
        for n in 0.. {
            self.short.send(n).await.map_err(wrap)?;
            self.long.send(n).await.map_err(wrap)?;
        }
        Ok(())
    }

    fn finish(&mut self) -> StageResult {
        self.log.note("finish")
    }
}

async fn flood_finishes_cleanly(wrap: Option<fn(teejoin::Closed) -> StageError>) {
    let (p, log) = (Pipeline::new().capacity(2), Log::default());
    let flood = p.add("flood", Flood { wrap, log: log.clone(), ..Flood::default() });
    flood.short.take(1).for_each(drop);
    let long = flood.long.take(100).collect::<Vec<_>>();
    let summary = p.run().await.unwrap();
    assert_eq!(long.get().unwrap(), Vec::from_iter(0..100));
    let flood = summary.stage("flood").unwrap();
    assert_eq!((flood.errors(), flood.items_out() - flood.dropped()), (0, 101));
    assert_eq!(log.entries(), ["finish"]);
}

on_both_runtimes!(
    async fn send_fails_only_when_every_output_is_closed_and_that_is_no_error() {
        flood_finishes_cleanly(None).await;
    }

    async fn a_failed_send_is_no_error_through_anyhow() {
        flood_finishes_cleanly(Some(|closed| anyhow::Error::new(closed).into())).await;
        flood_finishes_cleanly(Some(|closed| {
            Err::<(), _>(closed).context("flooding").unwrap_err().into()
        }))
        .await;
    }

    async fn take_stops_an_endless_source() {
        for count in [0, 5] {
            for p in pipelines() {
                let first =
                    p.iter(0..).through("slow", Then::slow()).take(count).collect::<Vec<_>>();
                p.run().await.unwrap();
                assert_eq!(first.get().unwrap(), Vec::from_iter(0..count as u64));
            }
        }
    }

    async fn a_closed_branch_leaves_the_other_running_and_its_items_are_counted() {
        for p in pipelines() {
            let [short, long] = p.iter(0..100).broadcast();
            short.take(3).for_each(drop);
            long.for_each(drop).named("long");
            let summary = p.run().await.unwrap();
            assert_eq!(counts(&summary, "long").0, 100);
            assert_eq!(summary.stage("broadcast#1").unwrap().dropped(), 97);
        }
    }

    async fn dropping_a_receiver_stops_a_silent_source() {
        let p = Pipeline::new();
        let out = p.stream(stream::pending::<u64>()).map(|n| n).receiver();
        let running = p.start().await.unwrap();
        running.ready().await.unwrap();
        drop(out);
        running.wait().await.unwrap();
    }

    async fn closing_the_output_of_map_async_cancels_its_calls() {
        let p = Pipeline::new();
        let calls = p.iter(0..4).map_async(4, |n| async move {
            if n > 0 {
                std::future::pending::<()>().await;
            }
        });
        calls.take(1).for_each(drop);
        p.run().await.unwrap();
        until_no_task_is_left().await;
    }
);
