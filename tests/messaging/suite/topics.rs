//! Topics, from plain tasks.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::*;

fn durable() -> Subscription {
    Subscription::new().durable("audit")
}

on_each_store! {
    async fn every_subscriber_gets_what_is_published_while_it_is_there(store: Store) {
        let topic = store.topic::<u64>("news").await.unwrap();
        topic.publish(&0).await.unwrap();
        let early = topic.subscribe().await.unwrap();
        topic.publish(&1).await.unwrap();
        let late = topic.subscribe().await.unwrap();
        topic.publish_all(&[2, 3]).await.unwrap();
        assert_eq!(receive(&early, 3).await, [1, 2, 3]);
        drop(early);
        topic.publish(&4).await.unwrap();
        assert_eq!(receive(&late, 3).await, [2, 3, 4]);
        assert!(is_empty(&late).await);
    }

    async fn a_queue_and_a_topic_may_share_a_name(store: Store) {
        let topic = store.topic::<u64>("jobs").await.unwrap();
        let subscriber = topic.subscribe().await.unwrap();
        let queue = jobs(&store, Options::new(), 1).await;
        topic.publish(&7).await.unwrap();
        assert_eq!((receive(&subscriber, 1).await, queue.backlog().await.unwrap()), (vec![7], 1));
    }

    async fn patterns_select_subjects(store: Store) {
        let topic = store.topic_with("news", Options::new().subject_by(String::clone)).await.unwrap();
        let cases: [(&str, &[&str]); 5] = [
            ("a", &["a"]),
            ("*", &["a", "ab"]),
            ("*.b", &["a.b", "c.b"]),
            ("a.>", &["a.b", "a.b.c"]),
            (">", &["a", "ab", "a.b", "a.b.c", "c.b"]),
        ];
        for (pattern, expected) in cases {
            let subscriber =
                topic.subscribe_with(Subscription::new().subject(pattern)).await.unwrap();
            topic
                .publish_all(&["", "a", "ab", "a.b", "a.b.c", "c.b"].map(String::from))
                .await
                .unwrap();
            assert_eq!(receive(&subscriber, expected.len()).await, expected, "{pattern}");
            assert!(is_empty(&subscriber).await, "{pattern}");
        }
    }

    async fn a_consumer_that_reattaches_gets_the_ten_that_came_meanwhile(store: Store) {
        let queue = jobs(&store, Options::new(), 0).await;
        let topic = store.topic::<u64>("news").await.unwrap();
        let attach = async || [queue.consumer().await, topic.subscribe_with(durable()).await];
        for consumer in attach().await {
            assert!(waits(consumer.unwrap().recv()).await);
        }
        queue.send_all(&numbers(0..10)).await.unwrap();
        topic.publish_all(&numbers(0..10)).await.unwrap();
        for consumer in attach().await {
            assert_eq!(receive(&consumer.unwrap(), 10).await, numbers(0..10));
        }
    }

    async fn a_slow_subscriber_holds_the_topic_back_until_it_reads_or_leaves(store: Store) {
        let topic = store.topic_with("news", Options::<u64>::new().max_messages(2)).await.unwrap();
        let (slow, fast) = (topic.subscribe().await.unwrap(), topic.subscribe().await.unwrap());
        topic.publish_all(&[0, 1]).await.unwrap();
        assert_eq!(receive(&fast, 2).await, [0, 1]);
        assert_refused(topic.try_publish(&9).await, Kind::Full, &["topic `news`"]);
        assert_eq!(receive(&slow, 1).await, [0]);
        topic.publish(&2).await.unwrap();
        let mut publish = std::pin::pin!(topic.publish(&3));
        assert!(waits(&mut publish).await);
        drop(slow);
        publish.await.unwrap();
        assert_eq!(receive(&fast, 2).await, [2, 3]);
    }

    async fn a_durable_subscriber_holds_the_topic_back_until_it_is_unsubscribed(store: Store) {
        let topic = store.topic_with("news", Options::<u64>::new().max_messages(1)).await.unwrap();
        drop(topic.subscribe_with(durable()).await.unwrap());
        topic.publish(&0).await.unwrap();
        assert_refused(topic.try_publish(&1).await, Kind::Full, &[]);
        assert!(topic.unsubscribe("audit").await.unwrap());
        assert!(!topic.unsubscribe("audit").await.unwrap());
        topic.publish(&1).await.unwrap();
        assert!(is_empty(&topic.subscribe_with(durable()).await.unwrap()).await);
    }

    async fn a_lossy_subscriber_keeps_the_latest_and_counts_the_rest(store: Store) {
        let topic = store.topic_with("news", Options::<u64>::new().max_messages(5)).await.unwrap();
        let lossy = topic.subscribe_with(Subscription::new().keep_latest(3)).await.unwrap();
        topic.publish_all(&numbers(0..20)).await.unwrap();
        while lossy.lost().await.unwrap() < 17 {
            tokio::time::sleep(MILLI).await;
        }
        assert_eq!(receive(&lossy, 3).await, [17, 18, 19]);
        assert_eq!(lossy.lost().await.unwrap(), 17);
    }

    async fn one_subscribers_dead_letter_does_not_touch_another(store: Store) {
        let topic = store.topic::<u64>("news").await.unwrap();
        let audit = topic.subscribe_with(durable()).await.unwrap();
        let other = topic.subscribe().await.unwrap();
        topic.publish(&7).await.unwrap();
        audit.recv().await.unwrap().reject("odd").await.unwrap();
        assert_eq!(only(topic.dead_letters().await).await.subscriber(), Some("audit"));
        assert_eq!(receive(&other, 1).await, [7]);
    }

    async fn every_kind_of_supplier_reaches_every_kind_of_consumer(store: Store) {
        let topic = store.topic_with("news", Options::new().max_messages(4)).await.unwrap();
        let (done, results) = futures::channel::mpsc::unbounded();
        let push = move |n| std::future::ready(done.unbounded_send(n));
        let trigger = topic.subscribe().await.unwrap().trigger(push);
        let (pull, try_pull) = (topic.subscribe().await.unwrap(), topic.subscribe().await.unwrap());
        let supply = async {
            topic.publish_all(&numbers(0..10)).await.unwrap();
            topic.pull_from(stream::iter(10..20)).wait().await.unwrap();
            let mut now_and_then = (20..30).flat_map(|n| [None, Some(n)]);
            topic.poll_from(MILLI, move || now_and_then.next().flatten())
        };
        let try_pull = async {
            let mut items = Vec::new();
            while items.len() < 30 {
                match try_pull.try_recv().await.unwrap() {
                    Some(delivery) => items.push(delivery.ack().await.unwrap()),
                    None => tokio::time::sleep(MILLI).await,
                }
            }
            items
        };
        let pushed = results.take(30).collect::<Vec<_>>();
        let (supplier, a, b, c) = tokio::join!(supply, pushed, receive(&pull, 30), try_pull);
        assert_eq!([a, b, c], [0; 3].map(|_| numbers(0..30)));
        supplier.stop().await.unwrap();
        trigger.stop().await.unwrap();
    }

    async fn a_supplier_is_pulled_only_for_a_subscriber_with_room(store: Store) {
        let topic = store.topic_with("news", Options::new().max_messages(2)).await.unwrap();
        let pulls = Arc::new(AtomicU64::new(0));
        let counter = Arc::clone(&pulls);
        let _supplier =
            topic.poll_from(MILLI, move || Some(counter.fetch_add(1, Ordering::SeqCst)));
        tokio::time::sleep(MOMENT).await;
        assert_eq!(pulls.load(Ordering::SeqCst), 0);
        let subscriber = topic.subscribe().await.unwrap();
        assert_eq!(receive(&subscriber, 5).await, numbers(0..5));
        tokio::time::sleep(MOMENT).await;
        assert!(pulls.load(Ordering::SeqCst) <= 5 + 2 + 1);
    }

    async fn bad_subscriptions_are_refused(store: Store) {
        let ranked = store.topic_with("news", Options::<u64>::new().priority_by(|_| 1)).await;
        assert_refused(ranked, Kind::Invalid, &["priorities"]);
        let topic = store.topic::<u64>("news").await.unwrap();
        drop(topic.subscribe_with(durable().subject("a")).await.unwrap());
        for (subscription, why) in [
            (durable().subject("b"), "audit"),
            (durable().keep_latest(1), "cannot lose"),
            (Subscription::new().keep_latest(0), "at least 1"),
            (Subscription::new().durable(""), "name"),
            (Subscription::new().subject("a b"), "pattern"),
        ] {
            assert_refused(
                topic.subscribe_with(subscription).await,
                Kind::Invalid,
                &["`news`", why],
            );
        }
    }
}
