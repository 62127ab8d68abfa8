//! What the memory and SQLite stores promise beyond the rest.

use std::collections::BTreeSet;

use teejoin::messaging::{Attachment, Codec, Consumer, Delivery, Error, Queue, Topic};

use crate::suite::*;

const _: fn() = || {
    fn shared<T: Send + Sync>() {}
    type Item = std::cell::Cell<u8>;
    shared::<(Store, Queue<Item>, Topic<Item>, Consumer<Item>, Delivery<u8>, Attachment, Error)>();
};

on_each_store! {
    async fn random_operations_match_a_model(store: Store) {
        let options = by_parity().priority_by(|n| (n % 3) as u8).max_messages(6);
        let queue = jobs(&store, options, 0).await;
        let consumers =
            [queue.consumer().await, queue.consumer_matching("*.odd").await].map(Result::unwrap);
        let (mut waiting, mut held) = (BTreeSet::new(), Vec::<Delivery<u64>>::new());
        let (mut random, place) = (fastrand::Rng::with_seed(5), |n: u64| (2 - n % 3, n));
        for n in 0..1500 {
            match random.u8(..10) {
                0..2 => {
                    let has_room = waiting.len() + held.len() < 6;
                    assert_eq!(queue.try_send(&n).await.is_ok(), has_room);
                    waiting.extend(has_room.then_some(place(n)));
                }
                2..6 => {
                    let only_odd = random.bool();
                    let mut in_order = waiting.iter().map(|&(_, n)| n);
                    let expected = in_order.find(|n| !only_odd || n % 2 == 1);
                    let delivery = consumers[usize::from(only_odd)].try_recv().await.unwrap();
                    assert_eq!(delivery.as_deref().copied(), expected, "step {n}");
                    waiting.retain(|&(_, n)| Some(n) != expected);
                    held.extend(delivery);
                }
                _ if held.is_empty() => {}
                6 => assert!(waiting.insert(place(*held.swap_remove(random.usize(..held.len()))))),
                _ => drop(held.swap_remove(random.usize(..held.len())).ack().await.unwrap()),
            }
        }
    }

    async fn neither_a_cancelled_recv_nor_an_early_end_uses_an_attempt(store: Store) {
        let queue = jobs(&store, Options::new(), 5).await;
        let (p, consumer) = (Pipeline::new(), queue.consumer().await.unwrap());
        p.consume(queue.consumer().await.unwrap()).take(2).count();
        p.run().await.unwrap();
        let delivery = match futures::FutureExt::now_or_never(consumer.recv()) {
            Some(delivery) => delivery,
            None => consumer.recv().await,
        };
        assert_eq!(delivery.unwrap().attempt(), 1);
    }

    async fn subscribers_of_one_name_compete_and_cannot_be_unsubscribed(store: Store) {
        let topic = store.topic::<u64>("news").await.unwrap();
        let attach = async || topic.subscribe_with(Subscription::new().durable("a")).await.unwrap();
        let (one, other) = (attach().await, attach().await);
        topic.publish_all(&[0, 1]).await.unwrap();
        assert_eq!([receive(&one, 1).await, receive(&other, 1).await], [[0], [1]]);
        assert_refused(topic.unsubscribe("a").await, Kind::Invalid, &["`a` is attached"]);
    }

    async fn a_lossy_subscriber_keeps_within_the_bytes_and_what_it_holds(store: Store) {
        let topic = store.topic_with("news", Options::<u64>::new().max_bytes(6)).await.unwrap();
        let lossy = topic.subscribe_with(Subscription::new().keep_latest(100)).await.unwrap();
        topic.publish(&10).await.unwrap();
        let held = lossy.recv().await.unwrap();
        topic.publish_all(&numbers(11..20)).await.unwrap();
        drop(held);
        assert_eq!((receive(&lossy, 3).await, lossy.lost().await.unwrap()), (vec![10, 18, 19], 7));
    }

    async fn an_empty_message_is_one_and_a_codec_may_panic_on_it(store: Store) {
        let codec = Codec::new(|bytes: &Vec<u8>| Ok(bytes.clone()), |bytes| Ok(vec![bytes[0]]));
        let queue = store.queue_with("jobs", Options::with_codec(codec)).await.unwrap();
        queue.send_all(&[vec![], vec![1]]).await.unwrap();
        assert_eq!(receive(&queue.consumer().await.unwrap(), 1).await, [[1]]);
        let letter = only(queue.dead_letters().await).await;
        assert_eq!(
            (letter.bytes(), letter.cause()),
            (&[][..], "it does not decode: the codec panicked")
        );
    }
}
