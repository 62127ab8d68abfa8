//! Stages of the user's own: `#[state]`, restarts, and sinks that commit with the checkpoint.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use teejoin::extend::{BoxError, StateChanges, StateStore, States};
use teejoin::messaging::Store;
use teejoin::prelude::*;
use teejoin::stages::{CommittingSink, Replicas};
use teejoin::testing::simulation::{crash_within, random, simulate};
use teejoin::{Receiver, Restart, Retry, SavedState, Sender, StateMap};
use tokio::time::sleep;

use super::{GRACE, seeds};

const COUNT: u64 = 40;

/// Sends the numbers below `COUNT`, and then stays open.
#[derive(Stage, Default)]
#[stage(on_start = read_on, on_rewind = read_on)]
struct Numbers {
    #[feed(on_number)]
    feed: Feed<u64>,
    #[output]
    out: Output<u64>,
    #[state]
    next: u64,
}

impl Numbers {
    fn read_on(&mut self) -> StageResult {
        let slowly = stream::iter(self.next..COUNT)
            .then(|n| sleep(Duration::from_millis(1)).map(move |()| n));
        self.feed = Feed::stream(slowly.chain(stream::pending()));
        Ok(())
    }

    fn on_number(&mut self, n: u64) -> StageResult {
        self.next = n + 1;
        self.out.emit(n);
        Ok(())
    }
}

/// Sends each number with the sum of its parity so far.
#[derive(Stage, Default)]
struct Sums {
    #[input(on_number)]
    input: Input<u64>,
    #[output]
    out: Output<(u64, u64)>,
    #[state]
    sums: StateMap<u64, u64>,
    failures: Arc<Mutex<u64>>,
}

impl Sums {
    fn on_number(&mut self, n: u64) -> StageResult {
        let sum = self.sums.get_or_insert_with(n % 2, || 0);
        *sum += n;
        self.out.emit((n, *sum));
        let mut failures = self.failures.lock().unwrap();
        if *failures > 0 && random(0..15) == 0 {
            *failures -= 1;
            return Err("it fails now and then".into());
        }
        Ok(())
    }
}

#[derive(Default)]
struct Database {
    prepared: BTreeMap<u64, Vec<(u64, u64)>>,
    visible: Vec<(u64, u64)>,
}

struct Client(Arc<Mutex<Database>>, Vec<(u64, u64)>);

impl CommittingSink<(u64, u64)> for Client {
    type Transaction = u64;

    async fn write(&mut self, row: (u64, u64)) -> StageResult {
        self.1.push(row);
        Ok(())
    }

    async fn prepare(&mut self) -> StageResult<u64> {
        let id = random(0..u64::MAX);
        self.0.lock().unwrap().prepared.insert(id, std::mem::take(&mut self.1));
        sleep(Duration::from_millis(random(0..3))).await;
        Ok(id)
    }

    async fn commit(&mut self, id: &u64) -> StageResult {
        sleep(Duration::from_millis(random(0..3))).await;
        let database = &mut *self.0.lock().unwrap();
        database.visible.extend(database.prepared.remove(id).unwrap_or_default());
        Ok(())
    }

    async fn abort(&mut self) -> StageResult {
        self.1.clear();
        self.0.lock().unwrap().prepared.clear();
        Ok(())
    }
}

struct Ping;

impl Signal for Ping {}

