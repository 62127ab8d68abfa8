use std::time::UNIX_EPOCH;

use teejoin::Watermark;

use super::*;

async fn start(strategy: Merge<u64>) -> ([Feeder<u64>; 2], Probe<u64>, TestRun) {
    let p = Pipeline::new();
    let [(a, first), (b, second)] = [Feeder::new(&p), Feeder::new(&p)];
    let output = Probe::new(p.merge([first, second], strategy));
    ([a, b], output, TestRun::start(p).await)
}

fn every_strategy() -> [Merge<u64>; 6] {
    let any = Merge::from_fn(|inputs| (0..inputs.count()).find(|&at| inputs.peek(at).is_some()));
    [Merge::fair(), Merge::priority(), Merge::round_robin(), Merge::concat(), Merge::sorted(), any]
}

/// A value, and the input that it came from.
type Tagged = (u64, usize);

async fn merged(p: Pipeline, inputs: &[Vec<Tagged>], how: Merge<Tagged>) -> Vec<Tagged> {
    let all = p.merge(inputs.iter().map(|items| p.iter(items.clone())), how).collect();
    p.run().await.unwrap();
    all.get().unwrap()
}

on_both_runtimes!(
    async fn mergers_agree_with_iterator_models() {
        let mut rng = fastrand::Rng::with_seed(2);
        for round in 0..30 {
            let mut inputs = vec![Vec::new(); rng.usize(1..5)];
            for (from, items) in inputs.iter_mut().enumerate() {
                items.extend((0..rng.usize(..60)).map(|_| (rng.u64(..40), from)));
                items.sort();
            }
            let capacity = rng.usize(1..20);
            let p = || Pipeline::new().fusion(FUSIONS[round % 3]).capacity(capacity);
            let run = |how| merged(p(), &inputs, how);

            assert_eq!(run(Merge::concat()).await, inputs.concat());
            let in_turn =
                (0..60).flat_map(|at| inputs.iter().filter_map(move |items| items.get(at)));
            assert_eq!(run(Merge::round_robin()).await, Vec::from_iter(in_turn.copied()));
            let mut stable = inputs.concat();
            stable.sort_by_key(|item| item.0);
            assert_eq!(run(Merge::sorted_by_key(|item: &Tagged| item.0)).await, stable);
            for unordered in [Merge::fair(), Merge::priority()] {
                let mut all = run(unordered).await;
                all.sort_by_key(|item| item.1);
                assert_eq!(all, inputs.concat());
            }
        }
    }

    async fn zip_agrees_with_the_iterator_model() {
        let mut rng = fastrand::Rng::with_seed(4);
        for p in (0..5).flat_map(|_| pipelines()) {
            let [left, right] = [(); 2].map(|()| rng.u8(..50)..rng.u8(..200));
            let pairs = p.iter(left.clone()).zip(p.iter(right.clone())).collect::<Vec<_>>();
            p.run().await.unwrap();
            assert_eq!(pairs.get().unwrap(), Vec::from_iter(left.zip(right)));
        }
    }

    async fn an_input_that_is_never_empty_leaves_the_others_their_turn() {
        for strategy in [Merge::fair, Merge::round_robin] {
            let sum = same_under_all_settings(|p| {
                let flows = [p.iter(std::iter::repeat(0)), p.iter(1..=10), p.iter(11..=20)];
                p.merge(flows, strategy()).filter(|n| *n > 0).take(20).fold(0, |sum, n| sum + n)
            });
            assert_eq!(sum.await, 210);
        }
    }
);

