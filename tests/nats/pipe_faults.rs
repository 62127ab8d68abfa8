//! Bad settings, bad messages and a broker that is down, on a remote pipe.

use async_nats::HeaderMap;
use serde_json::{Value, json};

use super::pipe::{read, write};
use super::*;

#[tokio::test]
async fn bad_settings_and_ends_that_disagree_are_named() {
    watched(async {
        let server = Server::start().await;
        let context = server.connect().await;
        let bad = RemotePipe::<u8>::new(&context, "a.b").readers(2).capacity(0);
        assert_mentions(read(&bad, 2).await.unwrap_err(), &["cannot name", "`capacity`", "0 to 1"]);
        let keyed = RemotePipe::new(&context, "p").readers(0).by_key(u8::clone);
        assert_mentions(write([1], &keyed, 0).await.unwrap_err(), &["`readers`"]);
        let pipe = RemotePipe::new(&context, "p");
        write([1], &pipe, 0).await.unwrap();
        let error = read(&pipe.readers(2), 0).await.unwrap_err();
        assert_mentions(error, &["pipe `p`", "1 readers", "2 readers"]);
    })
    .await;
}

#[tokio::test]
async fn packs_fit_the_size_limit_and_an_item_over_it_is_an_error_that_says_so() {
    watched(async {
        let server = Server::with_settings("max_payload: 8192").await;
        let context = server.connect().await;
        let (pipe, items) = (RemotePipe::new(&context, "p"), vec!["x".repeat(2500); 20]);
        write(items.clone(), &pipe, 0).await.unwrap();
        assert_eq!(read(&pipe, 0).await.unwrap(), items);
        let error =
            write(["x".repeat(9000)], &RemotePipe::new(&context, "q"), 0).await.unwrap_err();
        assert_mentions(error, &["item 1", "size limit", "9002 bytes", "pipe `q`"]);
    })
    .await;
}

#[tokio::test]
async fn an_item_that_does_not_decode_is_an_error_or_a_dead_letter_with_its_bytes() {
    watched(async {
        let server = Server::start().await;
        let context = server.connect().await;
        let loose = RemotePipe::<Value>::new(&context, "p");
        write([json!(1), json!("two"), json!(3)], &loose, 0).await.unwrap();
        let pipe = RemotePipe::<u64>::new(&context, "p");
        assert_mentions(read(&pipe, 0).await.unwrap_err(), &["of the remote pipe `p`", "decode"]);

        let p = Pipeline::new();
        let (target, letters) = p.relay();
        let items = p.read_remote(pipe.reader(0).dead_letters(target)).collect::<Vec<_>>();
        let letters = letters.map(|letter| letter.into_input()).collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(
            (items.get().unwrap(), letters.get().unwrap()),
            (vec![1, 3], vec![b"\"two\"".to_vec()])
        );
    })
    .await;
}

#[tokio::test]
async fn the_documented_format_is_read_with_unknown_headers_and_a_later_one_is_refused() {
    watched(async {
        let server = Server::start().await;
        let context = server.connect().await;
        let pipe = RemotePipe::<u64>::new(&context, "p");
        let p = Pipeline::new();
        let (target, letters) = p.relay();
        let mut items = p.read_remote(pipe.reader(0).dead_letters(target)).receiver();
        let mut letters = letters.map(|letter| letter.into_input()).receiver();
        let running = p.start().await.unwrap();
        running.ready().await.unwrap();
        let send = async |format, body: &'static [u8]| {
            let mut headers = HeaderMap::new();
            let known =
                [("Teejoin-Format", format), ("Teejoin-Writer", "0"), ("Teejoin-Kind", "items")];
            known.into_iter().for_each(|(name, value)| headers.insert(name, value));
            headers.insert("Some-Later-Header", "passed over");
            let sent =
                context.publish_with_headers("teejoin.pipe.p.0.data.0", headers, body.into());
            sent.await.unwrap().await.unwrap();
        };
        send("1", b"\0\0\0\x017\0\0\0\x0242\0\0\0\x09short").await;
        publish(&context, "teejoin.pipe.p.0.data.0", "stray").await;
        assert_eq!(next(&mut items, 2).await, [7, 42]);
        assert_eq!(next(&mut letters, 2).await, [&b"\0\0\0\x09short"[..], b"stray"]);
        send("2", b"").await;
        assert_mentions(running.wait().await.unwrap_err(), &["message 3", "format 2"]);
    })
    .await;
}

