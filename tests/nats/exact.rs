//! With a store, a run that dies at a chosen point of a commit changes no result.

use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::stream::RetentionPolicy;
use teejoin::Restart;
use teejoin::config::Guarantee;
use teejoin::messaging::Store;
use tempfile::TempDir;

use crate::kit::{PipelineFile, Registry};
use crate::source::{consumer, filled, make_consumer, source};
use crate::*;

/// The shortest `duplicate_window` that a server allows.
pub const WINDOW: Duration = Duration::from_millis(100);

/// A server whose user `held` cannot publish to `subject`, so that its runs get no further.
async fn server_that_holds_up(subject: &str) -> (Server, Context, Context) {
    let server = Server::with_settings(&format!(
        r#"authorization {{ users: [{{ user: me, password: x }},
            {{ user: held, password: x, permissions: {{ publish: {{ deny: "{subject}" }} }} }}] }}
        no_auth_user: me"#
    ))
    .await;
    let options = async_nats::ConnectOptions::with_user_and_password("held".into(), "x".into());
    let mut held = async_nats::jetstream::new(options.connect(server.url()).await.unwrap());
    held.set_timeout(SECOND);
    let free = server.connect().await;
    (server, free, held)
}

pub fn saved(store: &Store) -> Pipeline {
    Pipeline::new().checkpoints(store, "one").checkpoint_interval(10 * MILLI)
}

/// Makes the stream `T`, for the subjects below `t`, which hardly remembers ids.
pub async fn make_target(context: &Context, config: Config) {
    let (name, subjects) = ("T".into(), vec!["t.>".into()]);
    let config = Config { name, subjects, duplicate_window: WINDOW, ..config };
    context.create_stream(config).await.unwrap();
}

/// Has the stream of a pipe hardly remember ids.
pub async fn shorten_memory(context: &Context, pipe: &str) {
    let name = format!("teejoin_pipe_{pipe}");
    eventually(async || context.get_stream(&name).await.is_ok()).await;
    let config = context.get_stream(&name).await.unwrap().cached_info().config.clone();
    context.update_stream(Config { duplicate_window: WINDOW, ..config }).await.unwrap();
}

pub async fn bodies(context: &Context, stream: &str) -> Vec<String> {
    let (stream, mut bodies) = (context.get_stream(stream).await.unwrap(), Vec::new());
    for place in 1..=stream.cached_info().state.last_sequence {
        let message = stream.get_raw_message(place).await.unwrap();
        bodies.push(String::from_utf8_lossy(&message.payload).into_owned());
    }
    bodies
}

/// Fetches messages as a process does that then dies.
async fn abandon(context: &Context, count: usize) {
    let consumer = context.get_consumer_from_stream::<pull::Config, _, _>("c", "S").await.unwrap();
    assert_eq!(consumer.fetch().max_messages(count).messages().await.unwrap().count().await, count);
}

async fn reading(store: &Store, source: Source<u64>) -> (Running, Receiver<u64>) {
    let p = saved(store);
    let items = p.read_jetstream(source).receiver();
    (p.start().await.unwrap(), items)
}

#[tokio::test]
async fn what_a_dead_process_had_fetched_comes_first_and_in_order() {
    watched(async {
        for retention in [RetentionPolicy::Limits, RetentionPolicy::WorkQueue] {
            let server = Server::start().await;
            let context = server.connect().await;
            make_stream(&context, Config { retention, ..Config::default() }).await;
            for n in 0..1200 {
                publish(&context, ["s.even", "s.odd"][n % 2], n).await;
            }
            let filter_subject = "s.even".into();
            make_consumer(
                &context,
                pull::Config { ack_wait: HOUR, filter_subject, ..Default::default() },
            )
            .await;
            abandon(&context, 400).await;
            let (_running, mut items) = reading(&Store::memory(), source(&context)).await;
            assert_eq!(next(&mut items, 600).await, Vec::from_iter((0..1200).step_by(2)));
        }
    })
    .await;
}

#[tokio::test]
async fn a_shared_source_leaves_the_messages_of_others_alone() {
    watched(async {
        let (_server, context) = filled(0..10).await;
        make_consumer(&context, pull::Config { ack_wait: HOUR, ..Default::default() }).await;
        abandon(&context, 4).await;
        let (_running, mut items) = reading(&Store::memory(), source(&context).shared()).await;
        assert_eq!(next(&mut items, 6).await, Vec::from_iter(4..10));
    })
    .await;
}

