//! The protocols, between handles of one SQLite file that stand for processes.

use serde::{Deserialize, Serialize};
use teejoin::messaging::{ErrorKind, Store};
use teejoin::shared::*;

use crate::support::*;

struct Site(tempfile::TempDir);

impl Site {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    async fn process(&self) -> Store {
        Store::sqlite(self.0.path().join("store")).await.unwrap()
    }
}

fn stored<D: Storable>(name: &str, initial: D, store: &Store) -> Variable<D, Mutable> {
    Variable::new(name, initial).mutable().eternal().store(store)
}

#[derive(Clone, Serialize, Deserialize)]
struct Quotient(u32);

impl Data for Quotient {
    type Op = u32;
    type Reply = ();

    fn apply(&mut self, divisor: u32) {
        self.0 += 1;
        self.0 /= divisor;
    }
}

impl Storable for Quotient {}

/// Passes for a [`Quotient`], with another kind of operation.
#[derive(Clone, Serialize, Deserialize)]
struct Impostor(u32);

impl Data for Impostor {
    type Op = String;
    type Reply = ();

    fn apply(&mut self, _: String) {}
}

impl Storable for Impostor {}

on_two_workers! {
    async fn the_first_state_wins_and_an_atomic_read_sees_every_finished_write() {
        let site = Site::new();
        let a = stored("v", Value(1), &site.process().await).open().await.unwrap();
        let b = stored("v", Value(2), &site.process().await).open().await.unwrap();
        assert_eq!(b.peek().0, 1);
        for n in 10..15 {
            a.set(n).await.unwrap();
            assert_eq!(b.get().await.unwrap().0, n);
        }
    }

    async fn buffered_writes_are_seen_once_they_are_flushed() {
        let site = Site::new();
        let open = async || {
            let variable = stored("v", Counter(0), &site.process().await);
            variable.protocol(Protocol::Buffered).linger(HOUR).open().await.unwrap()
        };
        let (a, b) = (open().await, open().await);
        a.add(1).await.unwrap();
        a.add(1).await.unwrap();
        assert_eq!(b.get().await.unwrap().0, 0);
        a.flush().await.unwrap();
        assert_eq!(b.get().await.unwrap().0, 2);
        a.add(1).await.unwrap();
        drop(a);
        until(|| b.peek().0 == 3).await;
    }

    async fn a_causal_read_never_shows_an_effect_before_its_cause() {
        let site = Site::new();
        let open = async |effect_protocol, run| {
            let store = site.process().await;
            let variable = |name| Variable::new(name, Value(0)).mutable().store(&store).run(run);
            let cause = variable("cause").protocol(Protocol::Causal).open().await.unwrap();
            (cause, variable("effect").protocol(effect_protocol).open().await.unwrap())
        };
        for (protocol, run) in [(Protocol::Causal, "1"), (Protocol::Atomic, "2")] {
            let ((cause, effect), reader) = (open(protocol, run).await, open(protocol, run).await);
            let writing = tokio::spawn(async move {
                for n in 1..=100 {
                    cause.post(n).unwrap();
                    effect.set(n).await.unwrap();
                }
            });
            let mut seen = 0;
            while seen < 100 {
                seen = reader.1.get().await.unwrap().0;
                assert!(reader.0.get().await.unwrap().0 >= seen);
            }
            writing.await.unwrap();
        }
    }

    async fn a_late_process_joins_a_partitioned_map_through_its_snapshots() {
        let site = Site::new();
        let initial = Map::from_iter((0..50).map(|key| (key, String::new())));
        let open = async |initial| {
            stored("m", initial, &site.process().await).groups(3).open().await.unwrap()
        };
        let a = open(initial).await;
        for round in 0..600 {
            a.insert(round % 40, round.to_string().repeat(2000)).await.unwrap();
        }
        a.remove(49).await.unwrap();
        assert_mentions(a.update(MapOp::Clear).await.unwrap_err(), &["`m`", "partitioned"]);
        let b = open(Map::default()).await;
        assert_eq!((b.peek().len(), b.peek().version()), (49, 601));
        assert!(*b.peek() == *a.peek());
        assert!(b.compare_and_set(&45, Some(&String::new()), None).await.unwrap());
        assert_eq!(a.lookup(&45).await.unwrap(), None);
    }

    async fn a_first_state_may_be_larger_than_an_operation() {
        let (site, large) = (Site::new(), "x".repeat(3 << 20));
        let a = stored("v", Value(large.clone()), &site.process().await).open().await.unwrap();
        let b = stored("v", Value(String::new()), &site.process().await).open().await.unwrap();
        assert!(b.peek().0 == large);
        let error = a.set(large).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TooLarge);
        assert_mentions(error, &["`v`", "limit"]);
        a.set("small".into()).await.unwrap();
    }

    async fn a_variable_opens_only_as_it_is_stored() {
        let site = Site::new();
        let store = site.process().await;
        let open = stored("v", Set::<u8>::default(), &store).open().await.unwrap();
        for store in [store.clone(), site.process().await] {
            let error = stored("v", Set::<i8>::default(), &store).open().await.unwrap_err();
            assert_mentions(error, &["`v`", "`Set<i8>`", "`Set<u8>`"]);
            let same = || stored("v", Set::<u8>::default(), &store);
            assert_mentions(same().groups(2).open().await.unwrap_err(), &["groups: 1"]);
            assert_mentions(same().protocol(Protocol::Causal).open().await.unwrap_err(), &["atomic"]);
        }
        assert!(store.forget_variable("v").await.unwrap());
        assert_mentions(open.insert(1).await.unwrap_err(), &["`v`"]);
        stored("v", Counter(0), &store).open().await.unwrap().add(1).await.unwrap();
    }

    async fn modifiers_that_do_not_go_together_are_refused() {
        let store = Store::memory();
        let counter = || Variable::new("v", Counter(0)).store(&store);
        for (variable, why) in [
            (counter(), "either `eternal`"),
            (counter().eternal().run("7"), "either `eternal`"),
            (counter().eternal().groups(2), "no keys"),
            (counter().eternal().groups(0), "`groups`"),
            (counter().eternal().replicas(0), "`replicas`"),
            (counter().eternal().timeout(Duration::ZERO), "`timeout`"),
        ] {
            assert_mentions(variable.open().await.unwrap_err(), &["`v`", why]);
        }
    }

    async fn an_operation_that_panics_is_left_out_by_every_copy() {
        let site = Site::new();
        let a = stored("q", Quotient(11), &site.process().await).open().await.unwrap();
        a.post(0).unwrap();
        a.post(2).unwrap();
        assert_mentions(a.update(0).await.unwrap_err(), &["`q`", "panicked"]);
        let b = stored("q", Quotient(0), &site.process().await).open().await.unwrap();
        assert_eq!((a.peek().0, b.peek().0), (6, 6));
    }

    async fn an_operation_of_another_type_breaks_the_copy_and_ends_its_watches() {
        let site = Site::new();
        let a = stored("q", Quotient(1), &site.process().await).open().await.unwrap();
        let b = stored("q", Impostor(1), &site.process().await).type_name("Quotient");
        let b = b.open().await.unwrap();
        let watching = tokio::spawn(a.watch().count());
        b.update("new".into()).await.unwrap();
        let error = a.get().await.map(drop).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Damaged);
        assert_mentions(error, &["`q`", "entry 2", "another type"]);
        assert!(watching.await.unwrap() <= 1);
    }

    async fn a_write_that_times_out_is_applied_once_when_the_store_is_back() {
        let site = Site::new();
        let store = site.process().await;
        let counter = stored("c", Counter(0), &store).timeout(SECOND).open().await.unwrap();
        let blocker = rusqlite::Connection::open(site.0.path().join("store")).unwrap();
        blocker.execute_batch("BEGIN IMMEDIATE").unwrap();
        assert_eq!(counter.add(1).await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
        assert_eq!(counter.get().await.unwrap_err().kind(), ErrorKind::Unavailable);
        drop(blocker);
        while counter.flush().await.is_err() {}
        assert_eq!(counter.peek().0, 1);
    }

    async fn a_copy_that_is_opened_again_writes_after_the_dropped_one() {
        let site = Site::new();
        let store = site.process().await;
        let open = async || stored("v", Value(0), &store).open().await.unwrap();
        let first = open().await;
        (1..=10_000).for_each(|n| first.post(n).unwrap());
        drop(first);
        assert_eq!(open().await.peek().0, 10_000);
    }

    async fn compare_and_set_of_a_key_is_not_starved_by_writes_to_others() {
        let map = stored("m", Map::default(), &Store::memory()).open().await.unwrap();
        let noise = map.clone();
        let noise = tokio::spawn(async move { while noise.insert(0, 0).await.is_ok() {} });
        for n in 0..100_u32 {
            assert!(map.compare_and_set(&1, n.checked_sub(1).as_ref(), Some(n)).await.unwrap());
        }
        noise.abort();
    }

    async fn a_broken_causal_variable_fails_no_other_and_a_run_is_forgotten_alone() {
        let store = Store::memory();
        let of_run = |run| Variable::new("c", Counter(0)).mutable().store(&store).run(run);
        let doomed = of_run("1").protocol(Protocol::Causal).open().await.unwrap();
        let other = of_run("2").open().await.unwrap();
        assert!(store.forget_variable_of_run("c", "1").await.unwrap());
        drop(doomed.post(CounterOp::Add(1)));
        assert!(doomed.flush().await.is_err());
        other.add(1).await.unwrap();
        assert_mentions(of_run("2").replicas(3).open().await.unwrap_err(), &["replicas, not 3"]);
    }

    async fn a_variables_task_ends_with_its_last_handle() {
        let counter = stored("c", Counter(0), &Store::memory()).open().await.unwrap();
        counter.post(CounterOp::Add(1)).unwrap();
        drop(counter);
        until_no_task_is_left().await;
    }
}
