//! Stores in a simulation: their faults, what survives a crash, and that a seed repeats their contents.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::{BoxFuture, FutureExt};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use teejoin::extend::{BoxError, StateChanges, StateStore, States};
use teejoin::messaging::{ErrorKind, Options, Queue, Store};
use teejoin::prelude::*;
use teejoin::realtime::{Batching, Pool, Schedule};
use teejoin::shared::{Counter, Map, Set, Variable};
use teejoin::stages::{KeyContext, KeyHandler, Removal};
use teejoin::testing::simulation::{
    crash_during, fail_stores, limit_stores, live_tasks, random, run_seed, simulate,
};
use teejoin::{Checkpoint, SavedState};
use tokio::time::sleep;

const FILE: &str = "no such folder/store.sqlite";
const SEEDS: std::ops::Range<u64> = 0..200;
const ITEMS: u64 = 24;
const MILLISECOND: Duration = Duration::from_millis(1);

type Seen<T> = Arc<Mutex<Vec<T>>>;

/// Crashes are no message's fault, so none is to go to the dead letters.
async fn jobs() -> anyhow::Result<Queue<u64>> {
    let options = Options::new().max_attempts(u32::MAX);
    Ok(Store::sqlite(FILE).await?.queue_with("jobs", options).await?)
}

/// Runs `job` until it has neither crashed nor failed. The store often fails too, and may be full.
async fn until_done(job: impl AsyncFn() -> anyhow::Result<()>) {
    loop {
        fail_stores([0.0, 0.01, 0.1][random(0..3) as usize]);
        limit_stores((random(0..8) == 0).then(|| random(0..200)));
        if let Some(Ok(())) = crash_during(job()).await {
            break;
        }
    }
    fail_stores(0.0);
    limit_stores(None);
}

/// All that `test` gives under some seed.
fn outcomes<T: Ord>(test: impl AsyncFn() -> T) -> BTreeSet<T> {
    let all = RefCell::new(BTreeSet::new());
    simulate(SEEDS, async || {
        let outcome = test().await;
        all.borrow_mut().insert(outcome);
    });
    all.into_inner()
}

#[test]
fn a_store_is_shared_by_its_path_takes_time_and_lasts_one_simulation() {
    let times = outcomes(async || {
        let (began, one) = (tokio::time::Instant::now(), jobs().await.unwrap());
        let consumer = jobs().await.unwrap().consumer().await.unwrap();
        assert_eq!(one.backlog().await.unwrap(), 0);
        let (got, sent) = tokio::join!(biased; consumer.recv(), one.send(&7));
        assert_eq!((got.unwrap().ack().await.unwrap(), sent.unwrap()), (7, ()));
        one.send(&8).await.unwrap();
        let other = Store::sqlite("another").await.unwrap().queue::<u64>("jobs").await.unwrap();
        assert_eq!((other.backlog().await.unwrap(), live_tasks()), (0, 0));
        began.elapsed().as_millis()
    });
    assert!(times.len() > 10);
    assert!(!std::path::Path::new("another").exists());
}

#[test]
fn a_write_that_fails_may_have_been_made_and_an_outage_takes_long() {
    let seen = outcomes(async || {
        let (queue, began) = (jobs().await.unwrap(), tokio::time::Instant::now());
        fail_stores(1.0);
        let error = queue.send(&1).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(error.to_string().contains(FILE), "{error}");
        fail_stores(0.0);
        (queue.backlog().await.unwrap(), began.elapsed().as_secs())
    });
    assert_eq!(seen, [(0, 0), (0, 30), (1, 0)].into());
}

#[test]
fn a_full_store_refuses_a_whole_write_and_can_be_emptied() {
    simulate(0..20, async || {
        let queue = jobs().await.unwrap();
        limit_stores(20);
        queue.send_all(&[1; 5]).await.unwrap();
        let error = queue.send_all(&[2; 20]).await.unwrap_err();
        assert!(error.to_string().contains("full"), "{error}");
        assert_eq!(queue.backlog().await.unwrap(), 5);
        limit_stores(0);
        queue.consumer().await.unwrap().recv().await.unwrap().ack().await.unwrap();
        limit_stores(None);
        queue.send_all(&[2; 20]).await.unwrap();
        assert_eq!(queue.backlog().await.unwrap(), 24);
    });
}

#[test]
fn a_crash_keeps_every_answered_write_and_all_or_nothing_of_the_next() {
    let unanswered = outcomes(async || {
        let mut answered = 0;
        let sending = async {
            let queue = jobs().await.unwrap();
            while queue.send_all(&[1, 2, 3]).await.is_ok() {
                answered += 3;
            }
        };
        assert_eq!(crash_during(sending).await, None);
        jobs().await.unwrap().backlog().await.unwrap() - answered
    });
    assert_eq!(unanswered, [0, 3].into());
}

