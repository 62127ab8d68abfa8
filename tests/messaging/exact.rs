//! With checkpoints, no crash, fault, restart or edit repeats or loses a message.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::FutureExt;
use teejoin::messaging::{Consumer, Queue};
use teejoin::testing::simulation::{crash_during, fail_stores, random, simulate};
use teejoin::{Restart, Retry};
use tokio::time::sleep;

use crate::suite::*;

const SEEDS: std::ops::Range<u64> = 0..100;
const COUNT: u64 = 24;
const POISON: u64 = 7;

/// A number, and the sum of those so far.
pub type Sum = (u64, u64);

#[derive(Stage, Default)]
pub struct Sums {
    #[input(on_number)]
    input: Input<u64>,
    #[output]
    out: Output<Sum>,
    #[state]
    sum: u64,
    /// How many more times it is to fail at [`POISON`].
    failures: Arc<AtomicU64>,
}

impl Sums {
    fn on_number(&mut self, n: u64) -> StageResult {
        self.sum += n;
        if n == POISON && self.failures.load(Ordering::Relaxed) > 0 {
            self.failures.fetch_sub(1, Ordering::Relaxed);
            return Err("it is poison".into());
        }
        self.out.emit((n, self.sum));
        Ok(())
    }
}

pub fn sums(numbers: impl IntoIterator<Item = u64>) -> Vec<Sum> {
    let add = |sum: &mut u64, n| Some((n, std::mem::replace(sum, *sum + n) + n));
    numbers.into_iter().scan(0, add).collect()
}

/// Three files, so that no two of their writes are one transaction or have an order.
struct World {
    states: Store,
    input: Queue<u64>,
    output: Queue<Sum>,
}

impl World {
    /// Crashes are no message's fault, so none is to go to the dead letters.
    async fn open() -> anyhow::Result<Self> {
        let options = Options::new().max_attempts(u32::MAX);
        let input = Store::sqlite("in").await?.queue_with("in", options).await?;
        let output = Store::sqlite("out").await?.queue("out").await?;
        Ok(Self { states: Store::sqlite("states").await?, input, output })
    }

    async fn filled() -> Self {
        let world = Self::open().await.unwrap();
        world.input.send_all(&numbers(0..COUNT)).await.unwrap();
        world
    }

    fn pipeline(&self) -> Pipeline {
        Pipeline::new().checkpoints(&self.states, "sums").checkpoint_interval(3 * MILLI)
    }

    async fn numbers(&self, p: &Pipeline) -> anyhow::Result<Flow<u64>> {
        let consumer = self.input.consumer().await?.max_unacknowledged(1 + random(0..9) as usize);
        Ok(p.consume_until_empty(consumer).named("in"))
    }

    async fn add_up() -> anyhow::Result<()> {
        let world = Self::open().await?;
        let p = world.pipeline();
        world
            .numbers(&p)
            .await?
            .through("sums", Sums::default())
            .send_to(&world.output)
            .named("out");
        Ok(p.run().await.map(drop)?)
    }

    async fn results(&self) -> Vec<Sum> {
        assert_eq!(self.input.backlog().await.unwrap(), 0);
        drain(&self.output.consumer().await.unwrap()).await
    }
}

pub async fn drain<T>(consumer: &Consumer<T>) -> Vec<T> {
    let mut all = Vec::new();
    while let Some(delivery) = consumer.try_recv().await.unwrap() {
        all.push(delivery.ack().await.unwrap());
    }
    all
}

pub async fn until_done(job: impl AsyncFn() -> anyhow::Result<()>) {
    loop {
        if let Some(result) = crash_during(job()).await {
            return result.unwrap();
        }
    }
}

#[test]
fn crashes_change_nothing() {
    simulate(SEEDS, async || {
        let world = World::filled().await;
        until_done(World::add_up).await;
        assert_eq!(world.results().await, sums(0..COUNT));
    });
}

/// What a failed run gives back may come late, so the order is free.
#[test]
fn faults_of_the_stores_repeat_and_lose_nothing() {
    simulate(SEEDS, async || {
        let world = World::filled().await;
        loop {
            fail_stores([0.0, 0.02, 0.1][random(0..3) as usize]);
            let result = crash_during(World::add_up()).await;
            fail_stores(0.0);
            if matches!(result, Some(Ok(()))) && world.input.backlog().await.unwrap() == 0 {
                break;
            }
        }
        let results = world.results().await;
        assert_eq!(sorted(results.iter().map(|it| it.0)), numbers(0..COUNT));
        assert_eq!(results, sums(results.iter().map(|it| it.0)));
    });
}

#[test]
fn a_full_queue_takes_a_checkpoint_in_parts() {
    simulate(SEEDS, async || {
        let (world, store) = (World::filled().await, Store::sqlite("out").await.unwrap());
        let small = store.queue_with::<Sum>("out", Options::new().max_messages(2)).await.unwrap();
        let consumer = small.consumer().await.unwrap();
        let reading = receive(&consumer, COUNT as usize);
        let ((), results) = tokio::join!(biased; until_done(World::add_up), reading);
        assert_eq!((results, world.results().await), (sums(0..COUNT), Vec::new()));
    });
}

