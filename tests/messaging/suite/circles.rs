//! Runs that write to the queues which they read, and sinks whose messages go nowhere.

use teejoin::messaging::Codec;

use super::stages::{GRACE, logged, pipeline, seen};
use super::*;

async fn full(store: &Store, name: &str) -> Queue<u64> {
    let queue = store.queue_with(name, Options::new().max_messages(3)).await.unwrap();
    queue.send_all(&[1, 2, 3]).await.unwrap();
    queue
}

on_each_store! {
    async fn until_empty_leaves_what_it_has_sent_round_to_the_next_run(store: Store) {
        let (queue, p) = (jobs(&store, Options::new().max_messages(340), 300).await, pipeline());
        p.consume_until_empty(queue.consumer().await.unwrap()).map(|n| n + 1000).send_to(&queue);
        p.run().await.unwrap();
        let (p, log) = (pipeline(), Log::default());
        logged(p.consume_until_empty(queue.consumer().await.unwrap()), &log);
        p.run().await.unwrap();
        assert_eq!(seen(&log), numbers(1000..1300));
    }

    async fn until_empty_ends_when_its_messages_come_back_through_another_queue(store: Store) {
        let (there, p) = (jobs(&store, Options::new(), 5).await, pipeline());
        let back = store.queue::<u64>("back").await.unwrap();
        p.consume_until_empty(there.consumer().await.unwrap()).send_to(&back);
        p.consume_until_empty(back.consumer().await.unwrap()).send_to(&there);
        p.run().await.unwrap();
        assert_eq!(there.backlog().await.unwrap() + back.backlog().await.unwrap(), 5);
    }

    async fn until_empty_outlasts_the_sink_that_fills_its_queue(store: Store) {
        let (queue, p) = (jobs(&store, Options::new().max_messages(10), 0).await, pipeline());
        p.iter(0..50).send_to(&queue);
        let all = p.consume_until_empty(queue.consumer().await.unwrap()).collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(all.get().unwrap(), numbers(0..50));
    }

    async fn a_run_that_holds_the_messages_whose_room_it_needs_is_deadlocked(store: Store) {
        let (queue, p) = (full(&store, "jobs").await, pipeline());
        p.consume(queue.consumer().await.unwrap()).send_to(&queue).named("back");
        let error = p.run().await.unwrap_err();
        assert_eq!((error.kind(), error.stage()), (ErrorKind::Deadlock, Some("back")));
        assert_eq!((error.undelivered(), queue.backlog().await.unwrap()), (3, 3));
        assert_mentions(error, &["`jobs`", "`max_messages` of 3"]);
    }

    async fn so_are_two_chains_that_each_hold_the_room_of_the_other(store: Store) {
        let (a, b, p) = (full(&store, "a").await, full(&store, "b").await, pipeline());
        p.consume(a.consumer().await.unwrap()).send_to(&b);
        p.consume(b.consumer().await.unwrap()).send_to(&a);
        assert_eq!(p.run().await.unwrap_err().kind(), ErrorKind::Deadlock);
    }

    async fn a_wait_that_another_consumer_can_end_is_no_deadlock(store: Store) {
        let (queue, p) = (full(&store, "jobs").await, pipeline());
        let other = queue.consumer().await.unwrap();
        let held = other.recv().await.unwrap();
        let rest = p.consume_until_empty(queue.consumer().await.unwrap());
        rest.filter(|&n| n == 2).send_to(&queue);
        let running = p.start().await.unwrap();
        assert!(tokio::time::timeout(SECOND, running.wait()).await.is_err());
        held.ack().await.unwrap();
        running.shutdown(GRACE).await.unwrap();
        assert_eq!(receive(&other, 1).await, [2]);
    }

    async fn what_a_sink_could_not_store_is_undelivered(store: Store) {
        let options = Options::with_codec(Codec::bytes()).max_messages(2);
        let (queue, p) = (store.queue_with("few", options).await.unwrap(), pipeline());
        let (sender, items) = p.sender();
        items.send_to(&queue);
        for n in 0..5 {
            sender.send(vec![n]).await.unwrap();
        }
        let running = p.start().await.unwrap();
        while queue.backlog().await.unwrap() < 2 {
            tokio::time::sleep(MILLI).await;
        }
        assert_eq!(running.shutdown(SECOND).await.unwrap_err().undelivered(), 3);
    }

    async fn what_no_subscriber_wants_is_counted(store: Store) {
        let topic = store.topic_with("numbers", by_parity()).await.unwrap();
        let dropped = async || {
            let p = pipeline();
            p.iter(0..7).publish_to(&topic).named("publish");
            p.run().await.unwrap().stage("publish").unwrap().dropped()
        };
        assert_eq!(dropped().await, 7);
        let _odd = topic.subscribe_with(Subscription::new().subject("*.odd")).await.unwrap();
        assert_eq!(dropped().await, 4);
    }
}
