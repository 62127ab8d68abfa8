//! Errors and panics: the root cause is the result, and nothing is left behind.

use std::error::Error as _;
use std::sync::{Arc, mpsc};

use tokio::sync::Notify;

use crate::support::*;

#[derive(Stage, Default)]
#[signal(Mark, on_mark)]
struct Allergic {
    #[input(on_item)]
    input: Input<u64>,
}

impl Allergic {
    fn on_item(&mut self, _: u64) -> StageResult {
        Ok(())
    }

    fn on_mark(&mut self, _: &Mark) -> StageResult {
        Err("no marks".into())
    }
}

async fn failure_of(stage: Then, policy: OnError) -> teejoin::Error {
    let p = Pipeline::new();
    p.iter(0..).through("culprit", stage).on_error(policy).for_each(drop);
    let error = p.run().await.unwrap_err();
    assert_eq!(error.stage(), Some("culprit"));
    error
}

/// Aborts a run while the function that `build` is given blocks a worker.
async fn abort_while_blocked(
    build: impl FnOnce(&Pipeline, Box<dyn FnOnce() + Send>),
) -> teejoin::Error {
    let (p, entered) = (Pipeline::new().fusion(Fusion::Off), Arc::new(Notify::new()));
    let (_release, released) = mpsc::channel::<()>();
    let enter = entered.clone();
    build(
        &p,
        Box::new(move || {
            enter.notify_one();
            released.recv().unwrap_err();
        }),
    );
    let running = p.start().await.unwrap();
    entered.notified().await;
    running.abort();
    running.wait().await.unwrap_err()
}

on_both_runtimes!(
    async fn a_sink_that_fails_behind_full_pipes_wakes_the_senders_and_leaves_no_task() {
        for fusion in FUSIONS {
            let (p, trigger) =
                (Pipeline::new().fusion(fusion).capacity(2), Arc::new(Notify::new()));
            let (sender, flow) = p.sender();
            let pulled = trigger.clone();
            let sink = Then::new(move |_| {
                let pulled = pulled.clone();
                async move {
                    pulled.notified().await;
                    Err("disk full".into())
                }
            });
            flow.map(|n| n).through("slow", Then::slow()).through("sink", sink).for_each(drop);
            let running = p.start().await.unwrap();
            // Three pipes of two, and one item in the sink's hands.
            for n in 0..7 {
                sender.send(n).await.unwrap();
            }
            let (sent, ()) = tokio::join!(biased; sender.send(7), async { trigger.notify_one() });
            assert!(sent.unwrap_err().is_closed());
            let error = running.wait().await.unwrap_err();
            assert_eq!((error.kind(), error.stage()), (ErrorKind::Stage, Some("sink")));
            assert_eq!(error.source().unwrap().to_string(), "disk full");
            assert_eq!(Arc::strong_count(&trigger), 1, "the sink outlives the result");
            until_no_task_is_left().await;
        }
    }

    async fn a_timeout_of_a_stages_own_is_a_failure() {
        let stage =
            Then::new(|_| async { Ok(tokio::time::timeout(MILLI, std::future::pending()).await?) });
        let error = failure_of(stage, OnError::Fail).await;
        assert_eq!(error.kind(), ErrorKind::Stage);
        assert!(error.source().unwrap().is::<tokio::time::error::Elapsed>());
    }

    async fn a_cancellation_of_a_stages_own_is_a_failure() {
        let stage = Then::new(|_| async {
            let task = tokio::spawn(std::future::pending());
            task.abort();
            Ok(task.await?)
        });
        let error = failure_of(stage, OnError::Fail).await;
        assert!(error.source().unwrap().is::<tokio::task::JoinError>());
    }

    async fn a_panic_is_not_skipped() {
        let error =
            failure_of(Then::new(|n| async move { panic!("item {n}") }), OnError::Skip).await;
        assert_eq!(error.kind(), ErrorKind::Panic);
        assert_mentions(error, &["item 0"]);
    }

    async fn a_fatal_error_is_not_skipped() {
        let stage = Then::new(|n| async move {
            Err(if n < 3 { "mild".into() } else { StageError::fatal("grave") })
        });
        assert_mentions(failure_of(stage, OnError::Skip).await, &["grave"]);
    }

    async fn an_error_from_a_signal_handler_is_not_skipped() {
        let p = Pipeline::new();
        let (_sender, flow) = p.sender();
        flow.to(p.add("allergic", Allergic::default()).on_error(OnError::Skip).input);
        let running = p.start().await.unwrap();
        running.inject(Mark).await.unwrap();
        assert_eq!(running.wait().await.unwrap_err().stage(), Some("allergic"));
    }

    async fn skipped_errors_are_counted_and_cost_no_other_item() {
        for p in pipelines() {
            let odd = Then::new(|n| async move {
                if n % 2 == 1 { Ok(n) } else { Err(anyhow::anyhow!("even").into()) }
            });
            let flow = p.iter(0..300).through("odd", odd).on_error(OnError::Skip);
            let flow = flow.try_map(|n| if n % 3 == 0 { Ok(n) } else { Err("no") });
            let all = flow.on_error(OnError::Skip).collect::<Vec<_>>();
            let summary = p.run().await.unwrap();
            assert_eq!(all.get().unwrap(), Vec::from_iter((3..300).step_by(6)));
            assert_eq!(
                ["odd", "try_map#1"].map(|s| summary.stage(s).unwrap().errors()),
                [150, 100]
            );
        }
    }

    async fn a_panic_names_its_own_stage_in_a_fused_run() {
        for p in pipelines() {
            p.iter(0..).map(|n| n).map(|n| assert!(n < 100)).named("culprit").for_each(drop);
            let error = p.run().await.unwrap_err();
            assert_eq!((error.kind(), error.stage()), (ErrorKind::Panic, Some("culprit")));
        }
    }

    async fn a_panic_in_a_call_ends_the_run_and_the_other_calls() {
        let p = Pipeline::new();
        let calls = p.iter(0..).map_async(4, |n| async move {
            assert!(n > 0);
            std::future::pending::<()>().await;
        });
        calls.for_each(drop);
        let error = p.run().await.unwrap_err();
        assert_eq!((error.kind(), error.stage()), (ErrorKind::Panic, Some("map_async#1")));
        until_no_task_is_left().await;
    }
);

on_a_paused_clock!(
    async fn a_panic_in_a_call_does_not_wait_for_an_earlier_call() {
        let p = Pipeline::new();
        let calls = p.iter(0..2).map_async(2, |n| async move {
            assert_eq!(n, 0);
            std::future::pending::<()>().await;
        });
        calls.for_each(drop);
        let result = tokio::time::timeout(HOUR, p.run()).await.expect("the panic goes unnoticed");
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Panic);
    }
);

on_two_workers!(
    async fn a_handler_that_blocks_its_thread_is_named() {
        let error =
            abort_while_blocked(|p, block| drop(p.iter([block]).for_each(|block| block()))).await;
        assert_eq!(error.stuck(), ["for_each#1"]);
    }

    async fn a_feed_that_blocks_its_thread_is_named() {
        let error = abort_while_blocked(|p, block| {
            drop(p.iter(std::iter::once_with(block)).for_each(drop))
        })
        .await;
        assert_eq!(error.stuck(), ["iter#1"]);
    }

    async fn a_call_that_blocks_its_thread_is_named() {
        let error = abort_while_blocked(|p, block| {
            p.iter([block]).map_async(1, |block| async move { block() }).for_each(drop);
        })
        .await;
        assert_eq!(error.stuck(), ["map_async#1"]);
    }
);
