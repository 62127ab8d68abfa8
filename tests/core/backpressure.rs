//! Pipes are bounded, and nothing waits in them for more input.

use crate::support::*;

on_both_runtimes!(
    async fn a_lone_item_reaches_the_end_while_its_source_stays_open() {
        for p in pipelines() {
            let source = p.stream(stream::iter([1]).chain(stream::pending()));
            let flow = source.map(|n| n + 1).through("slow", Then::slow()).flat_map(|n| [n]);
            let mut out = flow.map_async(4, |n| async move { n }).receiver();
            let _running = p.start().await.unwrap();
            assert_eq!(out.recv().await, Some(2));
        }
    }

    async fn a_fast_and_a_slow_branch_both_get_everything() {
        for fusion in FUSIONS {
            let p = Pipeline::new().fusion(fusion).capacity(4);
            let [fast, slow] = p.iter(0..200).broadcast();
            let branches = [fast, slow.through("slow", Then::slow())].map(Flow::collect::<Vec<_>>);
            p.run().await.unwrap();
            for branch in branches {
                assert_eq!(branch.get().unwrap(), Vec::from_iter(0..200));
            }
        }
    }

    async fn a_batch_larger_than_its_input_pipe_fills() {
        let p = Pipeline::new().capacity(2);
        let sizes = p.iter(0..250).batch(100, HOUR).map(|batch| batch.len()).collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(sizes.get().unwrap(), [100, 100, 50]);
    }
);

// The paused clock moves only once every task is idle, so a sleep waits for the pipes to fill.
on_a_paused_clock!(
    async fn an_unread_receiver_fills_each_pipe_to_its_capacity_and_no_further() {
        for fusion in FUSIONS {
            let p = Pipeline::new().fusion(fusion).capacity(8);
            let flow = p.iter(0..).map(|n| n).capacity(3).through("slow", Then::slow());
            let mut out = flow.receiver();
            let running = p.start().await.unwrap();
            for read in 0..20 {
                tokio::time::sleep(SECOND).await;
                let sent =
                    ["slow", "map#1", "iter#1"].map(|s| counts(&running.summary(), s).1 - read);
                assert_eq!(sent, [8, 8 + 3, 8 + 3 + 8]);
                assert_eq!(out.recv().await, Some(read));
            }
        }
    }

    async fn zero_sized_items_are_bounded_and_all_arrive() {
        let p = Pipeline::new().capacity(8);
        let out = p.iter(std::iter::repeat_n((), 500)).map(|()| ()).filter(|()| true).receiver();
        let running = p.start().await.unwrap();
        tokio::time::sleep(SECOND).await;
        assert_eq!(counts(&running.summary(), "iter#1").1, 24);
        assert_eq!(out.count().await, 500);
    }

    async fn flat_map_resumes_an_endless_iterator_as_room_appears() {
        let p = Pipeline::new().capacity(4);
        let out = p.iter([0]).flat_map(|n| n..).receiver();
        let running = p.start().await.unwrap();
        tokio::time::sleep(SECOND).await;
        assert_eq!(counts(&running.summary(), "flat_map#1"), (1, 4));
        assert_eq!(out.take(50).collect::<Vec<_>>().await, Vec::from_iter(0..50));
        running.wait().await.unwrap();
    }

    async fn two_batches_wait_after_a_batcher() {
        let p = Pipeline::new();
        let _unread = p.iter(0..).batch(10, HOUR).receiver();
        let running = p.start().await.unwrap();
        tokio::time::sleep(SECOND).await;
        assert_eq!(counts(&running.summary(), "batch#1"), (20, 2));
    }

    async fn calls_advance_while_their_stage_has_no_room() {
        let (p, done) = (Pipeline::new(), Log::default());
        let log = done.clone();
        let calls = p.iter(1..=3).map_async(3, move |n| {
            let log = log.clone();
            async move {
                tokio::time::sleep(n * SECOND).await;
                log.note(n).unwrap();
            }
        });
        let _unread = calls.capacity(1).receiver();
        let _running = p.start().await.unwrap();
        tokio::time::sleep(HOUR).await;
        assert_eq!(done.entries(), ["1", "2", "3"]);
    }
);