async fn sum_up(
    database: &Arc<Mutex<Database>>,
    failures: &Arc<Mutex<u64>>,
    is_edited: bool,
) -> anyhow::Result<()> {
    let store = Store::sqlite("store").await?;
    let p =
        Pipeline::new().checkpoints(&store, "sums").checkpoint_interval(Duration::from_millis(5));
    let [even, odd] = p.add("numbers", Numbers::default()).out.broadcast();
    let odd = odd.filter(|n| n % 2 == 1).delay(Duration::from_millis(8), 100);
    let slow = |flow: Flow<u64>| flow.batch(3, Duration::from_millis(9)).flatten();
    let even = even.filter(|n| n % 2 == 0).replicate("batches", Replicas::ordered(2), slow);
    let failures = Arc::clone(failures);
    let new = move || Sums { failures: Arc::clone(&failures), ..Sums::default() };
    let sums = p.add(
        "sums",
        Restart::new(
            Retry::attempts(100).backoff(Duration::from_millis(3), Duration::from_millis(9)),
            new,
        ),
    );
    even.merge(odd).to(sums.input);
    let client = || Client(Arc::clone(database), Vec::new());
    let _ = sums.out.commit_to(client()).named("database");
    let running = p.start().await?;
    for _ in 0..3 {
        sleep(Duration::from_millis(random(0..20))).await;
        running.inject(Ping).await?;
        if is_edited {
            let edit = running.edit().await;
            edit.remove("database");
            let _ = edit.output("sums").commit_to(client()).named("database");
            edit.apply(GRACE).await?;
        }
    }
    for _ in 0..100 {
        if database.lock().unwrap().visible.len() < COUNT as usize {
            sleep(Duration::from_millis(30)).await;
        }
    }
    Ok(running.shutdown(GRACE).await.map(drop)?)
}

#[test]
fn crashes_restarts_and_edits_count_nothing_twice() {
    simulate(seeds(40), async || {
        let (database, failures) = (Arc::default(), Arc::new(Mutex::new(random(0..4))));
        let is_edited = random(0..2) == 0;
        for _ in 0..random(0..4) {
            crash_within(1500, sum_up(&database, &failures, is_edited)).await.transpose().unwrap();
        }
        sum_up(&database, &failures, is_edited).await.unwrap();
        let mut rows = std::mem::take(&mut database.lock().unwrap().visible);
        rows.sort_unstable();
        let sum = |n: u64| (0..=n).filter(|it| it % 2 == n % 2).sum();
        assert_eq!(rows, Vec::from_iter((0..COUNT).map(|n| (n, sum(n)))));
        let states = Store::sqlite("store").await.unwrap().states("sums").await.unwrap();
        assert_eq!(Vec::from_iter(states.keys()), ["numbers", "sums"]);
    });
}

#[test]
fn without_a_store_a_committing_sink_commits_as_items_come() {
    simulate(seeds(5), async || {
        let (p, database) = (Pipeline::new(), Arc::default());
        let (sender, rows) = p.sender();
        let _ = rows.commit_to(Client(Arc::clone(&database), Vec::new()));
        let _running = p.start().await.unwrap();
        sender.send((1, 2)).await.unwrap();
        sleep(Duration::from_secs(1)).await;
        assert_eq!(database.lock().unwrap().visible, [(1, 2)]);
    });
}

macro_rules! counter {
    ($name:ident, #[$($state:tt)*] $count:ty, $step:expr) => {
        #[derive(Stage, Default)]
        struct $name {
            #[input(on_item)]
            input: Input<u64>,
            #[output]
            out: Output<String>,
            #[$($state)*]
            count: $count,
        }

        impl $name {
            fn on_item(&mut self, _: u64) -> StageResult {
                self.count += $step;
                self.out.emit(self.count.to_string());
                Ok(())
            }
        }
    };
}

counter!(
    Digits,
    #[state]
    u32,
    1
);
counter!(
    Strokes,
    #[state(version = 2, migrate = from_digits)]
    String,
    "|"
);

impl Strokes {
    fn from_digits(version: u32, old: &SavedState) -> StageResult<String> {
        assert_eq!(version, 1);
        Ok("|".repeat(old.read()?))
    }
}

#[tokio::test]
async fn a_field_is_migrated_to_a_later_version_and_never_back() {
    let store = Store::memory();
    let run = async |add: fn(Flow<u64>) -> Flow<String>| {
        let p = Pipeline::new().checkpoints(&store, "count");
        let counts = add(p.iter([0, 0])).collect::<Vec<_>>();
        p.run().await.map(|_| counts.get().unwrap()).map_err(|error| error.to_string())
    };
    let digits = |flow: Flow<u64>| flow.through("count", Digits::default());
    assert_eq!(run(digits).await.unwrap(), ["1", "2"]);
    assert_eq!(
        run(|flow| flow.through("count", Strokes::default())).await.unwrap(),
        ["|||", "||||"]
    );
    let error = run(digits).await.unwrap_err();
    assert!(error.contains("`count` was saved in version 2, and nothing migrates it"), "{error}");
}