on_a_paused_clock!(
    async fn priority_empties_the_earlier_input_first() {
        let p = Pipeline::new();
        let [(urgent, first), (routine, second)] = [Feeder::new(&p), Feeder::new(&p)];
        let mut output = Probe::new(p.merge([first, second], Merge::priority()).capacity(1));
        let run = TestRun::start(p).await;
        routine.send_all(10..13);
        tokio::time::sleep(SECOND).await;
        urgent.send_all(1..4);
        tokio::time::sleep(SECOND).await;
        drop((urgent, routine));
        assert_eq!(output.read_to_end().await, [10, 1, 2, 3, 11, 12]);
        run.expect_success().await;
    }

    async fn a_fixed_order_waits_for_its_input_and_takes_one_item_of_the_other() {
        for strategy in [Merge::round_robin(), Merge::concat(), Merge::sorted()] {
            let ([a, b], mut output, run) = start(strategy).await;
            b.send_all([2, 3, 4]);
            b.close();
            output.expect_nothing(SECOND).await;
            assert_eq!(counts(&run.summary(), "merge#1"), (1, 0));
            a.send(1);
            a.close();
            output.expect(1..=4).await;
            run.expect_success().await;
        }
    }

    async fn a_merger_ends_with_its_last_input() {
        for strategy in every_strategy() {
            let ([a, b], mut output, run) = start(strategy).await;
            a.close();
            output.expect_nothing(SECOND).await;
            b.send_all([1, 2]);
            output.expect([1, 2]).await;
            b.close();
            output.expect_end().await;
            run.expect_success().await;
        }
    }

    async fn an_injected_signal_passes_each_merger_once_and_in_its_place() {
        for strategy in every_strategy() {
            let ([a, b], mut output, run) = start(strategy).await;
            a.send(1);
            a.close();
            b.send(2);
            run.inject(Mark).await.unwrap();
            b.send(3);
            b.close();
            assert_eq!(output.expect_item().await + output.expect_item().await, 3);
            output.expect_signal::<Mark>().await;
            output.expect([3]).await;
            output.expect_end().await;
            run.expect_success().await;
        }
    }

    async fn the_copies_of_a_signal_on_two_open_inputs_leave_as_one() {
        for strategy in every_strategy() {
            let (inputs, mut output, run) = start(strategy).await;
            run.inject(Mark).await.unwrap();
            output.expect_signal::<Mark>().await;
            drop(inputs);
            output.expect_end().await;
            run.expect_success().await;
        }
    }

    async fn a_signal_passes_the_items_that_a_fixed_order_holds_back() {
        for strategy in [Merge::round_robin(), Merge::concat(), Merge::sorted()] {
            let ([a, b], mut output, run) = start(strategy).await;
            b.send(2);
            run.inject(Mark).await.unwrap();
            output.expect_signal::<Mark>().await;
            a.send(1);
            drop((a, b));
            output.expect([1, 2]).await;
            output.expect_end().await;
            run.expect_success().await;
        }
    }

    async fn a_watermark_stays_behind_an_item_that_is_held_back() {
        let at = |seconds| Watermark::new(UNIX_EPOCH + SECOND * seconds);
        let ([a, b], mut output, run) = start(Merge::concat()).await;
        b.send(2);
        b.raise(at(5));
        a.raise(at(9));
        output.expect_nothing(SECOND).await;
        a.close();
        output.expect([2]).await;
        assert_eq!(*output.expect_signal::<Watermark>().await, at(5));
        b.close();
        run.expect_success().await;
    }

    async fn an_item_held_when_the_output_closes_is_counted() {
        let ([_a, b], mut output, run) = start(Merge::concat()).await;
        b.send(1);
        output.expect_nothing(SECOND).await;
        drop(output);
        assert_eq!(run.expect_success().await.stage("merge#1").unwrap().dropped(), 1);
    }

    async fn zip_counts_the_item_that_it_cannot_pair() {
        for (lefts, rights, dropped) in [(3, 1, 1), (1, 3, 1), (1, 1, 0)] {
            let p = Pipeline::new();
            let [(a, left), (b, right)] = [Feeder::new(&p), Feeder::new(&p)];
            let mut output = Probe::new(left.zip(right));
            let run = TestRun::start(p).await;
            a.send_all(0..lefts);
            b.send_all(0..rights);
            output.expect([(0, 0)]).await;
            output.expect_nothing(SECOND).await;
            drop((a, b));
            assert_eq!(run.expect_success().await.stage("zip#1").unwrap().dropped(), dropped);
        }
    }

    async fn a_zip_with_its_own_feedback_ends_with_its_input() {
        let sums = same_under_all_settings(|p| {
            let (back, earlier) = p.relay();
            let pairs = p.iter(1..=4).zip(p.iter([0]).merge(earlier));
            let [sums, round] = pairs.map(|(n, sum): (u64, u64)| n + sum).broadcast();
            round.to(back);
            sums.collect::<Vec<_>>()
        });
        assert_eq!(sums.await, [1, 3, 6, 10]);
    }

    async fn a_strategy_that_cannot_go_on_fails_by_name() {
        for (choice, cause) in [(Some(7), "input 7, which has no item"), (None, "chose to wait")] {
            let ([a, b], _output, run) = start(Merge::from_fn(move |_| choice)).await;
            a.send(1);
            b.close();
            assert_mentions(run.expect_failure().await, &["merge#1", cause]);
        }
    }

    async fn concatenating_the_branches_of_a_long_flow_is_reported_as_a_deadlock() {
        let p = Pipeline::new().capacity(2);
        let [first, second] = p.iter(0..100).broadcast();
        first.concat(second).for_each(drop);
        assert_eq!(p.run().await.unwrap_err().kind(), ErrorKind::Deadlock);
    }
);
