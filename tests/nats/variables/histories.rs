//! Histories of three processes, one at each server, while the leader is paused and then killed.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use porcupine_rs::CheckResult;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::checkers::{CLIENTS, Call, Event, Op, causal_order, linearizability};
use super::*;

/// Set in a client process, to its number, the servers and the folder of the histories.
const CLIENT: &str = "TEEJOIN_TEST_CLIENT";
/// Shorter than an election, so that calls time out.
const DEADLINE: Duration = Duration::from_secs(2);
/// The calls that a client must get through between two faults.
const CALLS: usize = 60;
const TIMED_OUT: &str = "timed out";

struct Client {
    number: usize,
    store: Store,
    folder: PathBuf,
    history: std::fs::File,
    dice: fastrand::Rng,
}

impl Client {
    async fn of_this_process() -> Option<Self> {
        let role = std::env::var(CLIENT).ok()?;
        let [number, urls, folder] = role.splitn(3, ' ').collect::<Vec<_>>().try_into().unwrap();
        let history = std::fs::File::create(Path::new(folder).join(number)).unwrap();
        let (number, mut urls) = (number.parse().unwrap(), urls.split(',').collect::<Vec<_>>());
        urls.rotate_left(number);
        let client = async_nats::ConnectOptions::new().retain_servers_order().connect(urls).await;
        let context = async_nats::jetstream::new(client.unwrap());
        let store = Store::jetstream(&context, "s", 3).await.unwrap();
        let dice = fastrand::Rng::with_seed(number as u64);
        Some(Self { number, store, folder: folder.into(), history, dice })
    }

    async fn open<D: Storable + Default>(&self, name: &str, protocol: Protocol) -> SharedMut<D> {
        let open = || variable(&self.store, name).protocol(protocol).timeout(DEADLINE).open();
        loop {
            if let Some(variable) = self.in_time(open().await) {
                return variable;
            }
        }
    }

    async fn goes_on(&mut self) -> bool {
        tokio::time::sleep(self.dice.u32(..8) * MILLI).await;
        !self.folder.join("stop").exists()
    }

    fn write_line(&self, line: &str) {
        (&self.history).write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    fn record(&self, event: impl Serialize) {
        self.write_line(&serde_json::to_string(&event).unwrap());
    }

    fn in_time<T>(&self, result: Result<T, Error>) -> Option<T> {
        if let Err(error) = &result {
            assert!(matches!(error.kind(), Kind::Unavailable | Kind::OutcomeUnknown), "{error}");
            self.write_line(TIMED_OUT);
        }
        result.ok()
    }

    async fn flush<D: Storable>(&self, variable: &SharedMut<D>) {
        while self.in_time(variable.flush().await).is_none() {}
    }
}

/// Runs `test` in each client process through the faults of `stream`, and gives their histories.
async fn record<T: DeserializeOwned>(
    cluster: &mut Cluster,
    test: &str,
    stream: &str,
) -> Vec<Vec<T>> {
    let folder = tempfile::tempdir().unwrap();
    let (folder, test) = (folder.path(), format!("variables::histories::{test}"));
    let role = |number| format!("{number} {} {}", cluster.url(), folder.display());
    let mut clients: Vec<_> =
        (0..CLIENTS).map(|n| Process::of_test(&test, CLIENT, &role(n))).collect();
    let lines = |client: usize, timed_out: bool| {
        let text = std::fs::read_to_string(folder.join(client.to_string())).unwrap_or_default();
        let lines = text.lines().filter(|line| (*line == TIMED_OUT) == timed_out);
        lines.map(String::from).collect::<Vec<_>>()
    };
    let mut until_more = async |of: Vec<usize>, timed_out: bool, more: usize| {
        let before: Vec<_> = of.iter().map(|&client| lines(client, timed_out).len()).collect();
        for (client, before) in of.into_iter().zip(before) {
            while lines(client, timed_out).len() < before + more {
                assert_eq!(clients[client].0.try_wait().unwrap(), None, "a client has ended");
                tokio::time::sleep(20 * MILLI).await;
            }
        }
    };
    let all = || (0..CLIENTS).collect();

    until_more(all(), false, CALLS).await;
    let paused = cluster.leader_of(stream).await;
    cluster.servers[paused].pause();
    until_more((0..CLIENTS).filter(|&client| client != paused).collect(), false, CALLS).await;
    // So that the old leader wakes to a call that began after its successor had taken writes.
    until_more(vec![paused], true, 1).await;
    cluster.servers[paused].resume();
    until_more(all(), false, CALLS).await;
    cluster.kill_leader_of(stream).await;
    until_more(all(), false, CALLS).await;

    std::fs::write(folder.join("stop"), "").unwrap();
    for client in &mut clients {
        assert!(client.succeeds().await);
    }
    let parse = |line: &String| serde_json::from_str(line).unwrap();
    (0..CLIENTS).map(|client| lines(client, false).iter().map(parse).collect()).collect()
}

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as i64
}

