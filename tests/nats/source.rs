//! Reading a stream through a durable consumer.

use async_nats::jetstream::consumer::{AckPolicy, Info, pull};

use super::*;

pub async fn filled(bodies: impl IntoIterator<Item = impl ToString>) -> (Server, Context) {
    let server = Server::start().await;
    let context = server.connect().await;
    make_stream(&context, Config::default()).await;
    for body in bodies {
        publish(&context, "s", body).await;
    }
    (server, context)
}

pub fn source(context: &Context) -> Source<u64> {
    Source::new(context, "S", "c")
}

pub async fn make_consumer(context: &Context, config: pull::Config) {
    let config = pull::Config { durable_name: Some("c".into()), ..config };
    context.create_consumer_on_stream(config, "S").await.unwrap();
}

pub async fn consumer(context: &Context) -> Info {
    context.get_stream("S").await.unwrap().consumer_info("c").await.unwrap()
}

async fn reading(source: Source<u64>) -> (Running, Receiver<u64>) {
    let p = Pipeline::new().checkpoint_interval(HOUR);
    let items = p.read_jetstream(source).receiver();
    (p.start().await.unwrap(), items)
}

async fn refusal(source: Source<u64>) -> teejoin::Error {
    let p = Pipeline::new();
    p.read_jetstream(source).count();
    p.run().await.unwrap_err()
}

#[tokio::test]
async fn a_clean_stop_repeats_nothing_and_an_abort_loses_nothing() {
    watched(async {
        let (_server, context) = filled(0..100).await;
        let (running, mut items) = reading(source(&context).max_unacknowledged(8)).await;
        assert_eq!(next(&mut items, 100).await, Vec::from_iter(0..100));
        let (stopped, rest) = tokio::join!(running.shutdown(MINUTE), items.count());
        assert_eq!((stopped.is_ok(), rest), (true, 0));

        publish(&context, "s", 100).await;
        for _ in 0..2 {
            let (running, mut items) = reading(source(&context)).await;
            assert_eq!(items.recv().await, Some(100));
            running.abort();
            running.wait().await.unwrap_err();
        }
    })
    .await;
}

#[tokio::test]
async fn a_message_that_does_not_decode_is_a_dead_letter_with_its_bytes() {
    watched(async {
        let (_server, context) = filled(["1", "one", "2"]).await;
        let p = Pipeline::new();
        let (target, letters) = p.relay();
        let mut letters = letters.receiver();
        let mut items = p.read_jetstream(source(&context).dead_letters(target)).receiver();
        let _running = p.start().await.unwrap();
        assert_eq!(BTreeSet::from_iter(next(&mut items, 2).await), [1, 2].into());
        assert_eq!(letters.recv().await.unwrap().input(), b"one");
    })
    .await;
}

#[tokio::test]
async fn a_message_that_fails_every_run_becomes_a_dead_letter_and_takes_no_other_with_it() {
    watched(async {
        let (_server, context) = filled(0..20).await;
        let (passed, dead, mut failures) = (Log::default(), Log::default(), 0);
        loop {
            let p = Pipeline::new().checkpoint_interval(10 * MILLI);
            let (target, letters) = p.relay::<teejoin::stages::DeadLetter<Vec<u8>>>();
            let (dead, passed) = (dead.clone(), passed.clone());
            letters.for_each(move |letter| dead.note(letter.input().escape_ascii()).unwrap());
            let items = p.read_jetstream(source(&context).max_attempts(3).dead_letters(target));
            let checked = items.try_map(|n| if n == 7 { Err("poison") } else { Ok(n) });
            checked.for_each(move |n| passed.note(n).unwrap());
            let running = p.start().await.unwrap();
            running.ready().await.ok();
            let is_done = async || consumer(&context).await.ack_floor.stream_sequence == 20;
            eventually(async || running.has_ended() || is_done().await).await;
            if running.shutdown(MINUTE).await.is_ok() {
                break;
            }
            failures += 1;
        }
        assert_eq!((failures, dead.entries()), (3, vec!["7".to_owned()]));
        assert_eq!(BTreeSet::from_iter(passed.entries()).len(), 19);
    })
    .await;
}