#[tokio::test]
async fn a_replacement_goes_on_with_the_state_unless_it_is_reset() {
    let p = Pipeline::new();
    let (sender, items) = p.sender::<u64>();
    let mut counts = items.through("count", Digits::default()).receiver();
    let running = p.start().await.unwrap();
    for (resets, expected) in [(false, "1"), (false, "2"), (true, "1"), (false, "2")] {
        let edit = running.edit().await;
        edit.replace("count", Digits::default());
        if resets {
            edit.reset_state("count");
        }
        edit.apply(GRACE).await.unwrap();
        sender.send(0).await.unwrap();
        assert_eq!(counts.recv().await.unwrap(), expected);
    }
}

/// Keeps the rows, and how many bytes each save has written.
#[derive(Clone, Default)]
struct Measured(Arc<Mutex<(States, Vec<usize>)>>);

impl StateStore for Measured {
    fn claim(&self) -> BoxFuture<'_, Result<States, BoxError>> {
        async { Ok(self.0.lock().unwrap().0.clone()) }.boxed()
    }

    fn save(&self, changes: StateChanges, _: bool) -> BoxFuture<'_, Result<(), BoxError>> {
        let (rows, sizes) = &mut *self.0.lock().unwrap();
        sizes.push(changes.iter().flat_map(|(_, row)| row).map(Vec::len).sum());
        for (key, row) in changes {
            rows.remove(&key);
            rows.extend(row.map(|row| (key, row)));
        }
        async { Ok(()) }.boxed()
    }

    fn release(&self) -> BoxFuture<'static, ()> {
        async {}.boxed()
    }
}

#[derive(Stage, Default)]
struct Table {
    #[input(on_change)]
    input: Input<(u8, u32)>,
    #[output]
    out: Output<Vec<(u32, u32)>>,
    #[state]
    rows: StateMap<u32, u32>,
}

impl Table {
    fn on_change(&mut self, (kind, key): (u8, u32)) -> StageResult {
        match kind {
            0 => self.out.emit(self.rows.iter().map(|(key, value)| (*key, *value)).collect()),
            1 => _ = self.rows.remove(&key),
            2 => _ = self.rows.move_to_back(&key),
            3 => _ = self.rows.pop_front(),
            _ => *self.rows.get_or_insert_with(key, || 0) += 1,
        }
        Ok(())
    }
}

