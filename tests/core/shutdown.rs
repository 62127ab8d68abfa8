//! Draining, deadlines and aborts.

use futures::FutureExt;

use crate::support::*;

/// A source that spends a second on each item of its feed.
#[derive(Stage, Default)]
struct Plod {
    #[feed(on_item)]
    items: Feed<()>,
    log: Log,
}

impl Plod {
    async fn on_item(&mut self, (): ()) -> StageResult {
        self.log.note("item")?;
        tokio::time::sleep(SECOND).await;
        Ok(())
    }
}

/// A pipeline that never ends by itself, with the hooks of one stage and the way out.
fn stuck_pipeline() -> (Pipeline, Log, teejoin::Receiver<u64>) {
    let (p, log) = (Pipeline::new().capacity(2), Log::default());
    let out =
        p.iter(0..).through("spy", Spy::on_hooks(&log)).through("stuck", Then::stuck()).receiver();
    (p, log, out)
}

on_both_runtimes!(
    async fn the_deadline_names_a_stuck_sink_and_counts_what_was_not_delivered() {
        for fusion in FUSIONS {
            let p = Pipeline::new().fusion(fusion).capacity(4);
            let (sender, flow) = p.sender();
            flow.map(|n| n).through("sink", Then::stuck()).for_each(drop);
            let running = p.start().await.unwrap();
            for n in 0..9 {
                sender.send(n).await.unwrap();
            }
            until(|| counts(&running.summary(), "map#1").1 == 5).await;
            let error = running.shutdown(10 * MILLI).await.unwrap_err();
            assert_eq!((error.kind(), error.undelivered()), (ErrorKind::Timeout, 9));
            assert_eq!(error.stuck(), ["sink"]);
            until_no_task_is_left().await;
        }
    }

    async fn a_part_batch_leaves_at_once() {
        let p = Pipeline::new();
        let (sender, flow) = p.sender();
        let batches = flow.batch(100_000, HOUR).collect::<Vec<_>>();
        let running = p.start().await.unwrap();
        (0..7).for_each(|n| sender.try_send(n).unwrap());
        running.shutdown(HOUR).await.unwrap();
        assert_eq!(batches.get().unwrap(), [Vec::from_iter(0..7)]);
    }

    async fn run_until_delivers_every_item_taken_from_the_source() {
        for p in pipelines() {
            let (read, hooks) = (Log::default(), Log::default());
            let log = read.clone();
            let flow = p.iter((0..).inspect(move |n| log.note(n).unwrap()));
            let flow =
                flow.map_async(3, |n| async move { n }).through("spy", Spy::on_hooks(&hooks));
            let out = watch(flow, "out");
            p.run_until(until(|| out.entries().len() > 20), HOUR).await.unwrap();
            assert_eq!(out.entries(), read.entries());
            assert_eq!(hooks.entries(), ["finish", "close"]);
        }
    }

    async fn run_until_returns_when_the_run_ends_first() {
        let p = Pipeline::new();
        p.iter(0..3).for_each(drop);
        let summary = p.run_until(std::future::pending::<()>(), HOUR).await.unwrap();
        assert_eq!(counts(&summary, "for_each#1").0, 3);
    }

    async fn an_abort_cancels_handlers_and_runs_only_on_close() {
        let (p, hooks, _out) = stuck_pipeline();
        let running = p.start().await.unwrap();
        running.ready().await.unwrap();
        running.handle().abort();
        assert_eq!(running.wait().await.unwrap_err().kind(), ErrorKind::Aborted);
        assert_eq!(hooks.entries(), ["close"]);
        until_no_task_is_left().await;
    }

    async fn dropping_running_aborts_though_a_handle_lives() {
        let (p, _, _out) = stuck_pipeline();
        let handle = p.start().await.unwrap().handle();
        assert_eq!(handle.wait().await.unwrap_err().kind(), ErrorKind::Aborted);
        until_no_task_is_left().await;
    }

    async fn dropping_the_future_of_run_aborts() {
        let (p, _, out) = stuck_pipeline();
        assert!(p.run().now_or_never().is_none());
        assert_eq!(out.result().await.unwrap_err().kind(), ErrorKind::Aborted);
        until_no_task_is_left().await;
    }

    async fn the_earliest_deadline_holds_and_every_caller_gets_the_result() {
        let (p, _, _out) = stuck_pipeline();
        let running = p.start().await.unwrap();
        until(|| counts(&running.summary(), "stuck").0 == 1).await;
        let (late, early) =
            tokio::join!(biased; running.shutdown(Duration::MAX), running.shutdown(MILLI));
        assert_eq!([late, early].map(|result| result.unwrap_err().kind()), [ErrorKind::Timeout; 2]);
    }
);

on_a_paused_clock!(
    async fn the_deadline_names_an_unread_receiver() {
        let p = Pipeline::new().capacity(2);
        let _unread = p.iter(0..).map(|n| n).receiver().named("unread");
        let error = p.run_until(tokio::time::sleep(SECOND), SECOND).await.unwrap_err();
        assert_eq!(error.stuck(), ["unread"]);
    }

    async fn a_slow_source_stops_reading_its_stream_at_shutdown() {
        for seconds in 20..30 {
            let (p, log) = (Pipeline::new(), Log::default());
            p.add("plod", Plod { items: Feed::stream(stream::repeat(())), log: log.clone() });
            p.run_until(tokio::time::sleep(seconds * SECOND - SECOND / 2), HOUR).await.unwrap();
            // One more may have been read ahead.
            let late = log.entries().len() - seconds as usize;
            assert!(late <= 1, "{late} items were read after the shutdown began");
        }
    }
);
