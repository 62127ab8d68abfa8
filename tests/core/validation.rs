//! An invalid graph lists every fault by stage and port, and nothing runs.

use crate::support::*;

/// Each fault of `p`, as text.
async fn faults(p: Pipeline) -> Vec<String> {
    let error = p.run().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    error.faults().iter().map(ToString::to_string).collect()
}

async fn assert_faults(p: Pipeline, expected: &[&str]) {
    let faults = faults(p).await;
    assert_eq!(faults.len(), expected.len(), "{faults:#?}");
    assert_mentions(faults.join("\n"), expected);
}

struct Sink;

impl Composite for Sink {
    type Ports = Target<u64>;

    fn build(self, p: &Pipeline) -> Target<u64> {
        let (input, flow) = p.relay();
        flow.for_each(drop);
        input
    }
}

on_both_runtimes!(
    async fn one_pass_lists_every_fault_before_any_stage_starts() {
        let (p, log) = (Pipeline::new(), Log::default());
        p.iter([1]).through("sound", Spy::on_hooks(&log)).for_each(drop);
        let _ = p.add("loose", Spy::default());
        p.iter([1])
            .capacity(0)
            .batch(0, HOUR)
            .map_async(0, |n| async move { n })
            .auxiliary()
            .for_each(drop);
        let [] = p.iter([1]).broadcast();
        let expected = [
            "`loose.input`: this input is not connected",
            "`loose.out`: this output is not connected",
            "`iter#2.out`: `capacity`",
            "`batch#1`: `size`",
            "`map_async#1`: `limit`",
            "`map_async#1`: only a source",
            "`broadcast#1`: `outputs`",
        ];
        assert_faults(p, &expected).await;
        assert!(log.entries().is_empty());
    }

    async fn settings_of_zero_are_faults() {
        assert_faults(Pipeline::new().capacity(0).loop_limit(0), &["`capacity`", "`loop_limit`"])
            .await;
    }

    async fn names_must_be_plain_and_unique() {
        let p = Pipeline::new();
        for name in ["", "a.b", "a/b", "a#1", "twin", "twin"] {
            p.iter([1]).for_each(drop).named(name);
        }
        assert_faults(p, &["``: ", "`a.b`: ", "`a/b`: ", "`a#1`: ", "`twin`: two stages"]).await;
    }

    async fn two_composites_cannot_share_a_name() {
        let p = Pipeline::new();
        p.iter([1]).to(p.add("twin", Sink));
        p.iter([2]).to(p.add("twin", Sink));
        assert_mentions(faults(p).await.concat(), &["twin"]);
    }

    async fn wiring_by_name_checks_the_item_types() {
        let p = Pipeline::new();
        let _ = p.iter(["text"]).named("words");
        p.add("spy", Spy::default()).out.for_each(drop);
        p.connect("words", "spy");
        assert_faults(p, &["`spy.input`: takes `u64`, but `words.out` sends `&str`"]).await;
    }

    async fn wiring_by_name_reports_unknown_ambiguous_and_used_ports() {
        let p = Pipeline::new();
        p.iter([1]).merge(p.iter([2])).through("spy", Spy::default()).for_each(drop);
        let _ = p.iter([3_u64]).named("spare");
        p.connect("nobody", "spy.nothing");
        p.connect("spare", "merge#1");
        p.connect("spare", "spy");
        p.connect("iter#1", "spy");
        let expected = [
            "`nobody`: there is no such stage",
            "`spy.nothing`: no such input",
            "`merge#1`: name the input; its inputs are `input[0]`, `input[1]`",
            "`spy.input`: is connected twice",
            "`iter#1.out`: is connected twice",
        ];
        assert_faults(p, &expected).await;
    }

    async fn a_pipe_between_two_pipelines_is_a_fault_of_both() {
        let (p, q) = (Pipeline::new(), Pipeline::new());
        p.iter([1]).to(q.add("sink", Sink));
        for pipeline in [p, q] {
            assert_mentions(faults(pipeline).await.concat(), &["another pipeline"]);
        }
    }

    async fn the_handles_of_an_invalid_pipeline_are_released() {
        let p = Pipeline::new().loop_limit(0);
        let (sender, flow) = p.sender();
        let mut out = flow.map(|n: u64| n).receiver();
        faults(p).await;
        assert!(sender.send(1).await.unwrap_err().is_closed());
        assert_eq!(out.recv().await, None);
        assert_eq!(out.result().await.unwrap_err().kind(), ErrorKind::Invalid);
    }
);

#[test]
fn starting_outside_a_runtime_is_a_fault() {
    futures::executor::block_on(assert_faults(Pipeline::new(), &["tokio runtime"]));
}
