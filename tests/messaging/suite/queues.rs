//! Queues, from plain tasks.

use teejoin::messaging::Codec;

use super::*;

on_each_store! {
    async fn messages_come_in_order_and_go_when_acknowledged(store: Store) {
        let queue = jobs(&store, Options::new(), 40).await;
        let consumer = queue.consumer().await.unwrap();
        let first = consumer.recv().await.unwrap();
        assert_eq!((*first, first.attempt(), queue.backlog().await.unwrap()), (0, 1, 40));
        first.ack().await.unwrap();
        assert_eq!(receive(&consumer, 39).await, numbers(1..40));
        assert!(is_empty(&consumer).await);
        assert_eq!(queue.backlog().await.unwrap(), 0);
        queue.send(&40).await.unwrap();
        assert_eq!(receive(&consumer, 1).await, [40]);
    }

    async fn each_message_goes_to_one_of_the_competing_consumers(store: Store) {
        let queue = jobs(&store, Options::new().max_messages(8), 0).await;
        let mut workers = Vec::new();
        for _ in 0..3 {
            let consumer = queue.consumer().await.unwrap();
            workers.push(tokio::spawn(async move { receive(&consumer, 30).await }));
        }
        queue.send_all(&numbers(0..90)).await.unwrap();
        let shares = futures::future::try_join_all(workers).await.unwrap();
        assert_eq!(sorted(shares.concat()), numbers(0..90));
    }

    async fn higher_priorities_go_first_and_each_keeps_its_order(store: Store) {
        let queue = jobs(&store, Options::new().priority_by(|n: &u64| (n % 10) as u8), 0).await;
        queue.send_all(&[10, 5, 20, 9, 15, 30]).await.unwrap();
        let consumer = queue.consumer().await.unwrap();
        assert_eq!(receive(&consumer, 4).await, [9, 5, 15, 10]);
        queue.send(&19).await.unwrap();
        // JetStream confirms a message before its consumers know of it.
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        assert_eq!(receive(&consumer, 3).await, [19, 20, 30]);
    }

    async fn a_consumer_selects_by_subject_and_the_rest_stay(store: Store) {
        let queue = jobs(&store, by_parity(), 6).await;
        let odd = queue.consumer_matching("*.odd").await.unwrap();
        let first = odd.recv().await.unwrap();
        assert_eq!(first.subject(), "number.odd");
        assert_eq!(first.ack().await.unwrap(), 1);
        assert_eq!(receive(&odd, 2).await, [3, 5]);
        assert!(is_empty(&odd).await);
        assert_eq!(receive(&queue.consumer_matching("number.even").await.unwrap(), 3).await, [0, 2, 4]);
    }

    async fn a_full_queue_refuses_or_waits_until_an_acknowledgement(store: Store) {
        let queue = jobs(&store, Options::new().max_messages(2), 2).await;
        assert_refused(queue.try_send(&7).await, Kind::Full, &["queue `jobs`"]);
        let consumer = queue.consumer().await.unwrap();
        let first = consumer.recv().await.unwrap();
        let mut send = std::pin::pin!(queue.send(&2));
        assert!(waits(&mut send).await);
        first.ack().await.unwrap();
        send.await.unwrap();
        assert_eq!(receive(&consumer, 2).await, [1, 2]);
        assert!(is_empty(&consumer).await);
    }

    async fn bytes_are_limited_and_a_message_that_can_never_fit_is_refused(store: Store) {
        let options = Options::with_codec(Codec::bytes()).max_bytes(10_000);
        let queue = store.queue_with("blobs", options).await.unwrap();
        assert_refused(queue.send(&vec![0; 10_001]).await, Kind::TooLarge, &["`blobs`", "bytes"]);
        queue.send_all(&[vec![1; 4000], vec![2; 4000]]).await.unwrap();
        assert_refused(queue.try_send(&vec![3; 4000]).await, Kind::Full, &["`blobs`"]);
        assert_eq!(receive(&queue.consumer().await.unwrap(), 1).await, [vec![1; 4000]]);
        queue.send(&vec![3; 4000]).await.unwrap();
    }

    async fn limits_stay_with_the_queue_until_a_handle_states_others(store: Store) {
        jobs(&store, Options::new().max_messages(1), 1).await;
        let queue = store.queue::<u64>("jobs").await.unwrap();
        assert_refused(queue.try_send(&1).await, Kind::Full, &[]);
        jobs(&store, Options::new().max_messages(2), 0).await;
        queue.try_send(&1).await.unwrap();
    }

    async fn a_message_that_is_dropped_or_retried_comes_again(store: Store) {
        let queue = jobs(&store, Options::new(), 1).await;
        let (one, other) = (queue.consumer().await.unwrap(), queue.consumer().await.unwrap());
        let delivery = one.recv().await.unwrap();
        assert!(is_empty(&other).await);
        drop((one, delivery));
        other.recv().await.unwrap().retry("not now").await.unwrap();
        let delivery = other.recv().await.unwrap();
        assert_eq!((*delivery, delivery.attempt()), (0, 3));
    }

    async fn a_cancelled_recv_loses_nothing(store: Store) {
        let queue = jobs(&store, Options::new(), 20).await;
        let (consumer, mut got) = (queue.consumer().await.unwrap(), Vec::new());
        for _ in 0..20 {
            if let Some(delivery) = futures::FutureExt::now_or_never(consumer.recv()) {
                got.push(delivery.unwrap().ack().await.unwrap());
            }
        }
        got.extend(receive(&consumer, 20 - got.len()).await);
        assert_eq!(sorted(got), numbers(0..20));
    }

    async fn the_last_retry_goes_to_the_dead_letters_with_its_cause(store: Store) {
        let queue = jobs(&store, by_parity().max_attempts(2), 1).await;
        let consumer = queue.consumer().await.unwrap();
        for cause in ["first", "second\nline"] {
            consumer.recv().await.unwrap().retry(cause).await.unwrap();
        }
        let letter = only(queue.dead_letters().await).await;
        assert_eq!((letter.bytes(), letter.cause()), (&b"0"[..], "second\nline"));
        assert_eq!((letter.attempts(), letter.subject()), (2, "number.even"));
        assert_eq!(queue.backlog().await.unwrap(), 0);
    }

    async fn a_rejected_message_goes_to_the_dead_letters_at_once(store: Store) {
        let queue = jobs(&store, Options::new(), 1).await;
        queue.consumer().await.unwrap().recv().await.unwrap().reject("never").await.unwrap();
        assert_eq!(only(queue.dead_letters().await).await.cause(), "never");
    }

    async fn what_does_not_decode_goes_to_the_dead_letters_with_its_bytes(store: Store) {
        let raw = store.queue_with("jobs", Options::with_codec(Codec::bytes())).await.unwrap();
        raw.send_all(&[b"\xff\n{".to_vec(), b"7".to_vec()]).await.unwrap();
        let queue = store.queue::<u64>("jobs").await.unwrap();
        assert_eq!(receive(&queue.consumer().await.unwrap(), 1).await, [7]);
        let letter = only(queue.dead_letters().await).await;
        assert_eq!(letter.bytes(), b"\xff\n{");
        assert_mentions(letter.cause(), &["does not decode", "line 1"]);
    }

    async fn a_trigger_acknowledges_and_its_errors_and_panics_are_retried(store: Store) {
        let queue = jobs(&store, Options::new().max_attempts(2), 3).await;
        let (done, mut results) = tokio::sync::mpsc::unbounded_channel();
        let mut failures = 0;
        let trigger = queue.consumer().await.unwrap().trigger(move |n| {
            failures += u32::from(n == 1);
            assert!(n != 1 || failures == 1, "bad number");
            std::future::ready(if n == 1 { Err("not yet") } else { done.send(n).or(Err("gone")) })
        });
        assert_eq!([results.recv().await, results.recv().await], [Some(0), Some(2)]);
        assert_mentions(only(queue.dead_letters().await).await.cause(), &["bad number"]);
        trigger.stop().await.unwrap();
        assert_eq!(queue.backlog().await.unwrap(), 0);
    }

    async fn bad_names_settings_and_items_are_refused(store: Store) {
        for name in ["", "a.b", "a b", "é", &"x".repeat(65)] {
            assert_refused(store.queue::<u64>(name).await, Kind::Invalid, &["name", name]);
        }
        let new = Options::<u64>::new;
        for options in [new().max_messages(0), new().max_bytes(0), new().max_attempts(0)] {
            assert_refused(store.queue_with("q", options).await, Kind::Invalid, &["at least 1"]);
        }
        let queue = store.queue_with("q", Options::new().subject_by(String::clone)).await.unwrap();
        for subject in [".", "a..b", "a b", "a.*", ">", &"x".repeat(256)] {
            let items = ["fine".into(), subject.into()];
            assert_refused(queue.send_all(&items).await, Kind::Invalid, &["`q`", "subject"]);
        }
        assert_eq!(queue.backlog().await.unwrap(), 0);
        for pattern in ["", "a.", ">.a", "a*", "a.>.>"] {
            assert_refused(queue.consumer_matching(pattern).await, Kind::Invalid, &["pattern"]);
        }
        let ranked = store.queue_with("ranked", new().priority_by(|_| 10)).await.unwrap();
        assert_refused(ranked.send(&1).await, Kind::Invalid, &["priority 10"]);
        let maps = store.queue("maps").await.unwrap();
        let map = std::collections::BTreeMap::from([((1, 2), 3)]);
        assert_refused(maps.send(&map).await, Kind::Invalid, &["`maps`", "cannot be encoded"]);
    }
}
