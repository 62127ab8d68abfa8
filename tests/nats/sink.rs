//! Publishing to a stream.

use async_nats::jetstream::ContextBuilder;
use async_nats::jetstream::stream::{DiscardPolicy, RetentionPolicy};

use super::*;

async fn write<T: Send + 'static>(items: Vec<T>, sink: Sink<T>) -> Result<(), teejoin::Error> {
    let p = Pipeline::new();
    p.iter(items).write_jetstream(sink);
    p.run().await.map(drop)
}

#[tokio::test]
async fn items_with_ids_of_their_own_are_stored_once_under_their_subjects() {
    watched(async {
        let server = Server::start().await;
        let context = server.connect().await;
        make_stream(&context, Config::default()).await;
        for end in [600, 1000] {
            let sink = Sink::new(&context, "s").subject_by(|n: &u64| (n % 2).to_string());
            write((0..end).collect(), sink.id_by(u64::to_string)).await.unwrap();
        }
        assert_eq!(stored(&context, "S").await, 1000);
        let last = context.get_stream("S").await.unwrap().get_raw_message(1000).await.unwrap();
        assert_eq!((last.subject.as_str(), &last.payload[..]), ("s.1", &b"999"[..]));
    })
    .await;
}

#[tokio::test]
async fn what_can_never_be_stored_is_an_error_that_says_why() {
    watched(async {
        let server = Server::with_settings("max_payload: 4096").await;
        let context = server.connect().await;
        make_stream(&context, Config { max_message_size: 1000, ..Config::default() }).await;
        let sink = |subject| Sink::new(&context, subject);
        let error = async |size, sink| {
            write(vec![String::new(), "x".repeat(size)], sink).await.unwrap_err()
        };
        assert_mentions(error(5000, sink("s")).await, &["item 2", "server's size limit", "4096"]);
        assert_mentions(error(2000, sink("s")).await, &["item 2", "stream's size limit"]);
        assert_mentions(error(1, sink("t")).await, &["`t`", "no stream takes"]);
        assert_mentions(
            error(1, sink("s").subject_by(String::clone)).await,
            &["item 1", "no subject"],
        );
        assert_mentions(
            error(1, sink("s.*").max_in_flight(0)).await,
            &["no subject", "`max_in_flight`"],
        );

        let p = Pipeline::new();
        let items = p.iter(["x".repeat(5000), "fits".into()]);
        items.write_jetstream(sink("s.skipping")).on_error(OnError::Skip);
        let before = stored(&context, "S").await;
        p.run().await.unwrap();
        assert_eq!(stored(&context, "S").await, before + 1);
    })
    .await;
}

#[tokio::test]
async fn a_full_stream_holds_the_sink_back_until_there_is_room() {
    watched(async {
        let (server, (log, _guard)) = (Server::start().await, warnings());
        let context = server.connect().await;
        let config = Config { max_messages: 5, discard: DiscardPolicy::New, ..Config::default() };
        make_stream(&context, config).await;
        let (written, ()) =
            tokio::join!(write((0..8).collect(), Sink::new(&context, "s")), async {
                until_warned(&log, "maximum messages").await;
                context.get_stream("S").await.unwrap().purge().await.unwrap();
            });
        written.unwrap();
        assert_eq!(stored(&context, "S").await, 3);
    })
    .await;
}

#[tokio::test]
async fn a_broker_that_is_down_is_reported_and_then_gets_each_item_once() {
    watched(async {
        let (mut server, (log, _guard)) = (Server::start().await, warnings());
        let mut context = server.connect().await;
        make_stream(&context, Config::default()).await;
        let patient = context.clone();
        context.set_timeout(200 * MILLI);
        server.kill();
        let giving_up = Sink::new(&context, "t").retry(Retry::attempts(2));
        assert_mentions(write(vec![1], giving_up).await.unwrap_err(), &["item 1", "2 attempts"]);
        let (written, ()) =
            tokio::join!(write((0..500).collect(), Sink::new(&context, "s")), async {
                until_warned(&log, "cannot publish item 1 to `s`").await;
                server.restart().await;
            });
        written.unwrap();
        assert_eq!(stored(&patient, "S").await, 500);
    })
    .await;
}

