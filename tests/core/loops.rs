//! Cycles never block, end by themselves, and fail by name when they grow without bound.

use crate::support::*;

/// Sends each number out, and round through `body` one smaller until it is 0.
fn count_down(
    p: &Pipeline,
    entry: Flow<u64>,
    body: impl FnOnce(Flow<u64>) -> Flow<u64>,
) -> Flow<u64> {
    let (back, again) = p.relay();
    let [out, round] = entry.merge(again).broadcast();
    body(round.filter(|n| *n > 0).map(|n| n - 1)).to(back);
    out
}

async fn every_item_goes_round_three_times(body: fn(Flow<u64>) -> Flow<u64>) {
    for fusion in FUSIONS {
        let p = Pipeline::new().fusion(fusion).capacity(2);
        let seen = count_down(&p, p.iter([3; 25]), body).fold([0; 4], |mut seen, n| {
            seen[n as usize] += 1;
            seen
        });
        p.run().await.unwrap();
        assert_eq!(seen.get().unwrap(), [25; 4]);
    }
}

/// The head of a loop, whose new numbers come from its own feed.
#[derive(Stage, Default)]
struct Head {
    #[feed(on_number)]
    own: Feed<u64>,
    #[input(on_number)]
    back: Input<u64>,
    #[output]
    again: Output<u64>,
    log: Log,
}

impl Head {
    fn on_number(&mut self, n: u64) -> StageResult {
        if n > 0 {
            self.again.emit(n - 1);
        }
        self.log.note(n)
    }
}

on_both_runtimes!(
    async fn a_loop_with_small_pipes_ends() {
        every_item_goes_round_three_times(|flow| flow).await;
    }

    async fn a_loop_waits_for_a_handler() {
        every_item_goes_round_three_times(|flow| flow.through("slow", Then::slow())).await;
    }

    async fn a_loop_waits_for_a_part_batch() {
        every_item_goes_round_three_times(|flow| flow.batch(7, MILLI).flat_map(|batch| batch))
            .await;
    }

    async fn a_loop_waits_for_calls_in_flight() {
        every_item_goes_round_three_times(|flow| {
            flow.map_async(16, |n| async move {
                tokio::time::sleep(MILLI).await;
                n
            })
        })
        .await;
    }

    async fn nested_loops_end() {
        for p in pipelines() {
            let all = count_down(&p, p.iter([6; 3]), |flow| count_down(&p, flow, |flow| flow));
            all.for_each(drop);
            // Each number gives rise to every smaller one.
            assert_eq!(counts(&p.run().await.unwrap(), "for_each#1").0, 3 * 64);
        }
    }

    async fn a_loop_that_multiplies_its_items_fails_at_the_limit_by_name() {
        for fusion in FUSIONS {
            let p = Pipeline::new().fusion(fusion).capacity(2).loop_limit(100);
            count_down(&p, p.iter([1]), |flow| flow.flat_map(|_| [1, 1]).named("double"))
                .for_each(drop);
            let error = p.run().await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::LoopLimit);
            assert_mentions(error, &["`double`", "`merge#1`", "100"]);
        }
    }

    async fn an_endless_loop_stops_when_its_exits_are_closed() {
        for p in pipelines() {
            let first =
                count_down(&p, p.iter([u64::MAX]), |flow| flow).take(10).collect::<Vec<_>>();
            p.run().await.unwrap();
            assert_eq!(first.get().unwrap().len(), 10);
        }
    }

    async fn an_empty_loop_lives_while_its_entry_is_open() {
        let p = Pipeline::new();
        let (sender, entry) = p.sender();
        let mut out = count_down(&p, entry, |flow| flow).receiver();
        let running = p.start().await.unwrap();
        for _ in 0..50 {
            sender.send(1).await.unwrap();
            assert_eq!((out.recv().await, out.recv().await), (Some(1), Some(0)));
        }
        running.shutdown(HOUR).await.unwrap();
    }

    async fn the_closing_pipe_is_served_before_new_input() {
        let (p, log) = (Pipeline::new().capacity(1), Log::default());
        let head =
            p.add("head", Head { own: Feed::iter([2, 2]), log: log.clone(), ..Head::default() });
        head.again.to(head.back);
        p.run().await.unwrap();
        assert_eq!(log.entries(), ["2", "1", "0", "2", "1", "0"]);
    }

    async fn a_signal_does_not_go_round_a_loop() {
        let (p, inside) = (Pipeline::new(), Log::default());
        let (sender, entry) = p.sender();
        let out = count_down(&p, entry, |flow| flow.through("inside", Spy::on_events(&inside)));
        let after = watch(out, "after");
        let running = p.start().await.unwrap();
        running.inject(Mark).await.unwrap();
        sender.send(1).await.unwrap();
        running.shutdown(HOUR).await.unwrap();
        assert_eq!(inside.entries(), ["mark", "0"]);
        assert_eq!(after.entries(), ["mark", "1", "0"]);
    }
);

on_a_paused_clock!(
    async fn a_signal_passes_a_loop_one_of_whose_entries_has_ended() {
        let p = Pipeline::new();
        let first = p.iter([0]);
        let (sender, second) = p.sender();
        let out = watch(count_down(&p, first, |flow| flow.merge(second)), "out");
        let running = p.start().await.unwrap();
        tokio::time::sleep(SECOND).await;
        running.inject(Mark).await.unwrap();
        sender.send(0).await.unwrap();
        running.shutdown(HOUR).await.unwrap();
        assert_eq!(out.entries().iter().filter(|entry| *entry == "0").count(), 2);
    }

    async fn a_loop_with_its_own_feed_ends_whichever_stage_was_added_first() {
        let (p, log) = (Pipeline::new(), Log::default());
        let (into_body, body) = p.relay();
        let body = body.map_async(2, |n| async move { n });
        let head =
            p.add("head", Head { own: Feed::iter([2]), log: log.clone(), ..Head::default() });
        head.again.to(into_body);
        body.to(head.back);
        p.run().await.unwrap();
        assert_eq!(log.entries(), ["2", "1", "0"]);
    }
);
