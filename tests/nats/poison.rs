//! A stream's messages that keep failing, and failures that are no message's fault.

use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::stream::DiscardPolicy;

use crate::kit::{PipelineFile, Registry, file, run};
use crate::source::{consumer, filled, make_consumer, source};
use crate::*;

const DEAD: &str = "teejoin_dead_S";

async fn letters(context: &Context) -> Vec<StreamMessage> {
    let mut letters = Vec::new();
    for place in 1..=stored(context, DEAD).await {
        letters.push(context.get_stream(DEAD).await.unwrap().get_raw_message(place).await.unwrap());
    }
    letters
}

fn header(letter: &StreamMessage, name: &str) -> String {
    letter.headers.get(name).expect(name).to_string()
}

async fn acknowledged(context: &Context) -> u64 {
    consumer(context).await.ack_floor.stream_sequence
}

/// Runs until `count` messages are acknowledged, or the run fails.
async fn run_until(context: &Context, p: Pipeline, count: u64) -> Result<(), teejoin::Error> {
    let running = p.start().await?;
    eventually(async || running.has_ended() || acknowledged(context).await == count).await;
    running.shutdown(MINUTE).await.map(drop)
}

fn reading(server: &Server, stages: &str) -> PipelineFile {
    let read = "read: { type: read_jetstream, url: '${URL}', stream: S, consumer: c }";
    file(&format!("\n            {read}{stages}")).with_var("URL", server.url())
}