#[test]
fn each_subscriber_of_a_topic_gets_each_message_once() {
    simulate(SEEDS, async || {
        let subscribe = async |name: &str| {
            let options = Options::new().max_attempts(u32::MAX);
            let topic = Store::sqlite("topic").await?.topic_with::<u64>("numbers", options).await?;
            anyhow::Ok((topic.subscribe_with(Subscription::new().durable(name)).await?, topic))
        };
        let (world, (audit, _)) = (World::filled().await, subscribe("audit").await.unwrap());
        until_done(async || {
            let (world, (subscriber, topic)) = (World::open().await?, subscribe("sums").await?);
            let p = world.pipeline();
            world.numbers(&p).await?.publish_to(&topic);
            p.consume_until_empty(subscriber)
                .through("sums", Sums::default())
                .send_to(&world.output);
            Ok(p.run().await.map(drop)?)
        })
        .await;
        assert_eq!(
            (drain(&audit).await, world.results().await),
            (numbers(0..COUNT), sums(0..COUNT))
        );
    });
}

#[test]
fn two_sources_of_one_queue_leave_each_others_messages_alone() {
    simulate(SEEDS, async || {
        let world = World::filled().await;
        until_done(async || {
            let world = World::open().await?;
            let p = world.pipeline();
            for _ in 0..2 {
                let consumer = world.input.consumer().await?.max_unacknowledged(3);
                p.consume_until_empty(consumer).map(|n| (n, 0)).send_to(&world.output);
            }
            Ok(p.run().await.map(drop)?)
        })
        .await;
        assert_eq!(sorted(world.results().await.iter().map(|it| it.0)), numbers(0..COUNT));
    });
}

#[test]
fn a_restart_counts_nothing_twice() {
    simulate(SEEDS, async || {
        let (world, failures) = (World::filled().await, Arc::new(AtomicU64::new(2)));
        until_done(async || {
            let (world, failures) = (World::open().await?, Arc::clone(&failures));
            let flaky = move || Sums { failures: Arc::clone(&failures), ..Sums::default() };
            let p = world.pipeline();
            let results =
                world.numbers(&p).await?.through("sums", Restart::new(Retry::attempts(3), flaky));
            results.send_to(&world.output);
            Ok(p.run().await.map(drop)?)
        })
        .await;
        assert_eq!((world.results().await, failures.load(Ordering::Relaxed)), (sums(0..COUNT), 0));
    });
}

#[test]
fn a_replaced_source_or_sink_repeats_and_loses_nothing() {
    simulate(SEEDS, async || {
        let (world, edits) = (World::filled().await, Cell::new(0));
        until_done(async || {
            let world = World::open().await?;
            let p = world.pipeline();
            let slowly = |n| sleep(MILLI).map(move |()| n);
            let consumer = world.input.consumer().await?.max_unacknowledged(5);
            let numbers = p.consume(consumer).named("in").map_async(1, slowly).named("slowly");
            numbers.through("sums", Sums::default()).send_to(&world.output).named("out");
            let running = p.start().await?;
            while world.input.backlog().await? > 0 {
                sleep(MILLI * random(0..20) as u32).await;
                let edit = running.edit().await;
                if random(0..3) == 0 {
                    edit.remove("in");
                    let consumer = world.input.consumer().await?.max_unacknowledged(5);
                    edit.consume(consumer).named("in").to(edit.input("slowly"));
                } else {
                    edit.remove("out");
                    edit.output::<Sum>("sums").send_to(&world.output).named("out");
                }
                assert_eq!(edit.apply(HOUR).await?.removed()[0].dropped(), 0);
                edits.set(edits.get() + 1);
            }
            Ok(running.shutdown(HOUR).await.map(drop)?)
        })
        .await;
        assert_eq!(world.results().await, sums(0..COUNT));
        assert!(edits.get() > 0);
    });
}

#[test]
fn what_was_committed_is_not_sent_even_if_another_reader_held_it_at_the_start() {
    simulate(SEEDS, async || {
        let world = World::filled().await;
        crash_during(World::add_up()).await.transpose().unwrap();
        let other = world.input.consumer().await.unwrap();
        let held = other.try_recv().await.unwrap();
        let giving_back = sleep(MILLI * random(0..300) as u32).map(|()| drop(held));
        tokio::join!(biased; World::add_up(), giving_back).0.unwrap();
        World::add_up().await.unwrap();
        assert_eq!(sorted(world.results().await.iter().map(|it| it.0)), numbers(0..COUNT));
    });
}