#[tokio::test]
async fn sources_that_share_a_consumer_unawares_warn_and_lose_nothing() {
    watched(async {
        let ((_server, context), (log, _guard)) = (filled([0; 0]).await, warnings());
        let (_first, first) = reading(&Store::memory(), source(&context)).await;
        let (_second, second) = reading(&Store::memory(), source(&context)).await;
        let (mut items, mut seen) = (stream::select(first, second), BTreeSet::new());
        for n in 0..200 {
            publish(&context, "s", n).await;
            while !seen.contains(&n) {
                seen.insert(items.next().await.unwrap());
            }
        }
        until_warned(&log, "other sources seem to read the consumer `c`").await;
    })
    .await;
}

/// Commits the stream's messages, and dies before it has acknowledged them.
async fn commit_without_acknowledging(store: &Store, held: &Context, count: usize) {
    let (log, _guard) = warnings();
    let p = saved(store).checkpoint_interval(HOUR);
    let items = p.read_jetstream(source(held).max_unacknowledged(count)).receiver();
    let running = p.start().await.unwrap();
    let stop = async {
        until_warned(&log, "cannot acknowledge").await;
        drop(running);
    };
    assert_eq!(tokio::join!(items.count(), stop).0, count);
}

#[tokio::test]
async fn what_was_committed_is_not_sent_again_unless_the_stream_is_a_new_one() {
    watched(async {
        for is_made_again in [false, true] {
            let ((_server, context, held), store) =
                (server_that_holds_up("$JS.ACK.>").await, Store::memory());
            make_stream(&context, Config::default()).await;
            for n in 0..5 {
                publish(&context, "s", n).await;
            }
            commit_without_acknowledging(&store, &held, 5).await;
            assert_eq!(consumer(&context).await.num_ack_pending, 5);
            if is_made_again {
                context.delete_stream("S").await.unwrap();
                make_stream(&context, Config::default()).await;
            }
            publish(&context, "s", 100).await;
            let (running, mut items) = reading(&store, source(&context)).await;
            assert_eq!(items.recv().await, Some(100));
            let (stopped, rest) = tokio::join!(running.shutdown(MINUTE), items.count());
            assert_eq!((stopped.is_ok(), rest), (true, 0));
            assert_eq!(consumer(&context).await.num_ack_pending, 0);
        }
    })
    .await;
}

pub fn with_checkpoints(folder: &std::path::Path, url: &str, stages: &str) -> PipelineFile {
    let disk = folder.join("state.sqlite");
    let text = format!(
        "version: 1\nstores: {{ disk: {{ sqlite: {disk:?} }} }}\nsettings: {{ checkpoint_interval: 20ms }}\n\
         checkpoints: {{ name: one, store: disk }}\nstages:{stages}"
    );
    PipelineFile::parse("test.yaml", &text).unwrap().with_var("URL", url)
}