#[tokio::test]
async fn a_message_whose_record_fails_is_its_own_dead_letter_and_the_run_goes_on() {
    watched(async {
        let large = format!(r#"{{"n":9,"x":"{}"}}"#, "x".repeat(2000));
        let largest = "x".repeat(1 << 20);
        let (server, context) =
            filled([r#"{"n":1}"#, "{}", "junk", &large, &largest, r#"{"n":2}"#]).await;
        let (name, subjects) = ("T".into(), vec!["t".into()]);
        let config = Config { name, subjects, max_message_size: 1000, ..Config::default() };
        context.create_stream(config).await.unwrap();
        let stages = "
            add: { type: map, inputs: [read], script: 'r.m = r.n + 1;' }
            write: { type: write_jetstream, inputs: [add], url: '${URL}', subject: t }";
        let loaded = Registry::new().load(&reading(&server, stages)).await.unwrap();
        let live = loaded.start().await.unwrap();
        eventually(async || acknowledged(&context).await == 6).await;
        live.shutdown(MINUTE).await.unwrap();
        let dead = letters(&context).await;
        let payloads: Vec<_> = dead.iter().map(|it| str::from_utf8(&it.payload).unwrap()).collect();
        assert!(payloads == ["{}", "junk", &large, &largest]);
        for (letter, cause) in dead.iter().zip(["`add`", "no JSON", "size limit"]) {
            assert_mentions(header(letter, "Teejoin-Cause"), &[cause]);
            assert_eq!(
                (&*letter.subject, &*header(letter, "Teejoin-Subject")),
                ("teejoin.dead.S.c", "s")
            );
        }
        assert_eq!(stored(&context, "T").await, 2);
    })
    .await;
}

#[tokio::test]
async fn a_dead_letter_that_cannot_be_kept_fails_the_run_and_is_not_acknowledged() {
    watched(async {
        let denied = r#"authorization { users: [{ user: me, password: x, permissions: { publish: { deny: "teejoin.>" } } }] }
            no_auth_user: me"#;
        let server = Server::with_settings(denied).await;
        let mut context = server.connect().await;
        make_stream(&context, Config::default()).await;
        publish(&context, "s", 1).await;
        publish(&context, "s", "junk").await;
        context.set_timeout(SECOND);
        let p = Pipeline::new().checkpoint_interval(10 * MILLI);
        p.read_jetstream(source(&context)).count();
        let error = p.run().await.unwrap_err();
        assert_mentions(error, &["message 2", "`teejoin.dead.S.c`", "not acknowledged", "decode"]);
        assert_eq!(acknowledged(&context).await, 1);
    })
    .await;
}

#[tokio::test]
async fn a_message_that_panics_is_a_dead_letter_after_five_runs_and_takes_no_other() {
    watched(async {
        let ((_server, context), log) = (filled(0..20).await, Log::default());
        for run in 1..=6 {
            let (p, log) = (Pipeline::new().checkpoint_interval(10 * MILLI), log.clone());
            let items = p.read_jetstream(source(&context)).inspect(|&n| assert!(n != 7, "seven"));
            items.for_each(move |n| log.note(n).unwrap());
            assert_eq!(run_until(&context, p, 20).await.is_ok(), run == 6, "run {run}");
        }
        assert_eq!(BTreeSet::from_iter(log.entries()).len(), 19);
        let [letter] = &letters(&context).await[..] else { panic!("one has failed") };
        assert_eq!((&letter.payload[..], &*header(letter, "Teejoin-Attempts")), (&b"7"[..], "5"));
        assert_mentions(header(letter, "Teejoin-Cause"), &["5 attempts", "seven"]);
    })
    .await;
}

#[tokio::test]
async fn a_message_that_crashes_every_run_is_a_dead_letter_and_takes_no_other() {
    const URL: &str = "TEEJOIN_TEST_POISON";
    if let Ok(url) = std::env::var(URL) {
        let (context, p) = (servers::connect(&url).await, Pipeline::new());
        let items = p.read_jetstream(source(&context).max_attempts(3));
        items.filter(|&n| n == 7).for_each(|_| std::process::exit(1));
        return run_until(&context, p, 20).await.unwrap();
    }
    watched(async {
        let (server, context) = filled(0..20).await;
        make_consumer(&context, pull::Config { ack_wait: SECOND, ..Default::default() }).await;
        let test = "poison::a_message_that_crashes_every_run_is_a_dead_letter_and_takes_no_other";
        for run in 1..=4 {
            let succeeds = Process::of_test(test, URL, &server.url()).succeeds().await;
            assert_eq!(succeeds, run == 4, "run {run}");
        }
        let [letter] = &letters(&context).await[..] else { panic!("one has failed") };
        assert_eq!(&letter.payload[..], b"7");
    })
    .await;
}

#[tokio::test]
async fn a_fault_of_the_destination_or_an_abort_uses_up_no_attempt() {
    watched(async {
        let ((_server, context), (log, _guard)) = (filled(0..1).await, warnings());
        let (name, subjects, discard) = ("T".into(), vec!["t".into()], DiscardPolicy::New);
        let config = Config { name, subjects, discard, max_messages: 1, ..Config::default() };
        let full = context.create_stream(config).await.unwrap();
        publish(&context, "t", 0).await;
        let copying = |retry| {
            let p = Pipeline::new().checkpoint_interval(10 * MILLI);
            let items = p.read_jetstream(source(&context).max_attempts(2));
            items.write_jetstream(Sink::new(&context, "t").retry(retry));
            p
        };
        for _ in 0..3 {
            assert_mentions(copying(Retry::attempts(1)).run().await.unwrap_err(), &["maximum"]);
            let running = copying(Retry::attempts(u32::MAX)).start().await.unwrap();
            let before = log.entries().len();
            until(|| log.entries()[before..].concat().contains("maximum messages")).await;
            running.abort();
            running.wait().await.unwrap_err();
        }
        full.purge().await.unwrap();
        run_until(&context, copying(Retry::attempts(1)), 1).await.unwrap();
        assert_eq!((stored(&context, "T").await, stored(&context, DEAD).await), (1, 0));
    })
    .await;
}

#[tokio::test]
async fn what_a_stage_that_stops_early_has_not_taken_is_not_acknowledged() {
    watched(async {
        let (server, context) = filled((0..20).map(|n| format!(r#"{{"n":{n}}}"#))).await;
        let stages = "
            few: { type: take, inputs: [read], count: 3 }
            out: { type: output, inputs: [few] }";
        assert_eq!(run(&reading(&server, stages)).await.unwrap().0.len(), 3);
        assert!(acknowledged(&context).await <= 3);
    })
    .await;
}
