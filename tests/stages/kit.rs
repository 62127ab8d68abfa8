//! The test kit passes what is right, and says what is wrong.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use teejoin::testing::{Feeder, Probe, TestRun, drive, drive_flow, same_under_all_settings};

use crate::support::*;

/// Checks that `test` panics, with its place in this file and `parts` in the message.
async fn fails_with(parts: &[&str], test: impl Future) {
    let panic = AssertUnwindSafe(test).catch_unwind().await.err().expect("the test passed");
    let message = panic.downcast::<String>().unwrap();
    assert_mentions(&message, parts);
    assert_mentions(&message, &["kit.rs:"]);
}

fn failing() -> Then {
    Then::new(|_| async { Err("out of ink".into()) })
}

struct Other;
impl Signal for Other {}

on_both_runtimes!(
    async fn a_stage_is_driven_with_items_and_signals_in_order() {
        let log = Log::default();
        let (input, mut output, run) = drive(Spy::on_events(&log)).await;
        input.send(1);
        input.raise(Mark);
        input.send(2);
        run.inject(Mark).await.unwrap();
        input.close();
        for n in [1, 2] {
            assert_eq!(output.expect_item().await, n);
            output.expect_signal::<Mark>().await;
        }
        output.expect_end().await;
        assert_eq!(counts(&run.expect_success().await, "stage"), (2, 2));
        assert_eq!(log.entries(), ["1", "mark", "2", "mark"]);
    }
);

on_a_paused_clock!(
    async fn a_probe_takes_only_what_the_test_asks_for() {
        let (input, mut output, run) = drive_flow(|flow| flow.map(|n| n).capacity(3)).await;
        input.send_all(0..5000);
        input.close();
        output.expect(0..2).await;
        tokio::time::sleep(SECOND).await;
        assert_eq!(counts(&run.summary(), "map#1"), (5, 5));
        assert_eq!(output.read_to_end().await, Vec::from_iter(2..5000));
        run.expect_success().await;
    }

    async fn a_probe_waits_for_a_long_timer() {
        let (input, mut output, run) = drive_flow(|flow| flow.batch(9, 600 * SECOND)).await;
        input.send(1);
        output.expect_nothing(599 * SECOND).await;
        output.expect([vec![1]]).await;
        input.close();
        run.expect_success().await;
    }

    async fn a_probe_after_a_loop_sees_only_items() {
        let p = Pipeline::new();
        let (back, again) = p.relay();
        let [out, round] = p.iter([2]).merge(again).broadcast();
        round.filter(|n| *n > 0).map(|n| n - 1).to(back);
        let mut output = Probe::new(out);
        let run = TestRun::start(p).await;
        output.expect([2, 1, 0]).await;
        output.expect_end().await;
        run.expect_success().await;
    }

    async fn a_probe_says_what_came_instead() {
        let (input, mut output, run) = drive(Spy::default()).await;
        fails_with(&["an item", "nothing came for 3600s"], output.expect_item()).await;
        input.send_all([1, 3, 4, 5]);
        fails_with(&["2 at index 1", "`stage.out", "item 3"], output.expect([1, 2])).await;
        fails_with(&["nothing for 1s", "item 4"], output.expect_nothing(SECOND)).await;
        fails_with(&["the end", "item 5"], output.expect_end()).await;
        input.raise(Other);
        fails_with(&["Mark`", "a signal"], output.expect_signal::<Mark>()).await;
        input.send(6);
        fails_with(&["the end within", "only 1 items"], output.read_to_end()).await;
        input.close();
        fails_with(&["the flow ended"], output.expect([7])).await;
        fails_with(&["it succeeded"], run.expect_failure()).await;
    }

    async fn a_failure_of_the_stage_is_in_the_message() {
        let (input, mut output, run) = drive(failing()).await;
        input.send(1);
        fails_with(&["`stage`", "out of ink"], output.expect([1])).await;
        fails_with(&["`stage`", "out of ink"], run.expect_success()).await;
    }

    async fn an_invalid_graph_fails_the_test() {
        let p = Pipeline::new();
        let (_input, _loose) = Feeder::<u8>::new(&p);
        fails_with(&["not connected"], TestRun::start(p)).await;
    }

    async fn a_test_that_leaves_a_stage_running_fails() {
        fails_with(&["left running"], async { drop(drive(Spy::default()).await) }).await;
        until_no_task_is_left().await;
    }

    async fn a_test_that_overlooks_a_failure_fails() {
        let (input, _output, run) = drive(failing()).await;
        input.send(1);
        tokio::time::sleep(SECOND).await;
        fails_with(&["out of ink"], async { drop(run) }).await;
    }

    async fn a_run_that_does_not_end_says_why() {
        let (_input, _output, run) = drive(Spy::default()).await;
        fails_with(&["did not end", "source was still open"], run.expect_success()).await;

        let (input, _output, run) = drive(Then::stuck()).await;
        input.send(1);
        input.close();
        fails_with(&["did not end", "`stage`"], run.expect_success()).await;
    }

    async fn a_result_that_depends_on_the_settings_fails_with_both() {
        let kept = same_under_all_settings(|p| {
            let burst = p.iter([1; 20]).overflow(Overflow::DropNewest);
            burst.map_async(1, |_| tokio::time::sleep(SECOND)).fold(0, |kept, ()| kept + 1)
        });
        fails_with(&["differ", "capacity 1024: 20", "capacity 7: "], kept).await;
    }

    async fn a_graph_that_needs_large_pipes_fails_with_its_settings() {
        let twice = same_under_all_settings(|p| {
            let [first, second] = p.iter(0..100).broadcast();
            first.concat(second).collect::<Vec<_>>()
        });
        fails_with(&["`Fusion::Auto` and capacity 7", "deadlock"], twice).await;
    }
);