/// Gives the table as it was at the start and at the end.
async fn change(store: &Measured, changes: Vec<(u8, u32)>) -> Vec<Vec<(u32, u32)>> {
    let p = Pipeline::new().checkpoint_interval(Duration::from_millis(2));
    p.keep_states_with(store.clone());
    let all = stream::iter([vec![(0, 0)], changes, vec![(0, 0)]].concat()).chunks(7);
    let changes =
        p.stream(all.then(|some| sleep(Duration::from_millis(1)).map(|()| some))).flatten();
    let tables = changes.through("table", Table::default()).collect::<Vec<_>>();
    p.run().await.unwrap();
    tables.get().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_state_map_comes_back_in_its_order_and_writes_only_what_has_changed() {
    let (store, mut random, mut last) =
        (Measured::default(), fastrand::Rng::with_seed(3), Vec::new());
    for _ in 0..100 {
        let changes =
            (0..random.usize(..80)).map(|_| (random.u8(1..8), random.u32(..20))).collect();
        let tables = change(&store, changes).await;
        assert_eq!(tables[0], std::mem::replace(&mut last, tables[1].clone()));
    }
    change(&store, (0..20_000).map(|key| (4, key)).collect()).await;
    store.0.lock().unwrap().1.clear();
    assert_eq!(
        change(&store, vec![(4, 12_345)]).await[1].iter().find(|it| it.0 == 12_345),
        Some(&(12_345, 2))
    );
    let (rows, sizes) = &*store.0.lock().unwrap();
    assert!(rows.len() < 20 && sizes.iter().sum::<usize>() < 1000, "{} {sizes:?}", rows.len());
}

/// Sends each number with the sum of its parity so far, among replicas.
fn sums_among(p: &Pipeline, replicas: Replicas<u64>) -> (Sender<u64>, Receiver<(u64, u64)>) {
    let (sender, numbers) = p.sender();
    (
        sender,
        numbers.replicate("sums", replicas, |it| it.through("sum", Sums::default())).receiver(),
    )
}

#[test]
fn replicas_that_share_their_state_are_resized_with_it_live_and_between_runs() {
    simulate(seeds(20), async || {
        let (store, mut numbers) = (Store::memory(), 0..);
        for _ in 0..3 {
            let p = Pipeline::new().checkpoints(&store, "sums");
            let replicas = Replicas::by_key(random(1..5) as usize, |n: &u64| n % 2);
            let (sender, mut sums) = sums_among(&p, replicas.sharing_state());
            let running = p.start().await.unwrap();
            for n in numbers.by_ref().take(6) {
                sender.send(n).await.unwrap();
                assert_eq!(sums.recv().await, Some((n, (0..=n).rev().step_by(2).sum())));
                if random(0..2) == 0 {
                    let edit = running.edit().await;
                    edit.set_replicas("sums", random(1..5) as usize);
                    edit.apply(GRACE).await.unwrap();
                }
            }
            let (stopped, more) = tokio::join!(running.shutdown(GRACE), sums.recv());
            assert_eq!((stopped.err().map(|it| it.to_string()), more), (None, None));
        }
    });
}

#[tokio::test]
async fn other_replicas_with_state_are_resized_only_with_a_reset() {
    for replicas in [Replicas::by_key(2, |n: &u64| n % 2), Replicas::ordered(2)] {
        let p = Pipeline::new();
        let (sender, mut sums) = sums_among(&p, replicas);
        let running = p.start().await.unwrap();
        sender.send(2).await.unwrap();
        assert_eq!(sums.recv().await, Some((2, 2)));
        for resets in [false, true] {
            let edit = running.edit().await;
            edit.set_replicas("sums", 3);
            if resets {
                edit.reset_state("sums");
            }
            let error = edit.apply(GRACE).await.err().map(|it| it.to_string());
            assert_eq!(error.is_some_and(|it| it.contains("`sharing_state`")), !resets);
        }
        sender.send(4).await.unwrap();
        assert_eq!(sums.recv().await, Some((4, 4)));
    }
}

#[tokio::test]
async fn state_that_is_not_by_the_key_of_its_replicas_is_never_stored_as_shared() {
    let run = async |build: fn(Flow<u64>) -> Flow<()>| {
        let p = Pipeline::new().checkpoints(&Store::memory(), "sums");
        p.iter(0..50)
            .replicate("set", Replicas::by_key(3, |n: &u64| *n).sharing_state(), build)
            .count();
        p.run().await.unwrap_err().to_string()
    };
    let error = run(|it| it.through("sum", Sums::default()).map(drop)).await;
    assert!(error.contains("its keys are not those of the replicas"), "{error}");
    let error = run(|it| it.through("count", Digits::default()).map(drop)).await;
    assert!(error.contains("`count` is no `StateMap`"), "{error}");
    let p = Pipeline::new();
    let shared = || Replicas::by_key(2, |n: &u64| n % 2).sharing_state();
    let inner = move |it: Flow<u64>| {
        it.replicate("inner", shared(), |it| it.through("sum", Sums::default()))
    };
    p.iter(0..1).replicate("outer", Replicas::ordered(2), inner).count();
    assert!(p.run().await.unwrap_err().to_string().contains("all the sets of replicas around it"));
}
