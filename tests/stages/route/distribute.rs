use std::any::Any;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::*;

async fn start<const N: usize>(
    capacity: usize,
    strategy: Distribute<u64>,
) -> (Feeder<u64>, [Probe<u64>; N], TestRun) {
    let p = Pipeline::new().capacity(capacity);
    let (input, flow) = Feeder::new(&p);
    let probes: Vec<_> = flow.distribute(N, strategy).into_iter().map(Probe::new).collect();
    (input, probes.try_into().unwrap(), TestRun::start(p).await)
}

/// What each output gets.
async fn shares(p: Pipeline, items: &[u64], ways: usize, how: Distribute<u64>) -> Vec<Vec<u64>> {
    let flows = p.iter(items.to_vec()).distribute(ways, how);
    let shares: Vec<_> = flows.into_iter().map(Flow::collect).collect();
    p.run().await.unwrap();
    shares.iter().map(|share| share.get().unwrap()).collect()
}

/// The hash has no random state, so the test can work it out by itself.
fn port_of(key: u64, ways: usize) -> usize {
    let mut hasher = DefaultHasher::new();
    (ways, key).hash(&mut hasher);
    (hasher.finish() % ways as u64) as usize
}

on_both_runtimes!(
    async fn distributors_agree_with_iterator_models() {
        let mut rng = fastrand::Rng::with_seed(1);
        for round in 0..30 {
            let items: Vec<_> = (0..rng.usize(..200)).map(|_| rng.u64(..50)).collect();
            let (ways, capacity) = (rng.usize(1..6), rng.usize(1..20));
            let p = || Pipeline::new().fusion(FUSIONS[round % 3]).capacity(capacity);
            let run = |how| shares(p(), &items, ways, how);
            let model = |goes_to: &dyn Fn(usize, u64, usize) -> bool| -> Vec<Vec<u64>> {
                let numbered = || items.iter().copied().enumerate();
                let share = |port| numbered().filter(move |&(at, n)| goes_to(at, n, port));
                (0..ways).map(|port| share(port).map(|(_, n)| n).collect()).collect()
            };

            assert_eq!(run(Distribute::broadcast()).await, model(&|_, _, _| true));
            assert_eq!(run(Distribute::round_robin()).await, model(&|at, _, to| at % ways == to));
            let by_key = run(Distribute::by_key(|n| n % 7)).await;
            assert_eq!(by_key, model(&|_, n, to| port_of(n % 7, ways) == to));
            let by_tens = run(Distribute::by_predicate(|to, n| *n < 10 * (to as u64 + 1))).await;
            assert_eq!(by_tens, model(&|_, n, to| n / 10 == to as u64));
            let by_bits = Distribute::from_fn(|n: u64, outputs| {
                let mut set = (0..outputs.count()).filter(|bit| n >> bit & 1 == 1);
                set.try_for_each(|bit| outputs.emit(bit, n))
            });
            assert_eq!(run(by_bits).await, model(&|_, n, to| n >> to & 1 == 1));

            let (mut any, mut all) = (run(Distribute::first_free()).await.concat(), items.clone());
            any.sort();
            all.sort();
            assert_eq!(any, all);
        }
    }

    async fn switches_agree_with_iterator_models() {
        let mut rng = fastrand::Rng::with_seed(3);
        for p in pipelines() {
            let items: Vec<_> = (0..rng.usize(..300)).map(|_| rng.u64(..600)).collect();
            let (even, odd) = p.iter(items.clone()).partition(|n| n % 2 == 0);
            let (bytes, large) = odd.partition_map(|n| u8::try_from(n).map_err(|_| n));
            let [even, bytes, large] = [even, bytes.map(u64::from), large].map(Flow::collect);
            p.run().await.unwrap();

            let (evens, odds): (Vec<_>, Vec<_>) = items.into_iter().partition(|n| n % 2 == 0);
            let (small, rest): (Vec<_>, Vec<_>) = odds.into_iter().partition(|n| *n < 256);
            let got: [Vec<u64>; 3] = [even, bytes, large].map(|part| part.get().unwrap());
            assert_eq!(got, [evens, small, rest]);
        }
    }
);