/// A delivery that is dropped in a live process has its destructor give it back.
#[test]
fn a_dead_process_loses_its_leases_and_its_destructors_reach_no_store() {
    struct Farewell(Queue<u64>);
    impl Drop for Farewell {
        fn drop(&mut self) {
            self.0.send(&2).now_or_never();
        }
    }
    let attempts = outcomes(async || {
        let queue = jobs().await.unwrap();
        queue.send(&1).await.unwrap();
        let (lent, farewell) = (queue.consumer().await.unwrap(), Farewell(queue.clone()));
        let holding = async {
            let _farewell = farewell;
            let own = queue.consumer().await.unwrap();
            let _held = if random(0..2) == 0 { own.recv().await } else { lent.recv().await };
            loop {
                sleep(MILLISECOND).await;
            }
        };
        assert_eq!(crash_during::<()>(holding).await, None);
        sleep(Duration::from_secs(1)).await;
        assert_eq!(queue.backlog().await.unwrap(), 1);
        lent.try_recv().await.unwrap().unwrap().attempt()
    });
    assert_eq!(attempts, [1, 2].into());
}

#[test]
fn under_crashes_and_faults_a_consumer_loses_no_message() {
    let has_repeats = outcomes(async || {
        let (queue, seen) = (jobs().await.unwrap(), Seen::default());
        queue.send_all(&Vec::from_iter(0..ITEMS)).await.unwrap();
        until_done(async || {
            let p = Pipeline::new().checkpoint_interval(2 * MILLISECOND);
            let consumer = jobs().await?.consumer().await?.max_unacknowledged(8);
            let batches = p.consume_until_empty(consumer).batch(3, MILLISECOND);
            note(batches.flat_map(|batch| batch), &seen);
            Ok(p.run().await.map(drop)?)
        })
        .await;
        let seen = seen.lock().unwrap().clone();
        let waiting = drain(&queue).await;
        assert_eq!(BTreeSet::from_iter(seen.iter().copied().chain(waiting)), (0..ITEMS).collect());
        seen.len() as u64 > ITEMS
    });
    assert_eq!(has_repeats, [false, true].into());
}

#[test]
fn under_crashes_and_faults_a_message_that_always_fails_goes_to_the_dead_letters() {
    simulate(SEEDS, async || {
        let (queue, seen) = (jobs().await.unwrap(), Seen::default());
        queue.send_all(&[0, 1, 2, 3]).await.unwrap();
        while queue.backlog().await.unwrap() > 0 {
            until_done(async || {
                let p = Pipeline::new();
                let consumer = Store::sqlite(FILE).await?.queue("jobs").await?.consumer().await?;
                let slowly = |n: u64| sleep(300 * MILLISECOND).map(move |()| n);
                let numbers = p.consume_until_empty(consumer).map_async(1, slowly);
                note(numbers.try_map(|n| if n == 2 { Err("it is 2") } else { Ok(n) }), &seen);
                Ok(p.run().await.map(drop)?)
            })
            .await;
        }
        let (dead, mut letters) = (queue.dead_letters().await.unwrap(), BTreeSet::new());
        let dead = dead.consumer().await.unwrap();
        while let Some(letter) = dead.try_recv().await.unwrap() {
            letters.insert(
                serde_json::from_slice::<u64>(letter.ack().await.unwrap().bytes()).unwrap(),
            );
        }
        assert!(letters.contains(&2));
        // Crashes may have sent others there too.
        letters.extend(seen.lock().unwrap().iter());
        assert_eq!(letters, (0..4).collect());
        sleep(Duration::from_secs(60)).await;
        assert_eq!(live_tasks(), 0);
    });
}

/// Waits for what a failed run's store has yet to give back.
async fn drain(queue: &Queue<u64>) -> Vec<u64> {
    let (consumer, mut all) = (queue.consumer().await.unwrap(), Vec::new());
    while queue.backlog().await.unwrap() > 0 {
        if let Ok(delivery) = tokio::time::timeout(Duration::from_secs(1), consumer.recv()).await {
            all.push(delivery.unwrap().ack().await.unwrap());
        }
    }
    all
}

