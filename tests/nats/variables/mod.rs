//! Shared variables in JetStream. Each `Store` has copies of its own, as a process would.

mod checkers;
mod histories;

use teejoin::messaging::Error;
use teejoin::shared::{
    Counter, CounterOp, Map, Mutable, Protocol, SharedMut, Storable, Value, Variable,
};

use super::suite::{Kind, Store, assert_refused};
use super::*;

fn variable<D: Storable + Default>(store: &Store, name: &str) -> Variable<D, Mutable> {
    Variable::new(name, D::default()).mutable().store(store).eternal()
}

async fn store_on(server: &Server) -> Store {
    Store::jetstream(&server.connect().await, "s", 1).await.unwrap()
}

#[tokio::test]
async fn without_a_quorum_calls_fail_and_a_write_is_applied_once_when_it_is_back() {
    watched(async {
        let mut cluster = Cluster::start().await;
        let store = Store::jetstream(&cluster.connect().await, "s", 3).await.unwrap();
        variable::<Counter>(&store, "n").open().await.unwrap().add(1).await.unwrap();
        let leader = cluster.leader_of("teejoin_log_s_vn_p0").await;
        let store = Store::jetstream(&cluster.servers[leader].connect().await, "s", 3).await;
        let count = variable::<Counter>(&store.unwrap(), "n").timeout(3000 * MILLI);
        let count = count.open().await.unwrap();

        // The leader is left, and does not know yet that it is alone.
        let others = [(leader + 1) % 3, (leader + 2) % 3];
        others.iter().for_each(|&other| cluster.servers[other].kill());
        let (read, write) = tokio::join!(count.get(), count.add(1));
        assert_refused(read, Kind::Unavailable, &["`n`", "quorum", "3s"]);
        assert_refused(write, Kind::OutcomeUnknown, &["`n`", "quorum", "at most once"]);
        assert_eq!(count.peek().0, 1);

        for other in others {
            cluster.servers[other].restart().await;
        }
        eventually(async || count.flush().await.is_ok()).await;
        eventually(async || count.get().await.is_ok()).await;
        assert_eq!(count.peek().0, 2);
    })
    .await;
}

#[tokio::test]
async fn a_value_over_the_size_limit_is_refused_and_the_variable_goes_on() {
    watched(async {
        let server = Server::start().await;
        let text =
            variable::<Value<String>>(&store_on(&server).await, "text").open().await.unwrap();
        assert_refused(text.set("x".repeat(1 << 20)).await, Kind::TooLarge, &["`text`", "limit"]);
        text.set("x".repeat(1_000_000)).await.unwrap();
        assert_eq!(text.get().await.unwrap().0.len(), 1_000_000);
    })
    .await;
}

#[tokio::test]
async fn snapshots_of_a_large_state_bound_the_log_for_a_late_joiner_and_a_laggard() {
    const KEYS: u64 = 150;
    const WRITES: u64 = 6 * KEYS;
    watched(async {
        let server = Server::start().await;
        let open = async || {
            variable::<Map<u64, String>>(&store_on(&server).await, "big").open().await.unwrap()
        };
        // It has a runtime of its own, which stands still until the others are done.
        let ((is_open, opened), (go_on, told)) =
            (tokio::sync::oneshot::channel(), std::sync::mpsc::channel());
        let url = server.url();
        let laggard = tokio::task::spawn_blocking(move || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let map = runtime.block_on(async {
                let store = Store::jetstream(&servers::connect(&url).await, "s", 1).await.unwrap();
                variable::<Map<u64, String>>(&store, "big").open().await.unwrap()
            });
            is_open.send(()).unwrap();
            told.recv().unwrap();
            runtime.block_on(map.get()).unwrap()
        });
        opened.await.unwrap();

        let writers = [open().await, open().await];
        let text = |write: u64| format!("{write:>10000}");
        for write in 0..WRITES {
            writers[write as usize % 2].insert(write % KEYS, text(write)).await.unwrap();
        }
        let context = server.connect().await;
        eventually(async || stored(&context, "teejoin_log_s_vbig_p0").await < WRITES / 2).await;
        // Two snapshots of 1.5 MB, each of six parts and an index, and what a rival may have left.
        eventually(async || stored(&context, "teejoin_snapshots_s_vbig_p0").await <= 4 * 7).await;

        let expected: Map<_, _> = (0..WRITES).map(|write| (write % KEYS, text(write))).collect();
        assert!(*open().await.peek() == expected);
        go_on.send(()).unwrap();
        assert!(*laggard.await.unwrap() == expected);
    })
    .await;
}

#[tokio::test]
async fn a_partitioned_map_spreads_its_keys_and_is_forgotten_whole() {
    watched(async {
        let server = Server::start().await;
        let (context, store) = (server.connect().await, store_on(&server).await);
        let open = async |store: &Store, name: &str| {
            variable::<Map<u64, u64>>(store, name).groups(4).open().await.unwrap()
        };
        let (here, there) = (open(&store, "m").await, open(&store_on(&server).await, "m").await);
        let namesake = open(&store, &format!("m{}", " *".repeat(49))).await;
        for key in 0..100 {
            here.insert(key, key * key).await.unwrap();
        }
        for group in 0..4 {
            let entries = stored(&context, &format!("teejoin_log_s_vm_p{group}")).await;
            assert!((10..60).contains(&entries), "{entries} in group {group}");
        }
        assert_eq!(there.lookup(&9).await.unwrap(), Some(81));
        assert_eq!(there.get().await.unwrap().len(), 100);

        assert!(store.forget_variable("m").await.unwrap());
        assert!(!store.forget_variable("m").await.unwrap());
        assert_refused(there.get().await, Kind::Invalid, &["`m`", "deleted"]);
        assert!(open(&store, "m").await.get().await.unwrap().is_empty());
        namesake.insert(1, 1).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn an_item_never_crosses_a_causal_pipe_ahead_of_the_write_before_it() {
    watched(async {
        let server = Server::start().await;
        let end = async || {
            let context = server.connect().await;
            let store = Store::jetstream(&context, "s", 1).await.unwrap();
            let latest = variable::<Value<u64>>(&store, "latest").protocol(Protocol::Causal);
            (RemotePipe::<u64>::new(&context, "p").causal(&store), latest.open().await.unwrap())
        };
        let ((pipe, written), (same_pipe, read)) = (end().await, end().await);
        let (writing, reading) = (Pipeline::new(), Pipeline::new());
        // Writes are batched less than items, so the items would overtake them.
        let write = move |n| written.post(n).map(|()| n).unwrap();
        writing.iter(1..=10_000).map(write).write_remote(pipe.pack(5000).writer(0));
        let in_order = reading.read_remote(same_pipe.reader(0));
        let in_order = in_order.fold(0, move |count, n| count + u64::from(read.peek().0 >= n));
        tokio::try_join!(writing.run(), reading.run()).unwrap();
        assert_eq!(in_order.get().unwrap(), 10_000);

        let heedless = Pipeline::new();
        heedless
            .read_remote(RemotePipe::<u64>::new(&server.connect().await, "p").reader(0))
            .for_each(drop);
        let refusal = heedless.run().await.unwrap_err().to_string();
        assert!(refusal.contains("causal"), "{refusal}");
    })
    .await;
}
