//! A process that reads an exact source, and writes to every exact sink, is killed at random. Each
//! sink must get what an undisturbed run gives it. `TEEJOIN_KILLS` sets how often.
//!
//! PostgreSQL and NATS are real servers, and Kafka is librdkafka's mock.

#[macro_use]
#[path = "support/mod.rs"]
mod support;
#[path = "support/nats.rs"]
mod nats;
#[allow(dead_code, reason = "it uses a part")]
#[path = "postgres/server.rs"]
mod postgres;

use std::io::Read;
use std::path::Path;

use async_nats::jetstream::stream::Config;
use rdkafka::mocking::MockCluster;
use support::*;
use teejoin::config::{PipelineFile, Registry, StoredState};
use teejoin::record::Record;
use tokio::time::{sleep, timeout};

/// Set in the process that is killed, to its file.
const WORKER: &str = "TEEJOIN_TEST_FILE";
const PATIENCE: Duration = Duration::from_secs(120);
const JOB: &str = "type: read_jsonl, path: '@/job'";
const ROWS_FOR_A_KILL: u64 = 300;

/// The sinks that a file can read back, each with its reader.
const BROKERS: [(&str, &str, &str); 5] = [
    (
        "queue",
        "type: write_queue, store: queues, queue: X",
        "type: read_queue, store: queues, queue: X",
    ),
    (
        "topic",
        "type: write_topic, store: queues, topic: X",
        "type: read_topic, store: queues, topic: X, durable: d",
    ),
    (
        "stream",
        "type: write_jetstream, url: NATS, subject: X",
        "type: read_jetstream, url: NATS, stream: X, consumer: c",
    ),
    ("pipe", "type: write_remote, url: NATS, pipe: X", "type: read_remote, url: NATS, pipe: X"),
    (
        "kafka",
        "type: write_kafka, brokers: KAFKA, topic: X",
        "type: read_kafka, brokers: KAFKA, topics: X, group: X, \
         properties: { fetch.wait.max.ms: 20, session.timeout.ms: 3000, heartbeat.interval.ms: 200 }",
    ),
];

async fn until(what: &str, mut is_reached: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !is_reached().await {
            sleep(10 * MILLI).await;
        }
    };
    timeout(PATIENCE, waiting).await.unwrap_or_else(|_| panic!("it waits in vain for {what}"));
}

fn lines_of(path: &Path) -> Vec<String> {
    let (bytes, mut text) = (std::fs::read(path).unwrap(), String::new());
    let _ = match path.extension() {
        Some(_) => flate2::read::MultiGzDecoder::new(&bytes[..]).read_to_string(&mut text),
        None => (&bytes[..]).read_to_string(&mut text),
    };
    text.lines().map(str::to_owned).collect()
}