#[test]
fn under_crashes_and_faults_no_message_is_lost_between_two_queues() {
    simulate(SEEDS, async || {
        let results = async || anyhow::Ok(Store::sqlite("results").await?.queue("results").await?);
        let queue = jobs().await.unwrap();
        queue.send_all(&Vec::from_iter(0..ITEMS)).await.unwrap();
        while queue.backlog().await.unwrap() > 0 {
            until_done(async || {
                let p = Pipeline::new().checkpoint_interval(2 * MILLISECOND);
                let consumer = jobs().await?.consumer().await?.max_unacknowledged(8);
                p.consume_until_empty(consumer).send_to(&results().await?);
                Ok(p.run().await.map(drop)?)
            })
            .await;
        }
        let arrived = drain(&results().await.unwrap()).await;
        assert_eq!(BTreeSet::from_iter(arrived), (0..ITEMS).collect());
    });
}

fn note<T: Send + 'static>(flow: Flow<T>, seen: &Seen<T>) {
    let seen = Arc::clone(seen);
    flow.for_each(move |item| seen.lock().unwrap().push(item));
}

/// Sends the numbers below [`ITEMS`], and saves how far it has got.
#[derive(Default, Stage)]
#[stage(on_restore = restore, on_start = start, on_checkpoint = save)]
struct Numbers {
    #[feed(on_number)]
    numbers: Feed<u64>,
    #[output]
    out: Output<u64>,
    next: u64,
}

impl Numbers {
    fn restore(&mut self, saved: &SavedState) -> StageResult {
        self.next = saved.read()?;
        Ok(())
    }

    fn start(&mut self) -> StageResult {
        let slowly = |number| sleep(MILLISECOND).map(move |()| number);
        self.numbers = Feed::stream(stream::iter(self.next..ITEMS).then(slowly));
        Ok(())
    }

    fn on_number(&mut self, number: u64) -> StageResult {
        self.next = number + 1;
        self.out.emit(number);
        Ok(())
    }

    fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        checkpoint.save(&self.next)
    }
}

#[derive(Serialize, Deserialize)]
struct Gather(Vec<u64>);

impl KeyHandler<u64, u64> for Gather {
    type Output = Vec<u64>;

    fn on_item(&mut self, number: u64, _: &mut KeyContext<'_, u64, Vec<u64>>) -> StageResult {
        self.0.push(number);
        Ok(())
    }

    fn on_remove(self, _: Removal, cx: &mut KeyContext<'_, u64, Vec<u64>>) -> StageResult {
        cx.emit(self.0);
        Ok(())
    }
}

/// `group` must put the numbers into four groups by their remainders, however often it is cut short.
fn check_exact(group: impl Fn(Flow<u64>) -> Flow<Vec<u64>>) {
    let has_resumed = outcomes(async || {
        let (groups, firsts) = (Seen::default(), Seen::default());
        until_done(async || {
            let store = Store::sqlite(FILE).await?;
            let p = Pipeline::new().checkpoints(&store, "job").checkpoint_interval(MILLISECOND);
            let mut firsts = Some(Arc::clone(&firsts));
            let numbers = p.add("numbers", Numbers::default()).out.inspect(move |&number| {
                firsts.take().inspect(|firsts| firsts.lock().unwrap().push(number));
            });
            note(group(numbers), &groups);
            Ok(p.run().await.map(drop)?)
        })
        .await;
        let expected = (0..4).map(|rest| (rest..ITEMS).step_by(4).collect::<Vec<_>>());
        assert_eq!(BTreeSet::from_iter(groups.lock().unwrap().clone()), expected.collect());
        firsts.lock().unwrap().iter().any(|&first| first > 0)
    });
    assert!(has_resumed.contains(&true));
}

#[test]
fn under_crashes_and_faults_keyed_state_in_a_chain_is_exact() {
    check_exact(|all| all.keyed_state(|n| n % 4).saved().process(|_| Gather(vec![])).named("keys"));
}

#[test]
fn under_crashes_and_faults_windows_in_a_chain_are_exact() {
    check_exact(|all| {
        let windows = all.tumbling_window(ITEMS as usize / 4).by_key(|n| n % 4).saved();
        windows.collect().named("windows").map(|window| window.into_value())
    });
}

#[test]
fn under_crashes_and_faults_a_variable_has_each_confirmed_write_and_none_twice() {
    simulate(SEEDS, async || {
        let open = async || {
            let variable = Variable::new("count", Counter(0)).mutable().eternal();
            variable.store(&Store::sqlite(FILE).await?).open().await
        };
        let counts = RefCell::new((0, 0));
        until_done(async || {
            let count = open().await?;
            while counts.borrow().1 < 10 {
                counts.borrow_mut().0 += 1;
                count.add(1).await?;
                counts.borrow_mut().1 += 1;
            }
            Ok(())
        })
        .await;
        let (tried, confirmed) = counts.into_inner();
        let stored = open().await.unwrap().get().await.unwrap().0;
        assert!((confirmed..=tried).contains(&stored), "{confirmed}, {stored}, {tried}");
    });
}

struct Recorder(Seen<StateChanges>);

