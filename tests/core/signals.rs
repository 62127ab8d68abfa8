//! Signals reach each stage once, and keep their place among the items.

use crate::support::*;

/// Raises a [`Mark`] after every multiple of 10.
#[derive(Stage, Default)]
struct Raiser {
    #[input(on_item)]
    input: Input<u64>,
    #[output]
    out: Output<u64>,
    #[context]
    cx: StageContext,
}

impl Raiser {
    fn on_item(&mut self, n: u64) -> StageResult {
        if n.is_multiple_of(10) {
            self.cx.raise(Mark);
        }
        self.out.emit(n);
        Ok(())
    }
}

fn diamond(flow: Flow<u64>) -> Flow<u64> {
    let [fast, slow] = flow.broadcast();
    fast.merge(slow.through("slow", Then::slow()))
}

/// The numbers before, between and after the marks, each lot sorted.
fn lots(log: &Log) -> Vec<Vec<u64>> {
    let sorted = |lot: &[String]| {
        let mut lot = Vec::from_iter(lot.iter().map(|n| n.parse().unwrap()));
        lot.sort_unstable();
        lot
    };
    log.entries().split(|entry| entry == "mark").map(sorted).collect()
}

/// Injects a mark after each 5 of 15 numbers, each of which `body` must pass on `copies` times.
async fn marks_keep_their_place(copies: usize, body: fn(Flow<u64>) -> Flow<u64>) {
    for p in pipelines() {
        let (sender, flow) = p.sender();
        let out = watch(body(flow), "out");
        let running = p.start().await.unwrap();
        for n in 0..15 {
            sender.send(n).await.unwrap();
            if n % 5 == 4 {
                running.inject(Mark).await.unwrap();
            }
        }
        running.shutdown(HOUR).await.unwrap();
        let expected = [0..5, 5..10, 10..15, 0..0]
            .map(|lot| Vec::from_iter(lot.flat_map(|n| vec![n; copies])));
        assert_eq!(lots(&out), expected);
    }
}

on_both_runtimes!(
    async fn an_injected_signal_leaves_a_diamond_once_and_in_place() {
        marks_keep_their_place(2, diamond).await;
    }

    async fn map_async_keeps_a_signal_in_place() {
        marks_keep_their_place(1, |flow| {
            flow.map_async(4, |n| async move {
                for _ in n..20 {
                    tokio::task::yield_now().await;
                }
                n
            })
        })
        .await;
    }

    async fn batch_keeps_a_signal_in_place() {
        marks_keep_their_place(1, |flow| flow.batch(3, HOUR).flat_map(|batch| batch)).await;
    }

    async fn flat_map_keeps_a_signal_in_place() {
        marks_keep_their_place(3, |flow| flow.flat_map(|n| [n; 3])).await;
    }

    async fn zip_keeps_a_signal_in_place_when_its_inputs_are_in_step() {
        marks_keep_their_place(1, |flow| {
            let [fast, slow] = flow.broadcast();
            fast.zip(slow.through("slow", Then::slow())).map(|(n, _)| n)
        })
        .await;
    }

    async fn the_same_signal_from_two_tasks_is_seen_twice_by_every_stage() {
        for p in pipelines() {
            let (first, (_sender, flow)) = (Log::default(), p.sender());
            let flow =
                flow.merge(p.stream(stream::pending())).through("first", Spy::on_events(&first));
            let last = watch(diamond(flow), "last");
            let running = p.start().await.unwrap();
            let inject =
                |handle: teejoin::RunHandle| tokio::spawn(async move { handle.inject(Mark).await });
            for task in [running.handle(), running.handle()].map(inject) {
                task.await.unwrap().unwrap();
            }
            running.shutdown(HOUR).await.unwrap();
            assert_eq!([first.entries(), last.entries()], [["mark"; 2]; 2]);
        }
    }

    async fn a_raised_signal_follows_the_items_of_its_handler() {
        for p in pipelines() {
            let before = Log::default();
            let flow = p.iter(9..=11).through("before", Spy::on_events(&before));
            let after = watch(flow.through("raiser", Raiser::default()), "after");
            p.run().await.unwrap();
            assert_eq!(before.entries(), ["9", "10", "11"]);
            assert_eq!(after.entries(), ["9", "10", "mark", "11"]);
        }
    }

    async fn a_raised_signal_leaves_a_diamond_once_after_its_last_copy() {
        for p in pipelines() {
            let out = watch(diamond(p.iter(1..=15).through("raiser", Raiser::default())), "out");
            p.run().await.unwrap();
            let [before, after] = lots(&out).try_into().unwrap();
            assert_eq!(before.len() + after.len(), 30);
            assert!(after.iter().all(|n| *n > 10));
        }
    }

    async fn a_raised_signal_does_not_wait_for_an_input_that_cannot_bring_it() {
        let p = Pipeline::new();
        let source = p.stream(stream::iter([10]).chain(stream::pending()));
        let out = watch(
            source.through("raiser", Raiser::default()).merge(p.stream(stream::pending())),
            "out",
        );
        p.run_until(until(|| out.entries() == ["10", "mark"]), HOUR).await.unwrap();
    }

    async fn a_flood_of_raised_signals_passes_a_diamond() {
        let p = Pipeline::new().capacity(8);
        let out = watch(diamond(p.iter([0; 2_500]).through("raiser", Raiser::default())), "out");
        p.run().await.unwrap();
        assert_eq!(lots(&out).len(), 2_501);
    }

    async fn a_signal_is_refused_once_every_source_has_ended() {
        let p = Pipeline::new();
        p.iter([1]).for_each(drop);
        let running = p.start().await.unwrap();
        running.wait().await.unwrap();
        assert_eq!(running.inject(Mark).await.unwrap_err().kind(), ErrorKind::Unavailable);
    }
);

on_a_paused_clock!(
    async fn a_held_pipe_grows_to_the_loop_limit_and_loses_nothing() {
        let p = Pipeline::new().capacity(2).loop_limit(20);
        let ((fast, held), (slow, late)) = (p.sender(), p.sender());
        let nap = Then::new(|n| async move {
            tokio::time::sleep(HOUR).await;
            Ok(n)
        });
        let out = watch(held.merge(late.through("nap", nap)), "out");
        let running = p.start().await.unwrap();
        slow.send(99).await.unwrap();
        running.inject(Mark).await.unwrap();
        let mut sent = 0;
        while tokio::time::timeout(SECOND, fast.send(sent)).await.is_ok() {
            sent += 1;
        }
        running.shutdown(2 * HOUR).await.unwrap();
        assert_eq!(lots(&out), [vec![99], Vec::from_iter(0..20)]);
    }

    async fn raised_signals_to_a_stuck_stage_are_bounded() {
        let p = Pipeline::new().capacity(5_000);
        let raised = p.iter([0; 5_000]).through("raiser", Raiser::default());
        raised.through("stuck", Then::stuck()).for_each(drop);
        let running = p.start().await.unwrap();
        tokio::time::sleep(SECOND).await;
        assert_eq!(counts(&running.summary(), "raiser").0, 1024);
    }

    async fn injected_signals_to_a_stuck_stage_are_bounded() {
        let p = Pipeline::new();
        let (sender, flow) = p.sender();
        flow.through("stuck", Then::stuck()).for_each(drop);
        let running = p.start().await.unwrap();
        sender.send(0).await.unwrap();
        for _ in 0..1024 {
            running.inject(Mark).await.unwrap();
        }
        assert!(tokio::time::timeout(HOUR, running.inject(Mark)).await.is_err());
    }
);