#[tokio::test]
async fn both_ends_report_a_broker_that_is_down_and_go_on_in_order_when_it_is_back() {
    watched(async {
        let (mut server, (log, _guard)) = (Server::start().await, warnings());
        let mut context = server.connect().await;
        context.set_timeout(500 * MILLI);
        let pipe = RemotePipe::new(&context, "p").capacity(8).pack(10);
        let p = Pipeline::new();
        let mut items = p.read_remote(pipe.reader(0)).capacity(10).receiver();
        let reading = async {
            let mut all = next(&mut items, 500).await;
            server.kill();
            let (rest, ()) = tokio::join!(items.collect::<Vec<_>>(), async {
                until_warned(&log, "will try again").await;
                server.restart().await;
            });
            all.extend(rest);
            Ok(all)
        };
        let (_, _, all) = tokio::try_join!(write(0..2000, &pipe, 0), p.run(), reading).unwrap();
        assert_eq!(all, Vec::from_iter(0..2000));
    })
    .await;
}

#[tokio::test]
async fn what_a_restarted_stage_has_lost_comes_again() {
    watched(async {
        let server = Server::start().await;
        let pipe = RemotePipe::new(&server.connect().await, "p").capacity(4).pack(10);
        let (p, failures) = (Pipeline::new(), Log::default());
        let flaky = move || {
            let failures = failures.clone();
            Then::new(move |n| {
                let fails = n % 100 == 99 && !failures.entries().contains(&n.to_string());
                std::future::ready(if fails {
                    failures.note(n).and(Err("once".into()))
                } else {
                    Ok(n)
                })
            })
        };
        let flaky = teejoin::Restart::new(Retry::attempts(10).backoff(MILLI, MILLI), flaky);
        let items = p.read_remote(pipe.reader(0)).through("flaky", flaky).collect::<BTreeSet<_>>();
        tokio::try_join!(write(0..300, &pipe, 0), p.run()).unwrap();
        assert!(items.get().unwrap().into_iter().eq(0..300));
    })
    .await;
}

#[tokio::test]
async fn a_reader_of_a_deleted_pipe_fails_and_takes_nothing_from_the_next_of_that_name() {
    watched(async {
        let server = Server::start().await;
        let pipe = RemotePipe::<u64>::new(&server.connect().await, "p").pack(1);
        // It must not look again before the new pipe is there.
        let slow = pipe.clone().retry(Retry::attempts(9).backoff(1000 * MILLI, 1000 * MILLI));
        let (writer, reader) = (Pipeline::new(), Pipeline::new());
        let (sender, items) = writer.sender();
        items.write_remote(pipe.writer(0));
        let mut items = reader.read_remote(slow.reader(0)).receiver();
        let (writer, reader) = (writer.start().await.unwrap(), reader.start().await.unwrap());
        for n in 0..3 {
            sender.send(n).await.unwrap();
        }
        assert_eq!(next(&mut items, 3).await, [0, 1, 2]);
        writer.shutdown(MINUTE).await.unwrap();

        pipe.delete().await.unwrap();
        write(10..20, &pipe, 0).await.unwrap();
        let (stopped, rest) = tokio::join!(reader.wait(), items.collect::<Vec<_>>());
        assert_eq!(rest, [0; 0]);
        assert_mentions(stopped.unwrap_err(), &["teejoin_pipe_p"]);
        assert_eq!(read(&pipe, 0).await.unwrap(), Vec::from_iter(10..20));
    })
    .await;
}

#[tokio::test]
async fn ends_that_start_at_once_on_a_cluster_agree_on_one_pipe() {
    watched(async {
        let cluster = Cluster::start().await;
        let context = cluster.connect().await;
        for name in ["p", "q", "r"] {
            let pipe = RemotePipe::new(&context, name).replicas(3).writers(2);
            let all = tokio::try_join!(write([1], &pipe, 0), write([2], &pipe, 1), read(&pipe, 0));
            assert_eq!(BTreeSet::from_iter(all.unwrap().2), [1, 2].into());
        }
    })
    .await;
}
