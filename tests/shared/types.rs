//! The data types, with no store and in one.

use teejoin::messaging::Store;
use teejoin::shared::*;

use crate::support::*;

/// The variable with no store, and under each protocol.
async fn everywhere<D: Storable>(initial: D) -> Vec<SharedMut<D>> {
    let variable = || Variable::new("v", initial.clone()).mutable();
    let mut all = vec![variable().open().await.unwrap()];
    for protocol in [Protocol::Atomic, Protocol::Buffered, Protocol::Causal] {
        let stored = variable().eternal().store(&Store::memory()).protocol(protocol);
        all.push(stored.open().await.unwrap());
    }
    all
}

/// Has no serde, and panics on zero.
#[derive(Clone)]
struct Quotient(u32);

impl Data for Quotient {
    type Op = u32;
    type Reply = u32;

    fn apply(&mut self, divisor: u32) -> u32 {
        self.0 += 1;
        self.0 /= divisor;
        self.0
    }
}

on_both_runtimes! {
    async fn a_value_is_set_and_compared() {
        for value in everywhere(Value(1)).await {
            value.set(2).await.unwrap();
            assert!(!value.compare_and_set(&1, 3).await.unwrap());
            assert!(value.compare_and_set(&2, 4).await.unwrap());
            assert_eq!(value.update(5).await.unwrap(), 4);
            let now = value.get().await.unwrap();
            assert_eq!((now.0, now.version()), (5, 3));
        }
    }

    async fn a_map_a_set_and_a_list_reply_with_what_they_held() {
        for map in everywhere(Map::from_iter([(1, 10)])).await {
            assert_eq!(map.update(MapOp::Insert(1, 11)).await.unwrap(), Some(10));
            assert!(map.compare_and_set(&2, None, Some(20)).await.unwrap());
            assert!(!map.compare_and_set(&2, None, Some(21)).await.unwrap());
            map.remove(1).await.unwrap();
            assert_eq!(*map.get().await.unwrap(), Map::from_iter([(2, 20)]));
            map.write(MapOp::Clear).await.unwrap();
            assert_eq!(map.lookup(&2).await.unwrap(), None);
        }
        for set in everywhere(Set::default()).await {
            set.insert('a').await.unwrap();
            assert!(!set.update(SetOp::Insert('a')).await.unwrap());
            assert!(set.update(SetOp::Remove('a')).await.unwrap());
            assert!(!set.contains(&'a').await.unwrap());
        }
        for list in everywhere(List::from_iter([1])).await {
            list.push(2).await.unwrap();
            assert_eq!(list.update(ListOp::Set(0, 3)).await.unwrap(), Some(1));
            assert_eq!(list.update(ListOp::Set(2, 4)).await.unwrap(), None);
            for expected in [Some(2), Some(3), None] {
                assert_eq!(list.pop().await.unwrap(), expected);
            }
        }
    }

    async fn contending_compare_and_sets_lose_no_update() {
        for counter in everywhere(Counter(0)).await {
            let increment = |counter: SharedMut<Counter>| async move {
                for _ in 0..50 {
                    counter.update_with(|now| Some(CounterOp::Set(now.0 + 1))).await.unwrap();
                }
            };
            let tasks = [(); 4].map(|()| tokio::spawn(increment(counter.clone())));
            futures::future::try_join_all(tasks).await.unwrap();
            assert_eq!(counter.get().await.unwrap().0, 200);
        }
    }

    async fn a_snapshot_never_changes_and_a_stale_one_is_refused() {
        for counter in everywhere(Counter(i64::MAX - 1)).await {
            let before = counter.get().await.unwrap();
            counter.add(5).await.unwrap();
            assert_eq!(counter.update_if(&before, CounterOp::Set(0)).await.unwrap(), None);
            assert_eq!((before.0, counter.peek().0), (i64::MAX - 1, i64::MAX));
        }
    }

    async fn a_watch_gives_the_present_state_and_then_the_latest() {
        for value in everywhere(Value(0)).await {
            let mut watch = value.watch();
            assert_eq!(watch.next().await.unwrap().0, 0);
            assert!(futures::poll!(watch.next()).is_pending());
            (1..=3).for_each(|n| value.post(n).unwrap());
            value.flush().await.unwrap();
            assert_eq!(watch.next().await.unwrap().0, 3);
        }
    }

    async fn a_type_without_serde_is_shared_and_survives_a_panicking_operation() {
        let quotient = Variable::new("q", Quotient(11)).mutable().open().await.unwrap();
        let doomed = quotient.clone();
        assert!(tokio::spawn(async move { doomed.update(0).await }).await.unwrap_err().is_panic());
        assert_eq!(quotient.update(2).await.unwrap(), 6);
    }
}