on_a_paused_clock!(
    async fn a_closed_output_swallows_no_share() {
        for strategy in [Distribute::round_robin(), Distribute::first_free()] {
            let (input, [mut first, closed, mut last], run) = start(8, strategy).await;
            drop(closed);
            input.send_all(1..=4);
            input.close();
            assert_eq!(first.read_to_end().await, [1, 3]);
            assert_eq!(last.read_to_end().await, [2, 4]);
            assert_eq!(run.expect_success().await.stage("distribute#1").unwrap().dropped(), 0);
        }
    }

    async fn round_robin_waits_for_a_full_output() {
        let (input, [mut slow, mut fast], run) = start(1, Distribute::round_robin()).await;
        input.send_all(1..=2);
        input.close();
        fast.expect_nothing(SECOND).await;
        slow.expect([1]).await;
        fast.expect([2]).await;
        run.expect_success().await;
    }

    async fn first_free_passes_a_full_output_and_waits_when_all_open_ones_are_full() {
        let (input, [mut slow, mut fast, closed], run) = start(1, Distribute::first_free()).await;
        drop(closed);
        input.send_all(1..=6);
        input.close();
        fast.expect(2..=4).await;
        tokio::time::sleep(SECOND).await;
        assert_eq!(counts(&run.summary(), "distribute#1"), (5, 5));
        slow.expect([1, 6]).await;
        fast.expect([5]).await;
        run.expect_success().await;
    }

    async fn every_output_gets_a_signal_behind_its_items() {
        let (input, [mut first, mut second], run) = start(8, Distribute::first_free()).await;
        input.send(1);
        input.raise(Mark);
        input.send(2);
        input.close();
        first.expect([1]).await;
        first.expect_signal::<Mark>().await;
        second.expect_signal::<Mark>().await;
        second.expect([2]).await;
        run.expect_success().await;
    }

    async fn an_item_that_goes_nowhere_is_counted() {
        let (input, [mut even], run) = start(8, Distribute::by_predicate(|_, n| n % 2 == 0)).await;
        input.send_all(1..=5);
        input.close();
        assert_eq!(even.read_to_end().await, [2, 4]);
        assert_eq!(run.expect_success().await.stage("distribute#1").unwrap().dropped(), 3);
    }

    async fn a_strategy_that_chooses_a_missing_output_fails_by_name() {
        let by_value = Distribute::from_fn(|n, outputs| outputs.emit(n as usize, n));
        let (input, [_first, mut second], run) = start(8, by_value).await;
        input.send(1);
        second.expect([1]).await;
        input.send(2);
        assert_mentions(run.expect_failure().await, &["distribute#1", "output 2", "only 2"]);
    }

    async fn a_closed_half_of_a_partition_does_not_stop_the_other() {
        let odd = same_under_all_settings(|p| {
            let (even, odd) = p.iter(0..100).partition(|n| n % 2 == 0);
            even.take(1).for_each(drop);
            odd.collect::<Vec<_>>()
        });
        assert_eq!(odd.await, Vec::from_iter((1..100).step_by(2)));
    }

    async fn a_chain_of_downcasts_leaves_what_none_matched() {
        let p = Pipeline::new();
        let items: [Box<dyn Any + Send>; 4] =
            [Box::new(1_u8), Box::new('a'), Box::new("other"), Box::new(2_u8)];
        let (bytes, rest) = p.iter(items).downcast::<u8>();
        let (chars, rest) = rest.downcast::<char>();
        let (bytes, chars) = (bytes.collect::<Vec<_>>(), chars.collect::<String>());
        let rest = rest.map(|item| *item.downcast::<&str>().unwrap()).collect::<String>();
        p.run().await.unwrap();
        assert_eq!(bytes.get().unwrap(), [1, 2]);
        assert_eq!([chars.get().unwrap(), rest.get().unwrap()], ["a", "other"]);
    }

    async fn shared_items_are_downcast_too() {
        let p = Pipeline::new();
        let items: [Arc<dyn Any + Send + Sync>; 2] = [Arc::new('a'), Arc::new(1_u8)];
        let (bytes, rest) = p.iter(items).downcast::<u8>();
        let (bytes, rest) = (bytes.collect::<Vec<_>>(), rest.collect::<Vec<_>>());
        p.run().await.unwrap();
        assert_eq!(bytes.get().unwrap(), [Arc::new(1)]);
        assert!(matches!(&rest.get().unwrap()[..], [only] if only.is::<char>()));
    }
);
