//! Queues and topics as sources and sinks.

use teejoin::messaging::Codec;

use super::*;

pub const GRACE: Duration = Duration::from_secs(30);

/// Only a source's own requests, and the end, bring checkpoints.
pub fn pipeline() -> Pipeline {
    Pipeline::new().checkpoint_interval(HOUR)
}

pub fn logged(flow: Flow<u64>, log: &Log) {
    let log = log.clone();
    flow.try_for_each(move |n| log.note(n));
}

pub fn seen(log: &Log) -> Vec<u64> {
    log.entries().iter().map(|entry| entry.parse().unwrap()).collect()
}

pub async fn until_backlog(queue: &Queue<u64>, messages: u64) {
    while queue.backlog().await.unwrap() != messages {
        tokio::time::sleep(MILLI).await;
    }
}

on_each_store! {
    async fn the_commit_never_passes_an_unfinished_message(store: Store) {
        let queue = jobs(&store, Options::new(), 0).await;
        let (p, log) = (Pipeline::new().checkpoint_interval(MILLI), Log::default());
        let calls = log.clone();
        let call = move |n| {
            let calls = calls.clone();
            async move { if n == 4 { std::future::pending().await } else { calls.note(n).is_ok() } }
        };
        p.consume(queue.consumer().await.unwrap()).map_async_unordered(10, call).count();
        let running = p.start().await.unwrap();
        queue.send_all(&[1, 2, 3]).await.unwrap();
        until_backlog(&queue, 0).await;
        queue.send_all(&numbers(4..11)).await.unwrap();
        until(|| log.entries().len() == 9).await;
        tokio::time::sleep(MOMENT).await;
        running.abort();
        running.wait().await.unwrap_err();
        assert_eq!(sorted(receive(&queue.consumer().await.unwrap(), 7).await), numbers(4..11));
    }

    async fn a_clean_stop_halfway_repeats_nothing_and_loses_nothing(store: Store) {
        let (queue, log) = (jobs(&store, Options::new(), 10_000).await, Log::default());
        let p = Pipeline::new().capacity(64);
        let halfway = std::sync::Arc::new(tokio::sync::Notify::new());
        let (reached, (go_on, gate)) = (halfway.clone(), tokio::sync::watch::channel(()));
        let stall = Then::new(move |n| {
            let (reached, mut gate) = (reached.clone(), gate.clone());
            async move {
                if n == 5000 {
                    reached.notify_one();
                    gate.changed().await.ok();
                }
                Ok(n)
            }
        });
        logged(p.consume(queue.consumer().await.unwrap()).through("stall", stall), &log);
        let running = p.start().await.unwrap();
        halfway.notified().await;
        let (stopped, ()) = tokio::join!(biased; running.shutdown(GRACE), async { drop(go_on) });
        stopped.unwrap();
        assert!((5001..10_000).contains(&log.entries().len()));
        let p = Pipeline::new();
        logged(p.consume_until_empty(queue.consumer().await.unwrap()), &log);
        p.run().await.unwrap();
        assert_eq!(sorted(seen(&log)), numbers(0..10_000));
        assert_eq!(queue.backlog().await.unwrap(), 0);
    }

    async fn a_batch_leaves_early_when_ten_unacknowledged_messages_feed_it(store: Store) {
        let (queue, p) = (jobs(&store, Options::new(), 35).await, pipeline());
        let consumer = queue.consumer().await.unwrap().max_unacknowledged(10);
        let batches = p.consume_until_empty(consumer).batch(100, HOUR).collect::<Vec<_>>();
        p.run().await.unwrap();
        let batches = batches.get().unwrap();
        assert!(batches.iter().all(|batch| batch.len() <= 10));
        assert_eq!(batches.concat(), numbers(0..35));
    }

    async fn a_batch_leaves_early_when_the_queue_is_too_small_to_fill_it(store: Store) {
        let raw = || Options::with_codec(Codec::bytes());
        for (name, options) in [("few", raw().max_messages(4)), ("small", raw().max_bytes(4500))] {
            let (queue, p) = (store.queue_with(name, options).await.unwrap(), pipeline());
            let batches = p.consume(queue.consumer().await.unwrap()).batch(100, HOUR);
            let count = batches.fold(0, |count, batch| count + batch.len());
            let running = p.start().await.unwrap();
            queue.send_all(&vec![vec![0; 1000]; 20]).await.unwrap();
            running.shutdown(GRACE).await.unwrap();
            assert_eq!(count.get().unwrap() as u64 + queue.backlog().await.unwrap(), 20);
        }
    }

    async fn a_source_sends_what_does_not_decode_to_the_dead_letters(store: Store) {
        let raw = store.queue::<String>("jobs").await.unwrap();
        let (queue, p) = (jobs(&store, Options::new(), 2).await, pipeline());
        raw.send(&"two".into()).await.unwrap();
        queue.send(&3).await.unwrap();
        let all = p.consume_until_empty(queue.consumer().await.unwrap()).collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(all.get().unwrap(), [0, 1, 3]);
        assert_eq!(only(queue.dead_letters().await).await.bytes(), b"\"two\"");
    }

    async fn a_message_is_acknowledged_only_when_the_sink_has_stored_it(store: Store) {
        let (input, p) = (jobs(&store, Options::new(), 1).await, pipeline());
        let output = store.queue_with("out", Options::new().max_messages(1)).await.unwrap();
        output.send(&9).await.unwrap();
        p.consume_until_empty(input.consumer().await.unwrap()).send_to(&output);
        let running = p.start().await.unwrap();
        assert!(waits(running.wait()).await);
        assert_eq!(input.backlog().await.unwrap(), 1);
        assert_eq!(receive(&output.consumer().await.unwrap(), 2).await, [9, 0]);
        running.wait().await.unwrap();
        assert_eq!(input.backlog().await.unwrap(), 0);
    }

    async fn one_pipeline_publishes_to_another_at_every_fusion(store: Store) {
        for (index, p) in pipelines().enumerate() {
            let options = by_parity().max_messages(16);
            let topic = store.topic_with(&format!("t{index}"), options).await.unwrap();
            let (log, odd) = (Log::default(), Subscription::new().subject("number.odd"));
            logged(p.consume(topic.subscribe_with(odd).await.unwrap()), &log);
            let running = p.start().await.unwrap();
            let publisher = pipeline();
            publisher.iter(0..100).publish_to(&topic);
            publisher.run().await.unwrap();
            until(|| log.entries().len() == 50).await;
            running.shutdown(GRACE).await.unwrap();
            assert_eq!(seen(&log), Vec::from_iter((1..100).step_by(2)));
        }
    }

    async fn an_item_too_large_for_a_sink_is_an_error_under_its_policy(store: Store) {
        let options = Options::with_codec(Codec::bytes()).max_bytes(1000);
        let queue = store.queue_with("blobs", options).await.unwrap();
        let p = pipeline();
        p.iter([vec![0; 1001]]).send_to(&queue);
        let error = p.run().await.unwrap_err();
        assert_mentions(format!("{error:#}"), &["send_to", "`blobs`", "bytes"]);
        let p = pipeline();
        p.iter([vec![1], vec![0; 1001], vec![2]]).send_to(&queue).on_error(OnError::Skip);
        p.run().await.unwrap();
        assert_eq!(receive(&queue.consumer().await.unwrap(), 2).await, [[1], [2]]);
    }

    async fn a_limit_of_no_unacknowledged_messages_is_a_fault(store: Store) {
        let (queue, p) = (jobs(&store, Options::new(), 0).await, pipeline());
        p.consume(queue.consumer().await.unwrap().max_unacknowledged(0)).count();
        assert_mentions(p.run().await.unwrap_err(), &["consume", "max_unacknowledged"]);
    }
}