/// Crashes may make dead letters of other messages too.
#[test]
fn a_message_is_either_counted_or_a_dead_letter_and_only_once() {
    simulate(SEEDS, async || {
        let (world, store) = (World::filled().await, Store::sqlite("in").await.unwrap());
        store.queue::<String>("in").await.unwrap().send(&"no number".into()).await.unwrap();
        let run = async || {
            let mut world = World::open().await?;
            world.input = Store::sqlite("in").await?.queue("in").await?;
            let (p, failures) = (world.pipeline(), Arc::new(AtomicU64::new(u64::MAX)));
            let results =
                world.numbers(&p).await?.through("sums", Sums { failures, ..Sums::default() });
            results.send_to(&world.output);
            anyhow::Ok(p.run().await.map(drop)?)
        };
        while !matches!(crash_during(run()).await, Some(Ok(()))) {}
        let dead =
            drain(&world.input.dead_letters().await.unwrap().consumer().await.unwrap()).await;
        let dead: Vec<_> =
            dead.iter().map(|it| serde_json::from_slice(it.bytes()).unwrap_or(COUNT)).collect();
        assert!(dead.contains(&POISON));
        let alive = (0..COUNT).filter(|n| !dead.contains(n));
        assert_eq!(sorted(alive.clone().chain(dead.clone())), numbers(0..COUNT + 1));
        assert_eq!(world.results().await, sums(alive));
    });
}

/// The old state lists messages that have the same bodies.
#[test]
fn new_messages_are_not_taken_for_those_that_another_consumer_has_acknowledged() {
    simulate(SEEDS, async || {
        let world = World::filled().await;
        crash_during(World::add_up()).await.transpose().unwrap();
        drain(&world.input.consumer().await.unwrap()).await;
        world.input.send_all(&numbers(0..COUNT)).await.unwrap();
        World::add_up().await.unwrap();
        let all = Vec::from_iter(world.results().await.iter().map(|it| it.0));
        assert_eq!(
            all,
            [numbers(0..(all.len() as u64).saturating_sub(COUNT)), numbers(0..COUNT)].concat()
        );
    });
}

fn saved(store: &Store) -> Pipeline {
    Pipeline::new().checkpoints(store, "relay").checkpoint_interval(HOUR)
}

on_each_store! {
    async fn a_saved_sink_asks_for_its_checkpoint_and_stores_nothing_before(store: Store) {
        let input = jobs(&store, Options::new(), 3).await;
        let output = store.queue("out").await.unwrap();
        let (p, gate) = (saved(&store), Arc::new(tokio::sync::Semaphore::new(0)));
        let [sent, held] = p.consume(input.consumer().await.unwrap()).broadcast();
        sent.send_to(&output);
        let its_gate = Arc::clone(&gate);
        held.map_async(1, move |_| Arc::clone(&its_gate).acquire_owned().map(drop)).count();
        let (running, consumer) = (p.start().await.unwrap(), output.consumer().await.unwrap());
        assert!(tokio::time::timeout(4 * MOMENT, consumer.recv()).await.is_err());
        gate.add_permits(1);
        assert_eq!(receive(&consumer, 3).await, [0, 1, 2]);
        running.shutdown(HOUR).await.unwrap();
    }

    async fn a_saved_run_leaves_what_it_has_sent_round_to_the_next(store: Store) {
        let (queue, p) = (jobs(&store, Options::new().max_messages(30), 30).await, saved(&store));
        p.consume_until_empty(queue.consumer().await.unwrap()).map(|n| n + 100).send_to(&queue);
        p.run().await.unwrap();
        assert_eq!(drain(&queue.consumer().await.unwrap()).await, numbers(100..130));
    }

    async fn a_saved_run_that_holds_the_room_it_needs_is_deadlocked_and_loses_nothing(store: Store) {
        let (queue, p) = (jobs(&store, Options::new().max_messages(3), 3).await, saved(&store));
        let numbers = p.consume(queue.consumer().await.unwrap()).named("in");
        numbers.flat_map(|n| [n + 10, n + 20]).send_to(&queue).named("back");
        let error = p.run().await.unwrap_err();
        assert_eq!((error.kind(), error.stage()), (ErrorKind::Deadlock, Some("back")));
        let queue = store.queue_with::<u64>("jobs", Options::new().max_messages(9)).await.unwrap();
        let (p, idle) = (saved(&store), store.queue::<u64>("idle").await.unwrap());
        let nothing = p.consume_until_empty(idle.consumer().await.unwrap()).named("in");
        nothing.send_to(&queue).named("back");
        p.run().await.unwrap();
        assert_eq!(drain(&queue.consumer().await.unwrap()).await, [10, 20, 11, 21, 12, 22]);
    }

    async fn a_saved_sink_counts_what_no_subscriber_wants(store: Store) {
        let (input, p) = (jobs(&store, Options::new(), 7).await, saved(&store));
        let topic = store.topic_with("numbers", by_parity()).await.unwrap();
        let _odd = topic.subscribe_with(Subscription::new().subject("*.odd")).await.unwrap();
        p.consume_until_empty(input.consumer().await.unwrap()).publish_to(&topic).named("publish");
        assert_eq!(p.run().await.unwrap().stage("publish").unwrap().dropped(), 4);
    }
}