/// `feeder` writes what `source` reads.
async fn kill_at_random(test: &str, feeder: &str, source: &str) {
    if let Ok(file) = std::env::var(WORKER) {
        let loaded = Registry::new().load(&PipelineFile::read(file).unwrap()).await;
        loaded.unwrap().start().await.unwrap().wait().await.unwrap();
        return;
    }
    let kills: u64 = std::env::var("TEEJOIN_KILLS").map_or(2, |it| it.parse().unwrap());
    let (folder, database) = (tempfile::tempdir().unwrap(), postgres::Installation::new());
    let (server, kafka) = (nats::Server::start().await, MockCluster::new(1).unwrap());
    for name in ["given", "results"] {
        kafka.create_topic(name, 1, 1).unwrap();
        let (name, subjects, duplicate_window) = (name.into(), vec![name.into()], 100 * MILLI);
        let config = Config { name, subjects, duplicate_window, ..Config::default() };
        server.connect().await.create_stream(config).await.unwrap();
    }
    let client = database.server.sql("create table results (n bigint, at bigint)").await;
    let committed = async || {
        client.query_one("select count(*) from results", &[]).await.unwrap().get::<_, i64>(0) as u64
    };
    let file = |more: &str, stages: &str| {
        let stores = "stores: { queues: { sqlite: '@/queues' }, state: { sqlite: '@/state' } }";
        let text = format!(
            "version: 1\nsettings: {{ checkpoint_interval: 20ms }}\n{stores}\n{more}\nstages:\n{stages}"
        );
        let text = text.replace('@', folder.path().to_str().unwrap());
        let text = text.replace("NATS", &format!("'{}'", server.url()));
        let text = text.replace("KAFKA", &format!("'{}'", kafka.bootstrap_servers()));
        PipelineFile::parse("p.yaml", &text.replace("POSTGRES", &database.server.url())).unwrap()
    };

    let (is_a_job, mut sent) = (source == JOB, 0);
    let (mut stages, mut readers) = (String::new(), String::new());
    for (name, writer, reader) in BROKERS {
        stages += &format!("  {name}: {{ inputs: [count], {writer} }}\n").replace('X', "results");
        readers += &format!("  {name}: {{ {reader} }}\n").replace('X', "results");
        readers += &format!("  from_{name}: {{ type: output, inputs: [{name}] }}\n");
    }
    let parse = if source.contains("follow") { "parse_json, merge: true" } else { "relay" };
    stages += &format!(
        "  source: {{ {} }}
  parse: {{ inputs: [source], type: {parse}, capacity: 8 }}
  pace: {{ inputs: [parse], type: throttle, rate: 1000 }}
  bare: {{ inputs: [pace], type: select, fields: [n] }}
  count: {{ inputs: [bare], type: enumerate, into: at }}
  plain: {{ inputs: [count], type: write_jsonl, path: '@/out', append: true }}
  packed: {{ inputs: [count], type: write_jsonl, path: '@/out.gz', append: true }}
  table: {{ inputs: [count], type: insert_postgres, url: 'POSTGRES', table: results, columns: [n, at] }}",
        source.replace('X', "given") + if is_a_job { ", capacity: 8" } else { "" }
    );
    let (killed, path) =
        (file("checkpoints: { name: p, store: state }", &stages), folder.path().join("p.yaml"));
    std::fs::write(&path, killed.to_string()).unwrap();
    std::fs::write(folder.path().join("log"), "").unwrap();
    if is_a_job {
        // Short rows would all be read at once.
        sent = ROWS_FOR_A_KILL * (kills + 1);
        let row = |n| format!("{{\"n\":{n},\"pad\":\"{}\"}}\n", "x".repeat(5000));
        std::fs::write(folder.path().join("job"), String::from_iter((0..sent).map(row))).unwrap();
    }
    // A topic keeps nothing for a subscriber that has never come.
    drop(Registry::new().load(&killed).await.unwrap());

    let feeder = feeder.replace('X', "given");
    readers += &format!("  feed: {{ type: input }}\n  feeder: {{ inputs: [feed], {feeder} }}");
    let mut loaded = Registry::new().load(&file("", &readers)).await.unwrap();
    let feed = loaded.sender("feed").unwrap();
    let logs = BROKERS.map(|(name, ..)| {
        let (log, records) = (Log::default(), loaded.receiver(&format!("from_{name}")).unwrap());
        let noted = log.clone();
        tokio::spawn(records.for_each(move |it| {
            noted.note(it).unwrap();
            std::future::ready(())
        }));
        (name, log)
    });
    let _audit = loaded.start().await.unwrap();
    let send = async |sent: &mut u64| {
        feed.send(Record::from_iter([("n", *sent)])).await.unwrap();
        *sent += 1;
    };

    let start = || nats::Process::of_test(test, WORKER, path.to_str().unwrap());
    let mut has_finished = false;
    for _ in 0..kills {
        let (before, worker) = (committed().await, start());
        until("a commit", async || {
            if !is_a_job && sent < before + 10 {
                send(&mut sent).await;
            }
            committed().await > before
        })
        .await;
        for _ in 0..fastrand::u32(..40) {
            if !is_a_job {
                send(&mut sent).await;
            }
            sleep(MILLI).await;
        }
        drop(worker);
        // A job that has finished would start afresh.
        has_finished = is_a_job && StoredState::open(&killed).await.unwrap().stages().is_empty();
        if has_finished || committed().await == sent && is_a_job {
            break;
        }
    }
    let _worker = (!has_finished).then(start);
    if !is_a_job {
        // Whatever came twice would be ahead of this one.
        send(&mut sent).await;
    }

    let expected = Vec::from_iter((0..sent).map(|n| format!(r#"{{"n":{n},"at":{n}}}"#)));
    for (name, log) in logs {
        until(name, async || log.entries().len() >= expected.len()).await;
        assert_eq!(log.entries(), expected, "{name}");
    }
    for name in ["out", "out.gz"] {
        let lines = || lines_of(&folder.path().join(name));
        until(name, async || lines().last() == expected.last()).await;
        assert_eq!(lines(), expected, "{name}");
    }
    until("the table", async || committed().await >= sent).await;
    let sound = "select count(*) || ' ' || count(distinct n) filter (where n = at) from results";
    assert_eq!(database.server.value(sound).await, format!("{sent} {sent}"));
}

macro_rules! from {
    ($($test:ident: $ends:expr;)*) => {$(
        #[tokio::test]
        async fn $test() {
            let (feeder, source) = $ends;
            kill_at_random(stringify!($test), feeder, source).await;
        }
    )*};
}

from! {
    a_job: ("type: discard", JOB);
    a_log: ("type: write_jsonl, path: '@/log', append: true", "type: read_lines, path: '@/log', follow: true");
    a_queue: (BROKERS[0].1, BROKERS[0].2);
    a_topic: (BROKERS[1].1, BROKERS[1].2);
    a_stream: (BROKERS[2].1, BROKERS[2].2);
    a_pipe: (BROKERS[3].1, BROKERS[3].2);
    kafka: (BROKERS[4].1, BROKERS[4].2);
}