/// Adds one to a counter for each call that it records.
async fn use_atomic_variables(mut client: Client) {
    let register = client.open::<Value<u64>>("x", Protocol::Atomic).await;
    let calls = client.open::<Counter>("calls", Protocol::Atomic).await;
    let (mut to, mut from, mut has_failed) = (client.number as u64, 0, false);
    while client.goes_on().await {
        to += CLIENTS as u64;
        let began = now();
        // Each write with no end doubles the checker's work, so an outage is sat out with reads.
        let (op, is_known) = match if has_failed { 0 } else { client.dice.u8(..4) } {
            0 | 1 => {
                let Some(value) = client.in_time(register.get().await) else {
                    has_failed = true;
                    continue;
                };
                from = value.0;
                (Op::Get(from), true)
            }
            2 => (Op::Set(to), client.in_time(register.set(to).await).is_some()),
            _ => {
                let swapped = client.in_time(register.compare_and_set(&from, to).await);
                (Op::Swap { from, to, swapped }, swapped.is_some())
            }
        };
        client.record(Call { op, began, ended: is_known.then(now) });
        calls.post(CounterOp::Add(1)).unwrap();
        has_failed = !is_known;
    }
    client.flush(&calls).await;
}

#[tokio::test]
async fn atomic_histories_are_linearizable_and_no_write_is_applied_twice() {
    if let Some(client) = Client::of_this_process().await {
        return watched(use_atomic_variables(client)).await;
    }
    watched(async {
        let mut cluster = Cluster::start().await;
        let store = Store::jetstream(&cluster.connect().await, "s", 3).await.unwrap();
        let test = "atomic_histories_are_linearizable_and_no_write_is_applied_twice";
        let history = record::<Call>(&mut cluster, test, "teejoin_log_s_vx_p0").await.concat();
        assert_eq!(linearizability(&history), CheckResult::Ok);

        let calls = variable::<Counter>(&store, "calls").open().await.unwrap();
        assert_eq!(calls.get().await.unwrap().0, history.len() as i64);
    })
    .await;
}

async fn use_causal_variables(mut client: Client) {
    let open = |name| client.open::<Map<usize, u64>>(name, Protocol::Causal);
    let (variables, mut writes) = ([open("x").await, open("y").await], 0);
    while client.goes_on().await {
        let which = client.dice.usize(..2);
        let variable = &variables[which];
        if client.dice.u8(..3) == 0 {
            writes += 1;
            if client.in_time(variable.insert(client.number, writes).await).is_none() {
                client.flush(variable).await;
            }
            client.record(Event::Wrote(which, writes));
            continue;
        }
        // Back to back, which leaves the second copy no time to catch up by chance.
        for which in [which, 1 - which] {
            if let Some(map) = client.in_time(variables[which].get().await) {
                let view = std::array::from_fn(|by| map.get(&by).copied().unwrap_or(0));
                client.record(Event::Saw(which, view));
            }
        }
    }
}

#[tokio::test]
async fn causal_histories_show_no_effect_before_its_cause() {
    if let Some(client) = Client::of_this_process().await {
        return watched(use_causal_variables(client)).await;
    }
    watched(async {
        let mut cluster = Cluster::start().await;
        let test = "causal_histories_show_no_effect_before_its_cause";
        let histories = record::<Event>(&mut cluster, test, "teejoin_log_s_vx_p0").await;
        assert_eq!(causal_order(&histories), Ok(()));
        let shows_all = |event: &Event| matches!(event, Event::Saw(_, view) if !view.contains(&0));
        assert!(histories.iter().all(|history| history.iter().any(shows_all)));
    })
    .await;
}