#[tokio::test]
async fn a_dead_letter_that_was_committed_is_kept_by_the_next_run() {
    watched(async {
        let (server, context, _) = server_that_holds_up("teejoin.dead.>").await;
        make_stream(&context, Config::default()).await;
        make_target(&context, Config::default()).await;
        for body in [r#"{"n":1}"#, "{}", r#"{"n":2}"#] {
            publish(&context, "s", body).await;
        }
        let folder = TempDir::new().unwrap();
        let start = async |user: &str| {
            let stages = "
              read: { type: read_jetstream, url: '${URL}', stream: S, consumer: c }
              add: { type: map, inputs: [read], script: 'r.n += 1;' }
              write: { type: write_jetstream, inputs: [add], url: '${URL}', subject: t.a }";
            let file = with_checkpoints(
                folder.path(),
                &format!("nats://{user}:x@{}", server.url()),
                stages,
            );
            Registry::new().load(&file).await.unwrap().start().await.unwrap()
        };
        let live = start("held").await;
        eventually(async || context.get_stream("teejoin_dead_S").await.is_ok()).await;
        live.shutdown(Duration::ZERO).await.unwrap_err();
        let live = start("me").await;
        eventually(async || consumer(&context).await.ack_floor.stream_sequence == 3).await;
        live.shutdown(MINUTE).await.unwrap();
        assert_eq!(bodies(&context, "teejoin_dead_S").await, ["{}"]);
        assert_eq!(bodies(&context, "T").await, [r#"{"n":2}"#, r#"{"n":3}"#]);
    })
    .await;
}

#[tokio::test]
async fn a_commit_that_was_cut_short_is_finished_after_the_stream_has_forgotten_its_ids() {
    watched(async {
        let ((_server, context, held), store) =
            (server_that_holds_up("t.7").await, Store::memory());
        make_stream(&context, Config::default()).await;
        make_target(
            &context,
            Config { retention: RetentionPolicy::WorkQueue, ..Config::default() },
        )
        .await;
        for n in 0..50 {
            publish(&context, "s", n).await;
        }
        let start = async |context: &Context| {
            let p = saved(&store).checkpoint_interval(HOUR);
            let items = p.read_jetstream(source(context).max_unacknowledged(50));
            items.write_jetstream(Sink::new(context, "t").subject_by(u64::to_string));
            p.start().await.unwrap()
        };
        let running = start(&held).await;
        eventually(async || stored(&context, "T").await == 49).await;
        drop(running);
        tokio::time::sleep(5 * WINDOW).await;
        let running = start(&context).await;
        eventually(async || stored(&context, "T").await >= 50).await;
        running.shutdown(MINUTE).await.unwrap();
        let expected = (0..7).chain(8..50).chain([7]).map(|n| n.to_string());
        assert_eq!(bodies(&context, "T").await, Vec::from_iter(expected));
    })
    .await;
}

#[tokio::test]
async fn a_restart_below_the_source_publishes_nothing_twice() {
    watched(async {
        let (_server, context) = filled(0..300).await;
        make_target(&context, Config::default()).await;
        let (pipe, failures) = (RemotePipe::<u64>::new(&context, "p").pack(7), Log::default());
        let flaky = |items: Flow<u64>, name: &'static str| {
            let failures = failures.clone();
            let stage = move || {
                let failures = failures.clone();
                Then::new(move |n| {
                    let place = format!("{name} {n}");
                    let fails = n % 150 == 100 && !failures.entries().contains(&place);
                    let result =
                        if fails { failures.note(place).and(Err("no".into())) } else { Ok(n) };
                    std::future::ready(result)
                })
            };
            items.through(name, Restart::new(Retry::attempts(10).backoff(MILLI, MILLI), stage))
        };
        let p = saved(&Store::memory());
        flaky(p.read_jetstream(source(&context).max_unacknowledged(64)), "first")
            .write_remote(pipe.writer(0));
        flaky(p.read_remote(pipe.reader(0)), "second").write_jetstream(Sink::new(&context, "t.a"));
        let running = p.start().await.unwrap();
        eventually(async || stored(&context, "T").await >= 300 || running.has_ended()).await;
        running.shutdown(MINUTE).await.unwrap();
        assert_eq!(bodies(&context, "T").await, Vec::from_iter((0..300).map(|n| n.to_string())));
        assert_eq!(failures.entries().len(), 4);
    })
    .await;
}

#[tokio::test]
async fn a_record_that_would_be_refused_goes_to_errors_before_the_commit() {
    watched(async {
        let server = Server::with_settings("max_payload: 8192").await;
        let context = server.connect().await;
        let stream = |name: &str| Config {
            name: name.into(),
            subjects: vec![format!("t.{name}.*")],
            ..Config::default()
        };
        let discard = async_nats::jetstream::stream::DiscardPolicy::New;
        context.create_stream(Config { max_message_size: 1000, ..stream("a") }).await.unwrap();
        context.create_stream(Config { max_bytes: 1000, discard, ..stream("b") }).await.unwrap();
        make_stream(&context, Config::default()).await;
        let send = async |to: &str, size: usize| {
            publish(&context, "s", format!(r#"{{"to":"{to}","x":"{}"}}"#, "x".repeat(size))).await;
        };
        // Around each limit, the sink must judge as the server does.
        for size in (880..960).chain([8150]) {
            send("a.x", size).await;
        }
        for (to, size) in [("b.x", 2000), ("c.x", 0), ("a.x.y", 0), ("b.x", 0)] {
            send(to, size).await;
        }
        let stages = "
          read: { type: read_jetstream, url: '${URL}', stream: S, consumer: c }
          it: { type: write_jetstream, inputs: [read], url: '${URL}', subject: t, subject_from: to }
          bad: { type: output, inputs: [it.errors] }";
        let folder = TempDir::new().unwrap();
        let file = with_checkpoints(folder.path(), &server.url(), stages);
        let mut loaded = Registry::new().load(&file).await.unwrap();
        let bad = loaded.receiver("bad").unwrap().map(|it| it.to_string());
        let live = loaded.start().await.unwrap();
        let (bad, ()) = tokio::join!(bad.collect::<Vec<_>>(), async {
            eventually(async || stored(&context, "b").await == 1).await;
            live.shutdown(MINUTE).await.unwrap();
        });
        let count = |cause| bad.iter().filter(|it| it.contains(cause)).count() as u64;
        assert_eq!(["server's size", "whole stream", "no stream"].map(count), [1, 1, 2]);
        assert_eq!(count("stream's size") + stored(&context, "a").await, 80);
        assert!((1..80).contains(&count("stream's size")));
    })
    .await;
}

#[tokio::test]
async fn a_writer_goes_on_behind_what_its_readers_have_taken_and_purged() {
    watched(async {
        for keyed in [false, true] {
            let ((_server, context), store) = (filled(0..40).await, Store::memory());
            let pipe = RemotePipe::<u64>::new(&context, "p").readers(2).capacity(3).pack(2);
            let pipe = if keyed { pipe.by_key(|n| n % 7) } else { pipe };
            let start = async || {
                let p = saved(&store);
                p.read_jetstream(source(&context)).write_remote(pipe.writer(0));
                p.start().await.unwrap()
            };
            let writing = start().await;
            shorten_memory(&context, "p").await;
            eventually(async || stored(&context, "teejoin_pipe_p").await >= 3).await;
            writing.shutdown(Duration::ZERO).await.unwrap_err();

            let (p, log) = (Pipeline::new().checkpoint_interval(10 * MILLI), Log::default());
            for place in 0..2 {
                let log = log.clone();
                p.read_remote(pipe.reader(place)).for_each(move |n| drop(log.note(n.to_string())));
            }
            let reading = p.start().await.unwrap();
            eventually(async || stored(&context, "teejoin_pipe_p").await == 0).await;
            tokio::time::sleep(5 * WINDOW).await;
            let writing = start().await;
            eventually(async || log.entries().len() >= 40).await;
            writing.shutdown(MINUTE).await.unwrap();
            eventually(async || stored(&context, "teejoin_pipe_p").await == 0).await;
            reading.shutdown(MINUTE).await.unwrap();
            let mut items: Vec<u64> = log.entries().iter().map(|it| it.parse().unwrap()).collect();
            items.sort();
            assert_eq!(items, Vec::from_iter(0..40));
        }
    })
    .await;
}

#[tokio::test]
async fn a_reader_that_died_before_it_purged_goes_on_from_its_commit() {
    watched(async {
        let ((_server, context, held), store) =
            (server_that_holds_up("$JS.API.STREAM.PURGE.>").await, Store::memory());
        let pipe = |context| RemotePipe::<u64>::new(context, "p");
        let (p, (log, _guard)) = (Pipeline::new(), warnings());
        let (sender, items) = p.sender();
        items.write_remote(pipe(&context).writer(0));
        let writing = p.start().await.unwrap();
        let start = async |context| {
            let p = saved(&store);
            let items = p.read_remote(pipe(context).reader(0)).receiver();
            (p.start().await.unwrap(), items)
        };
        sender.send(1).await.unwrap();
        let (running, items) = start(&held).await;
        let stop = async {
            until_warned(&log, "cannot commit").await;
            drop(running);
        };
        assert_eq!(tokio::join!(items.collect::<Vec<_>>(), stop).0, [1]);
        sender.send(2).await.unwrap();
        drop(sender);
        writing.wait().await.unwrap();
        let (running, items) = start(&context).await;
        assert_eq!(items.collect::<Vec<_>>().await, [2]);
        running.wait().await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_message_that_keeps_failing_is_a_dead_letter_and_the_others_stay_in_order() {
    watched(async {
        let (_server, context) = filled(0..300).await;
        make_target(&context, Config::default()).await;
        let stage =
            || Then::new(|n| std::future::ready(if n == 280 { Err("no".into()) } else { Ok(n) }));
        let p = saved(&Store::memory()).checkpoint_interval(100 * MILLI);
        p.read_jetstream(source(&context))
            .through("picky", Restart::new(Retry::attempts(10).backoff(MILLI, MILLI), stage))
            .write_jetstream(Sink::new(&context, "t.a"));
        let running = p.start().await.unwrap();
        eventually(async || stored(&context, "T").await >= 299 || running.has_ended()).await;
        running.shutdown(MINUTE).await.unwrap();
        let others = (0..300).filter(|&n| n != 280).map(|n| n.to_string());
        assert_eq!(bodies(&context, "T").await, Vec::from_iter(others));
        assert_eq!(bodies(&context, "teejoin_dead_S").await, ["280"]);
    })
    .await;
}

/// From a stream, through a remote pipe, to a stream. Each `version` replaces all four stages.
fn chain(folder: &TempDir, server: &Server, version: usize) -> PipelineFile {
    let all = format!("url: '${{URL}}', on_error: {}", ["fail", "skip"][version % 2]);
    let stages = format!(
        "
      read: {{ type: read_jetstream, {all}, stream: S, consumer: c }}
      send: {{ type: write_remote, inputs: [read], {all}, pipe: p }}
      receive: {{ type: read_remote, {all}, pipe: p }}
      write: {{ type: write_jetstream, inputs: [receive], {all}, subject: t.a }}"
    );
    with_checkpoints(folder.path(), &server.url(), &stages)
}

#[tokio::test]
async fn edits_and_a_server_that_is_killed_change_nothing() {
    watched(async {
        let ((mut server, context), folder) = (filled([0; 0]).await, TempDir::new().unwrap());
        make_target(&context, Config::default()).await;
        let live = Registry::new().load(&chain(&folder, &server, 0)).await.unwrap();
        let live = live.start().await.unwrap();
        shorten_memory(&context, "p").await;
        let records = Vec::from_iter((0..1000).map(|n| format!(r#"{{"n":{n}}}"#)));
        for (round, records) in (1..).zip(records.chunks(200)) {
            for record in records {
                publish(&context, "s", record).await;
            }
            if round == 4 {
                server.restart().await;
                eventually(async || stored(&context, "S").await > 0).await;
            } else {
                // With no deadline to abort it, a stage that hangs fails the test.
                live.apply(&chain(&folder, &server, round.min(4)), HOUR).await.unwrap();
            }
        }
        eventually(async || stored(&context, "T").await >= 1000).await;
        live.shutdown(MINUTE).await.unwrap();
        assert_eq!(bodies(&context, "T").await, records);
    })
    .await;
}

#[tokio::test]
async fn a_job_that_is_stopped_at_any_moment_sends_each_record_once_and_then_the_end() {
    let (server, context) = filled([0; 0]).await;
    let rounds = std::env::var("TEEJOIN_CASES").map_or(12, |it| it.parse().unwrap());
    for round in 0..rounds {
        let (folder, lines) = (TempDir::new().unwrap(), 30);
        let input = folder.path().join("in.jsonl");
        // Short rows would all be read at once.
        let pad = "x".repeat(if round % 2 == 0 { 0 } else { 30_000 });
        let row = |n| format!("{{\"n\":{n},\"pad\":\"{pad}\"}}\n");
        std::fs::write(&input, String::from_iter((0..lines).map(row))).unwrap();
        let stages = format!(
            "
          read: {{ type: read_jsonl, path: {input:?}, keep: [n], capacity: 2 }}
          slow: {{ type: throttle, inputs: [read], rate: 1000, capacity: 2 }}
          send: {{ type: write_remote, inputs: [slow], url: '${{URL}}', pipe: p{round} }}"
        );
        let file = with_checkpoints(folder.path(), &server.url(), &stages);
        let start = async || Registry::new().load(&file).await.unwrap().start().await.unwrap();
        let (pause, grace) = (fastrand::u32(..100) * MILLI, [Duration::ZERO, HOUR][round / 2 % 2]);
        println!("round {round}: stopped after {pause:?}, with {grace:?} to drain");
        watched(async {
            let live = start().await;
            tokio::time::sleep(pause).await;
            if !live.shutdown(grace).await.is_ok_and(|summary| summary.cut_short().is_empty()) {
                start().await.wait().await.unwrap();
            }
            let pipe = RemotePipe::<serde_json::Value>::new(&context, format!("p{round}"));
            let records = crate::pipe::read(&pipe, 0).await.unwrap();
            let numbers = Vec::from_iter(records.iter().map(|it| it["n"].as_u64().unwrap()));
            assert_eq!(numbers, Vec::from_iter(0..lines));
        })
        .await;
    }
}

#[tokio::test]
async fn check_promises_exactly_once_unless_the_consumer_is_shared() {
    let (server, _context) = filled([0; 0]).await;
    for (settings, is_exact) in [("", true), ("shared: true", false), ("saved: false", false)] {
        let stages = format!(
            "
          read: {{ type: read_jetstream, url: '${{URL}}', stream: S, consumer: c, {settings} }}
          send: {{ type: write_remote, inputs: [read], url: '${{URL}}', pipe: p }}
          receive: {{ type: read_remote, url: '${{URL}}', pipe: p, {} }}
          write: {{ type: write_jetstream, inputs: [receive], url: '${{URL}}', subject: s }}",
            if is_exact { "" } else { "saved: false" }
        );
        let folder = TempDir::new().unwrap();
        let file = with_checkpoints(folder.path(), &server.url(), &stages);
        let outline = Registry::new().check(&file).await.unwrap();
        let guarantees = outline.stages().iter().filter_map(|it| it.guarantee());
        let exact: Vec<_> = guarantees.map(|it| matches!(it, Guarantee::ExactlyOnce)).collect();
        assert_eq!(exact, [is_exact; 2], "{settings}");
    }
}