#[tokio::test]
async fn a_message_that_is_held_for_longer_than_the_ack_wait_goes_to_no_other_source() {
    watched(async {
        let (_server, context) = filled([1]).await;
        make_consumer(&context, pull::Config { ack_wait: 1500 * MILLI, ..Default::default() })
            .await;
        let (_holding, mut held) = reading(source(&context)).await;
        assert_eq!(held.recv().await, Some(1));
        let (_other, mut items) = reading(source(&context)).await;
        assert!(tokio::time::timeout(3 * SECOND, items.recv()).await.is_err());
        assert_eq!(consumer(&context).await.delivered.consumer_sequence, 1);
    })
    .await;
}

#[tokio::test]
async fn a_source_that_could_lose_messages_or_has_no_stream_does_not_start() {
    watched(async {
        let (_server, context) = filled([1]).await;
        let missing = Source::new(&context, "T", "c");
        assert_mentions(refusal(missing).await, &["stream `T`", "not found"]);
        let limited = pull::Config { max_deliver: 3, ..Default::default() };
        let unacknowledged = pull::Config { ack_policy: AckPolicy::None, ..Default::default() };
        for (config, setting) in [(limited, "max_deliver"), (unacknowledged, "ack_policy")] {
            make_consumer(&context, config).await;
            assert_mentions(refusal(source(&context)).await, &["consumer `c`", setting]);
            context.delete_consumer_from_stream("c", "S").await.unwrap();
        }

        let (running, mut items) = reading(source(&context)).await;
        items.recv().await;
        context.delete_consumer_from_stream("c", "S").await.unwrap();
        assert_mentions(running.wait().await.unwrap_err(), &["consumer `c`", "not found"]);
    })
    .await;
}

#[tokio::test]
async fn a_source_reports_a_broker_that_is_down_and_reads_on_when_it_is_back() {
    watched(async {
        let ((mut server, mut context), (log, _guard)) = (filled([1]).await, warnings());
        context.set_timeout(SECOND);
        let (_running, mut items) = reading(source(&context)).await;
        assert_eq!(items.recv().await, Some(1));
        server.kill();
        until_warned(&log, "cannot read the stream `S`").await;
        server.restart().await;
        publish(&server.connect().await, "s", 2).await;
        assert_eq!(items.recv().await, Some(2));
    })
    .await;
}

#[tokio::test]
async fn messages_that_restart_a_stage_take_no_others_to_the_dead_letters() {
    watched(async {
        let (_server, context) = filled(0..20).await;
        let p = Pipeline::new().checkpoint_interval(50 * MILLI);
        let (target, letters) = p.relay::<teejoin::stages::DeadLetter<Vec<u8>>>();
        let letters = letters.map(|letter| letter.into_input()).collect::<BTreeSet<_>>();
        let check = |n| async move { if n % 10 == 3 { Err("poison".into()) } else { Ok(n) } };
        let retry = Retry::attempts(100).backoff(MILLI, MILLI);
        let items = p.read_jetstream(source(&context).max_attempts(2).dead_letters(target));
        let items = items.through("check", teejoin::Restart::new(retry, move || Then::new(check)));
        let items = items.collect::<BTreeSet<_>>();
        let running = p.start().await.unwrap();
        running.ready().await.unwrap();
        eventually(async || consumer(&context).await.ack_floor.stream_sequence == 20).await;
        running.shutdown(MINUTE).await.unwrap();
        assert_eq!(letters.get().unwrap(), [b"3".to_vec(), b"13".to_vec()].into());
        assert_eq!(items.get().unwrap().len(), 18);
    })
    .await;
}

