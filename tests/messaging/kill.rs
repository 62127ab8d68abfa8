//! `kill -9` of a process that works on a SQLite store.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use teejoin::messaging::{Consumer, Queue};

use crate::exact::{Sum, Sums, sums};
use crate::suite::*;

const STORE: &str = "TEEJOIN_TEST_STORE";
const FIRST: &str = "TEEJOIN_TEST_FIRST";
const PER_SEND: u64 = 5;

async fn queues(path: &Path) -> [Queue<u64>; 2] {
    let store = Store::sqlite(path).await.unwrap();
    let input = store.queue_with("in", Options::new().max_messages(60)).await.unwrap();
    [input, store.queue("out").await.unwrap()]
}

fn relay(messages: Flow<u64>, output: &Queue<u64>) {
    messages.batch(7, MILLI).flat_map(|batch| batch).send_to(output);
}

async fn drain(consumer: Consumer<u64>) -> BTreeSet<u64> {
    let p = Pipeline::new();
    let all = p.consume_until_empty(consumer).collect();
    p.run().await.unwrap();
    all.get().unwrap()
}

/// Sends numbers to one queue, prints each confirmation, and relays them to another.
#[test]
#[ignore = "the process that the other tests kill"]
fn victim() {
    run_on(Runtime::TwoWorkers, async || {
        let [input, output] = queues(Path::new(&std::env::var_os(STORE).unwrap())).await;
        let p = Pipeline::new();
        relay(p.consume(input.consumer().await.unwrap().max_unacknowledged(20)), &output);
        let _running = p.start().await.unwrap();
        let first: u64 = std::env::var(FIRST).unwrap().parse().unwrap();
        for first in (first..).step_by(PER_SEND as usize) {
            input.send_all(&numbers(first..first + PER_SEND)).await.unwrap();
            println!("\nconfirmed {first}");
        }
    });
}

/// Relays numbers under a checkpoint name, and dies at 7.
#[test]
#[ignore = "a process that another test starts"]
fn crasher() {
    run_on(Runtime::TwoWorkers, async || {
        let store = Store::sqlite(std::env::var_os(STORE).unwrap()).await.unwrap();
        let [input, output] = ["in", "out"].map(|name| store.queue::<u64>(name));
        let (input, output) = (input.await.unwrap(), output.await.unwrap());
        let p = Pipeline::new().checkpoints(&store, "one");
        let numbers = p.consume_until_empty(input.consumer().await.unwrap());
        numbers.map(|n| if n == 7 { std::process::exit(7) } else { n }).send_to(&output);
        p.run().await.unwrap();
    });
}

/// Relays numbers with no checkpoint name, so that it holds them until they are stored.
#[test]
#[ignore = "a process that another test kills"]
fn holder() {
    run_on(Runtime::TwoWorkers, async || {
        let [input, output] = queues(Path::new(&std::env::var_os(STORE).unwrap())).await;
        let p = Pipeline::new();
        p.consume_until_empty(input.consumer().await.unwrap()).send_to(&output);
        p.run().await.unwrap();
    });
}

/// Sends on the running sums of all the numbers that wait.
async fn add_up(path: &Path) {
    let store = Store::sqlite(path).await.unwrap();
    let input = store.queue_with("in", Options::<u64>::new().max_attempts(u32::MAX)).await.unwrap();
    let p = Pipeline::new().checkpoints(&store, "sums").checkpoint_interval(MILLI);
    let numbers = p.consume_until_empty(input.consumer().await.unwrap().max_unacknowledged(6));
    numbers.through("sums", Sums::default()).send_to(&store.queue("out").await.unwrap());
    p.run().await.unwrap();
}

#[test]
#[ignore = "a process that another test kills"]
fn adder() {
    run_on(Runtime::TwoWorkers, async || {
        add_up(Path::new(&std::env::var_os(STORE).unwrap())).await
    });
}

fn start(test: &str, path: &Path) -> Child {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", test, "--ignored"]).env(STORE, path);
    command.stdout(Stdio::null()).spawn().unwrap()
}

struct Victim {
    child: Child,
    /// The first number of each confirmed send.
    confirmations: Box<dyn Iterator<Item = u64>>,
}