#[tokio::test]
async fn ids_that_differ_only_in_spaces_are_all_stored_and_an_empty_one_is_an_error() {
    watched(async {
        let server = Server::start().await;
        let context = server.connect().await;
        make_stream(&context, Config::default()).await;
        let send = async |ids: &[&str]| {
            let sink = Sink::new(&context, "s").id_by(String::clone);
            write(ids.iter().map(ToString::to_string).collect(), sink).await
        };
        send(&["a", " a", "  a", "a ", " ", "\\u{20}a", "a"]).await.unwrap();
        assert_eq!(stored(&context, "S").await, 6);
        assert_mentions(send(&[""]).await.unwrap_err(), &["item 1", "id is empty"]);
    })
    .await;
}

#[tokio::test]
async fn an_id_is_a_repeat_only_on_its_own_subject_and_repeats_are_counted() {
    watched(async {
        let server = Server::start().await;
        let context = server.connect().await;
        make_stream(&context, Config::default()).await;
        let p = Pipeline::new();
        let [one, other] = p.iter((0..100).chain(0..10)).broadcast();
        one.write_jetstream(Sink::new(&context, "s.a").id_by(u64::to_string)).named("a");
        other.write_jetstream(Sink::new(&context, "s.b").id_by(u64::to_string));
        let summary = p.run().await.unwrap();
        assert_eq!(stored(&context, "S").await, 200);
        assert_eq!(summary.stage("a").unwrap().dropped(), 10);
    })
    .await;
}

#[tokio::test]
async fn more_may_be_in_flight_than_the_client_allows() {
    watched(async {
        let server = Server::start().await;
        let client = server.connect().await.client();
        let context = ContextBuilder::new().max_ack_inflight(10).build(client);
        make_stream(&context, Config::default()).await;
        let sink = || Sink::new(&context, "s").max_in_flight(1000);
        let numbers = || Vec::from_iter(0..500);
        tokio::try_join!(write(numbers(), sink()), write(numbers(), sink())).unwrap();
        assert_eq!(stored(&context, "S").await, 1000);
    })
    .await;
}

#[tokio::test]
async fn a_full_replicated_queue_takes_a_refused_message_as_soon_as_it_has_room() {
    watched(async {
        let (cluster, (log, _guard)) = (Cluster::start().await, warnings());
        let context = cluster.connect().await;
        let config = Config {
            max_messages: 5,
            discard: DiscardPolicy::New,
            retention: RetentionPolicy::WorkQueue,
            num_replicas: 3,
            duplicate_window: HOUR,
            ..Config::default()
        };
        make_stream(&context, config).await;
        let sink = Sink::new(&context, "s").max_in_flight(1);
        let (written, ()) = tokio::join!(write((0..8).collect(), sink), async {
            until_warned(&log, "maximum messages").await;
            context.get_stream("S").await.unwrap().purge().await.unwrap();
        });
        written.unwrap();
        assert_eq!(stored(&context, "S").await, 3);
    })
    .await;
}

#[tokio::test]
async fn what_waits_for_a_full_stream_is_neither_skipped_nor_counted_as_delivered() {
    watched(async {
        let (server, (log, _guard)) = (Server::start().await, warnings());
        let context = server.connect().await;
        let config = Config { max_messages: 5, discard: DiscardPolicy::New, ..Config::default() };
        make_stream(&context, config).await;
        let p = Pipeline::new();
        p.iter(0..8).write_jetstream(Sink::new(&context, "s")).on_error(OnError::Skip);
        let running = p.start().await.unwrap();
        until_warned(&log, "maximum messages").await;
        running.abort();
        assert_eq!(running.wait().await.unwrap_err().undelivered(), 3);
    })
    .await;
}

#[tokio::test]
async fn a_stream_that_is_deleted_is_no_fault_of_the_items() {
    watched(async {
        let server = Server::start().await;
        let context = server.connect().await;
        make_stream(&context, Config::default()).await;
        let p = Pipeline::new();
        let (sender, items) = p.sender::<u64>();
        let sink = Sink::new(&context, "s").subject_by(u64::to_string);
        items.write_jetstream(sink).on_error(OnError::Skip);
        let running = p.start().await.unwrap();
        context.delete_stream("S").await.unwrap();
        sender.send(1).await.unwrap();
        assert_mentions(running.wait().await.unwrap_err(), &["`s.1`", "no stream takes"]);
    })
    .await;
}