#[tokio::test]
async fn a_backlog_of_large_messages_comes_once_and_in_order() {
    watched(async {
        let (server, (log, _guard)) =
            (Server::with_settings("max_pending: 16MB").await, warnings());
        let context = server.connect().await;
        make_stream(&context, Config::default()).await;
        for n in 0..60 {
            publish(&context, "s", format!("{n}{}", " ".repeat(900_000))).await;
        }
        let (_running, mut items) = reading(source(&context)).await;
        assert_eq!(next(&mut items, 60).await, Vec::from_iter(0..60));
        assert_eq!(consumer(&context).await.delivered.consumer_sequence, 60);
        assert!(!log.entries().concat().contains("cannot read"), "{:?}", log.entries());
    })
    .await;
}

#[tokio::test]
async fn a_consumers_own_limit_on_bytes_is_kept() {
    watched(async {
        let (_server, context) = filled(["1".into(), format!("2{}", " ".repeat(5000))]).await;
        make_consumer(&context, pull::Config { max_bytes: 1000, ..Default::default() }).await;
        assert_eq!(next(&mut reading(source(&context)).await.1, 2).await, [1, 2]);
    })
    .await;
}

#[tokio::test]
async fn messages_that_were_removed_unread_are_an_error_with_their_number() {
    watched(async {
        let (server, (log, _guard)) = (Server::start().await, warnings());
        let context = server.connect().await;
        make_stream(&context, Config { max_messages: 5, ..Config::default() }).await;
        make_consumer(&context, pull::Config::default()).await;
        let fill = async |numbers: std::ops::Range<u64>| {
            for n in numbers {
                publish(&context, "s", n).await;
            }
        };
        fill(0..12).await;
        assert_mentions(refusal(source(&context)).await, &["7 messages", "`allow_gaps`"]);

        let (running, mut items) = reading(source(&context).allow_gaps()).await;
        assert_eq!(next(&mut items, 5).await, Vec::from_iter(7..12));
        until_warned(&log, "7 messages of the stream `S`").await;
        tokio::join!(running.shutdown(MINUTE), items.count()).0.unwrap();

        // The source fetches no more until the message in hand has passed.
        let (running, mut items) = reading(source(&context).max_unacknowledged(1)).await;
        fill(12..13).await;
        assert_eq!(items.recv().await, Some(12));
        fill(13..21).await;
        let (ended, _) = tokio::join!(running.wait(), items.count());
        assert_mentions(ended.unwrap_err(), &["3 messages", "before message 17"]);
    })
    .await;
}

#[tokio::test]
async fn what_another_source_has_taken_from_a_work_queue_is_no_loss() {
    watched(async {
        let server = Server::start().await;
        let context = server.connect().await;
        let retention = async_nats::jetstream::stream::RetentionPolicy::WorkQueue;
        make_stream(&context, Config { retention, max_age: HOUR, ..Config::default() }).await;
        let p = Pipeline::new();
        for _ in 0..3 {
            p.read_jetstream(source(&context).max_unacknowledged(3)).count();
        }
        p.iter(0..500).write_jetstream(Sink::new(&context, "s"));
        let running = p.start().await.unwrap();
        let is_done = async || consumer(&context).await.ack_floor.stream_sequence == 500;
        eventually(async || running.has_ended() || is_done().await).await;
        running.shutdown(MINUTE).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn what_a_stream_dropped_before_its_consumer_was_made_is_no_loss() {
    watched(async {
        let cluster = Cluster::start().await;
        let context = cluster.connect().await;
        let config = Config { max_messages: 5, num_replicas: 3, ..Config::default() };
        make_stream(&context, config).await;
        for n in 0..12 {
            publish(&context, "s", n).await;
        }
        let (running, mut items) = reading(source(&context)).await;
        assert_eq!(next(&mut items, 5).await, Vec::from_iter(7..12));
        tokio::join!(running.shutdown(MINUTE), items.count()).0.unwrap();
    })
    .await;
}