impl StateStore for Recorder {
    fn claim(&self) -> BoxFuture<'_, Result<States, BoxError>> {
        async { Ok(States::new()) }.boxed()
    }

    fn save(&self, changes: StateChanges, _: bool) -> BoxFuture<'_, Result<(), BoxError>> {
        self.0.lock().unwrap().push(changes);
        async { Ok(()) }.boxed()
    }

    fn release(&self) -> BoxFuture<'static, ()> {
        async {}.boxed()
    }
}

/// Each run has a new thread, whose hashers and random numbers std seeds anew.
fn check_repeats<T: PartialEq + std::fmt::Debug + Send>(test: impl AsyncFn() -> T + Sync) {
    let run = |seed| {
        let twice = || [(); 2].map(|()| run_seed(seed, test()).unwrap());
        let [one, two] = std::thread::scope(|threads| threads.spawn(twice).join().unwrap());
        assert_eq!(one, two, "seed {seed}");
        one
    };
    (0..10).for_each(|seed| assert_eq!(run(seed), run(seed), "seed {seed}"));
    assert_ne!(run(0), run(1));
}

#[test]
fn one_seed_gives_the_same_saved_bytes() {
    check_repeats(async || {
        let (p, saves) = (Pipeline::new().checkpoint_interval(MILLISECOND), Seen::default());
        p.keep_states_with(Recorder(Arc::clone(&saves)));
        let numbers = p.add("numbers", Numbers::default()).out;
        let windows = numbers.tumbling_window(8 * MILLISECOND).by_key(|n| n % 7).saved();
        let sums = windows.fold(0, |sum, n| sum + n).named("windows").map(|it| it.into_value());
        sums.keyed_state(|n| n % 11).saved().process(|_| Gather(vec![])).named("keys").count();
        p.run().await.unwrap();
        let saves = saves.lock().unwrap().clone();
        let keys =
            BTreeSet::from_iter(saves.iter().flatten().flat_map(|it| it.0.split('.').next()));
        assert_eq!(keys, ["keys", "numbers", "windows"].into());
        saves
    });
}

#[test]
fn one_seed_gives_the_same_variables_after_the_same_crashes() {
    check_repeats(async || {
        let seen = RefCell::new(Vec::new());
        until_done(async || {
            let store = Store::sqlite(FILE).await?;
            let map = Variable::new("map", Map::from_iter((0..20_u64).zip(0..20_u64)));
            let map = map.mutable().eternal().store(&store).open().await?;
            let set = Variable::new("set", Set::from_iter(0..20_u64));
            let set = set.mutable().eternal().store(&store).open().await?;
            map.insert(random(0..100), 1).await?;
            set.insert(random(0..100)).await?;
            let bytes = serde_json::to_string(&(&*map.get().await?, &*set.get().await?))?;
            seen.borrow_mut().push((bytes, teejoin::extend::system_time()));
            Ok(())
        })
        .await;
        seen.into_inner()
    });
}

#[test]
fn one_seed_wakes_the_readers_of_a_variable_in_the_same_order() {
    check_repeats(async || {
        let open = async || {
            let variable = Variable::new("count", Counter(0)).mutable().eternal();
            variable.store(&Store::sqlite(FILE).await.unwrap()).open().await.unwrap()
        };
        let (written, read, mut order) = (open().await, open().await, Vec::new());
        for _ in 0..5 {
            written.add(1).await.unwrap();
            let read = &read;
            let reading = (0..8).map(|reader| read.get().map(move |it| (reader, it.unwrap().0)));
            order.extend(stream::FuturesUnordered::from_iter(reading).collect::<Vec<_>>().await);
        }
        (order, teejoin::extend::system_time())
    });
}

#[test]
fn a_pool_works_on_the_simulations_thread_and_needs_no_privilege() {
    simulate(0..50, async || {
        let (p, thread) = (Pipeline::new(), std::thread::current().id());
        let pool = Pool::new(3).schedule(Schedule::new().priority(50).cores([1000]));
        let work = move |n| (n, std::thread::current().id() == thread);
        let batching = Batching::new(4, MILLISECOND).on(&pool);
        let all = p.iter(0..10).map_realtime(batching, work).collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(all.get().unwrap(), Vec::from_iter((0..10).map(|n| (n, true))));
    });
}

#[test]
fn a_stage_that_needs_a_network_is_refused() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    simulate(0..1, async || {
        let (p, address) = (Pipeline::new(), server.local_addr().unwrap().to_string());
        p.iter(["tee"]).write_tcp(address, teejoin::stages::Framing::lines());
        let error = p.run().await.unwrap_err().to_string();
        assert!(error.contains("needs a real network"), "{error}");
    });
}