impl Victim {
    fn start(path: &Path, first: u64) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "kill::victim", "--ignored", "--nocapture"]);
        command.env(STORE, path).env(FIRST, first.to_string()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let confirmations = lines.filter_map(|line| line.strip_prefix("confirmed ")?.parse().ok());
        Self { child, confirmations: Box::new(confirmations) }
    }

    /// Returns every number that it had confirmed.
    fn kill_after(mut self, sends: usize, delay: Duration) -> Vec<u64> {
        let mut firsts: Vec<_> = self.confirmations.by_ref().take(sends).collect();
        std::thread::sleep(delay);
        assert_eq!((firsts.len(), self.child.try_wait().unwrap()), (sends, None), "it has failed");
        self.child.kill().unwrap();
        firsts.extend(&mut self.confirmations);
        firsts.into_iter().flat_map(|first| first..first + PER_SEND).collect()
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

async fn assert_all_arrive([input, output]: &[Queue<u64>; 2], confirmed: &[u64]) {
    let p = Pipeline::new();
    relay(p.consume(input.consumer().await.unwrap().max_unacknowledged(1)), output);
    let running = p.start().await.unwrap();
    input.send(&u64::MAX).await.unwrap();
    while input.backlog().await.unwrap() > 0 {
        tokio::time::sleep(MILLI).await;
    }
    running.shutdown(HOUR).await.unwrap();
    let arrived = drain(output.consumer().await.unwrap()).await;
    let missing = confirmed.iter().chain(&[u64::MAX]).filter(|n| !arrived.contains(n));
    assert_eq!(missing.collect::<Vec<_>>(), [&0; 0]);
}

on_two_workers! {
    async fn no_confirmed_message_is_missing_after_fifty_kills() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store");
        let (mut random, mut confirmed) = (fastrand::Rng::with_seed(9), Vec::new());
        for round in 0..50 {
            // Every fifth falls while the store is created, or recovers from the last.
            let (sends, micros) =
                if round % 5 == 0 { (0, 15_000) } else { (random.usize(1..30), 3000) };
            let delay = Duration::from_micros(random.u64(..micros));
            confirmed.extend(Victim::start(&path, round << 32).kill_after(sends, delay));
        }
        assert_all_arrive(&queues(&path).await, &confirmed).await;
    }

    async fn fifty_kills_change_no_result_and_leave_no_marker() {
        let folder = tempfile::tempdir().unwrap();
        let (path, mut random) = (folder.path().join("store"), fastrand::Rng::with_seed(9));
        let store = Store::sqlite(&path).await.unwrap();
        let input = store.queue::<u64>("in").await.unwrap();
        let output = store.queue::<Sum>("out").await.unwrap();
        for round in 0..50 {
            input.send_all(&numbers(round * 30..(round + 1) * 30)).await.unwrap();
            let before = output.backlog().await.unwrap();
            let mut adder = start("kill::adder", &path);
            while output.backlog().await.unwrap() == before {
                tokio::time::sleep(MILLI).await;
            }
            std::thread::sleep(Duration::from_micros(random.u64(..10_000)));
            adder.kill().unwrap();
            adder.wait().unwrap();
        }
        add_up(&path).await;
        let p = Pipeline::new();
        let all = p.consume_until_empty(output.consumer().await.unwrap()).collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(all.get().unwrap(), sums(0..1500));
        let sql = "SELECT count(*) FROM states WHERE key NOT LIKE 'sums%'";
        let file = rusqlite::Connection::open(&path).unwrap();
        assert_eq!(file.query_row(sql, [], |row| row.get(0)), Ok(0));
    }

    async fn a_live_process_takes_over_what_a_killed_one_held() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store");
        let [input, output] = queues(&path).await;
        // With no room for its output, the victim dies holding all that it has taken.
        let store = Store::sqlite(&path).await.unwrap();
        let limit =
            async |most| store.queue_with("out", Options::<u64>::new().max_messages(most)).await;
        limit(1).await.unwrap();
        let victim = Victim::start(&path, 0);
        while output.backlog().await.unwrap() == 0 {
            tokio::time::sleep(MILLI).await;
        }
        let confirmed = victim.kill_after(5, MILLI);
        limit(1000).await.unwrap();
        assert_all_arrive(&[input, output], &confirmed).await;
    }

    async fn a_message_that_kills_its_process_is_a_dead_letter_after_five_runs() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store");
        let [input, output] = queues(&path).await;
        input.send_all(&numbers(0..20)).await.unwrap();
        let codes = [(); 6].map(|()| start("kill::crasher", &path).wait().unwrap().code().unwrap());
        assert_eq!(codes, [7, 7, 7, 7, 7, 0]);
        let arrived = drain(output.consumer().await.unwrap()).await;
        assert_eq!(arrived, (0..20).filter(|&n| n != 7).collect());
        assert_eq!(only(input.dead_letters().await).await.bytes(), b"7");
    }

    async fn a_kill_while_the_destination_keeps_a_lone_message_waiting_is_not_its_fault() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store");
        let ([input, _], store) = (queues(&path).await, Store::sqlite(&path).await.unwrap());
        let output = store.queue_with("out", Options::new().max_messages(1)).await.unwrap();
        output.send(&0).await.unwrap();
        input.send(&1).await.unwrap();
        let consumer = input.consumer().await.unwrap();
        for _ in 0..2 {
            drop(consumer.recv().await.unwrap());
        }
        assert_eq!(input.backlog().await.unwrap(), 1);
        let mut waiting = start("kill::holder", &path);
        let file = rusqlite::Connection::open(&path).unwrap();
        let excused = "SELECT count(*) FROM deliveries WHERE count = 2 AND reader IS NOT NULL";
        until(|| file.query_row(excused, [], |row| row.get(0)) == Ok(1)).await;
        waiting.kill().unwrap();
        waiting.wait().unwrap();
        assert_eq!(consumer.recv().await.unwrap().attempt(), 3);
    }
}
