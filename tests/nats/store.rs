//! What is particular to JetStream as a store. `suite` has what every store must do.

use teejoin::messaging::Codec;
use teejoin::{Checkpoint, SavedState};

use super::suite::{
    Kind, Options, Store, assert_refused, by_parity, jobs, numbers, receive, states,
};
use super::*;

/// Adds each item to a text that it saves, and sends the text's length.
#[derive(Stage, Default)]
#[stage(on_checkpoint = save, on_restore = restore)]
struct Append {
    #[input(on_text)]
    input: Input<String>,
    #[output]
    out: Output<usize>,
    text: String,
}

impl Append {
    fn on_text(&mut self, text: String) -> StageResult {
        self.text += &text;
        self.out.emit(self.text.len());
        Ok(())
    }

    fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        checkpoint.save(&self.text)
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        self.text = saved.read()?;
        Ok(())
    }
}

#[tokio::test]
async fn the_servers_size_limit_refuses_a_message_but_not_a_state() {
    watched(async {
        let server = Server::with_settings("max_payload: 4096").await;
        let context = server.connect().await;
        let store = Store::jetstream(&context, "s", 1).await.unwrap();
        let queue = store.queue_with("q", Options::with_codec(Codec::bytes())).await.unwrap();
        assert_refused(queue.send(&vec![0; 4038]).await, Kind::TooLarge, &["`q`", "max_payload"]);
        queue.send(&vec![0; 4037]).await.unwrap();

        for run in 1..=3 {
            let p = Pipeline::new().checkpoints(&store, "big");
            let lengths = p.iter(["x".repeat(10_000)]).through("append", Append::default());
            let lengths = lengths.collect::<Vec<_>>();
            p.run().await.unwrap();
            assert_eq!(lengths.get().unwrap(), [run * 10_000]);
        }
        assert_eq!(
            stored(&context, "teejoin_states_s_pbig").await,
            15 + 1 + 1,
            "parts, description and index"
        );
    })
    .await;
}

#[tokio::test]
async fn what_the_server_cannot_do_without_loss_is_refused() {
    watched(async {
        let server = Server::start().await;
        let context = server.connect().await;
        assert_refused(Store::jetstream(&context, "a.b", 1).await, Kind::Invalid, &["name"]);
        let store = Store::jetstream(&context, "s", 1).await.unwrap();
        let queue = jobs(&store, by_parity(), 4).await;
        let lower = store.queue_with("jobs", Options::<u64>::new().max_messages(3)).await;
        assert_refused(lower, Kind::Invalid, &["`jobs`", "holds 4"]);

        let odd = queue.consumer_matching("*.odd").await.unwrap();
        let held = odd.recv().await.unwrap();
        assert_refused(queue.consumer().await, Kind::Invalid, &["`jobs`", "same subjects"]);
        held.ack().await.unwrap();
        assert_eq!(receive(&queue.consumer().await.unwrap(), 2).await, [0, 2]);
        assert_eq!(receive(&odd, 1).await, [3]);
    })
    .await;
}

#[tokio::test]
async fn messages_and_states_outlive_a_server() {
    watched(async {
        let mut cluster = Cluster::start().await;
        let store = Store::jetstream(&cluster.connect().await, "s", 3).await.unwrap();
        let queue = jobs(&store, Options::new(), 50).await;
        let consumer = queue.consumer().await.unwrap();
        assert_eq!(states::add(&store, "one", "total", 1).await.unwrap(), 1);
        let mut seen = BTreeSet::from_iter(receive(&consumer, 20).await);
        cluster.kill_leader_of("teejoin_states_s_pone").await;
        queue.send_all(&numbers(50..100)).await.unwrap();
        assert_eq!(states::add(&store, "one", "total", 2).await.unwrap(), 3);
        while seen.len() < 100 {
            seen.extend(receive(&consumer, 1).await);
        }
        assert!(seen.into_iter().eq(0..100));
    })
    .await;
}

#[tokio::test]
async fn an_endless_run_outlasts_an_outage_that_is_longer_than_the_stores_attempts() {
    watched(async {
        let (mut server, (log, _guard)) = (Server::start().await, warnings());
        let mut context = server.connect().await;
        context.set_timeout(500 * MILLI);
        let store = Store::jetstream(&context, "s", 1).await.unwrap();
        let (queue, p) = (jobs(&store, Options::new(), 0).await, Pipeline::new());
        let p = p.checkpoints(&store, "one");
        let (sender, items) = p.sender();
        items.through("total", states::Total::default()).send_to(&queue);
        let mut totals = p.consume(queue.consumer().await.unwrap()).receiver();
        let running = p.start().await.unwrap();
        running.ready().await.unwrap();
        server.kill();
        sender.send(5).await.unwrap();
        let is_reported = |line: &&String| line.contains("the store is down");
        eventually(async || log.entries().iter().filter(is_reported).count() >= 2).await;
        server.restart().await;
        sender.send(2).await.unwrap();
        assert_eq!(next(&mut totals, 2).await, [5, 7]);
        let (stopped, rest) = tokio::join!(running.shutdown(MINUTE), totals.count());
        assert_eq!((stopped.map(drop).unwrap(), rest), ((), 0));
        assert_eq!(states::add(&store, "one", "total", 0).await.unwrap(), 7);
    })
    .await;
}
