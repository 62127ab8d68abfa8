//! Items, backpressure and the end on a remote pipe.

use std::sync::atomic::{AtomicU64, Ordering};

use futures::future::join_all;

use super::*;

pub async fn write<T: Send + 'static>(
    items: impl IntoIterator<Item = T, IntoIter: Send + 'static>,
    pipe: &RemotePipe<T>,
    place: usize,
) -> Result<(), teejoin::Error> {
    let p = Pipeline::new();
    p.iter(items).write_remote(pipe.writer(place));
    p.run().await.map(drop)
}

pub async fn read<T: Send + 'static>(
    pipe: &RemotePipe<T>,
    place: usize,
) -> Result<Vec<T>, teejoin::Error> {
    let p = Pipeline::new().checkpoint_interval(HOUR);
    let items = p.read_remote(pipe.reader(place)).collect::<Vec<_>>();
    p.run().await?;
    items.get()
}

#[tokio::test]
async fn items_cross_in_order_and_then_the_end_at_any_capacity_and_size_of_pack() {
    watched(async {
        let server = Server::start().await;
        let context = server.connect().await;
        for (capacity, pack, count) in [(1, 1, 50), (2, 7, 500), (256, 1024, 50_000), (4, 4, 0)] {
            let pipe = RemotePipe::new(&context, "p").capacity(capacity).pack(pack);
            let (written, items) = tokio::join!(write(0..count, &pipe, 0), read(&pipe, 0));
            assert_eq!((written.unwrap(), items.unwrap()), ((), Vec::from_iter(0..count)));
            assert_eq!(stored(&context, "teejoin_pipe_p").await, 1, "only the end stays");
            assert!(pipe.delete().await.unwrap() && !pipe.delete().await.unwrap());
        }
    })
    .await;
}

#[tokio::test]
async fn a_writer_waits_for_a_reader_that_has_not_come() {
    watched(async {
        let server = Server::start().await;
        let context = server.connect().await;
        let pipe = RemotePipe::new(&context, "p").capacity(3).pack(10);
        let made = Arc::new(AtomicU64::new(0));
        let counter = Arc::clone(&made);
        let p = Pipeline::new().capacity(10);
        p.iter(0..2000)
            .map(move |_| counter.fetch_add(1, Ordering::Relaxed))
            .write_remote(pipe.writer(0));
        let running = p.start().await.unwrap();
        eventually(async || stored(&context, "teejoin_pipe_p").await == 3).await;
        assert!(tokio::time::timeout(300 * MILLI, running.wait()).await.is_err());
        assert_eq!(stored(&context, "teejoin_pipe_p").await, 3);
        assert!(made.load(Ordering::Relaxed) < 100);
        assert_eq!(read(&pipe, 0).await.unwrap(), Vec::from_iter(0..2000));
        running.wait().await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_batch_that_never_fills_does_not_stop_the_writer() {
    watched(async {
        let server = Server::start().await;
        let pipe = RemotePipe::new(&server.connect().await, "p").capacity(4).pack(1);
        let p = Pipeline::new().checkpoint_interval(HOUR);
        let count = p.read_remote(pipe.reader(0)).batch(1000, HOUR).flat_map(|batch| batch).count();
        tokio::try_join!(write(0..40, &pipe, 0), p.run()).unwrap();
        assert_eq!(count.get().unwrap(), 40);
    })
    .await;
}

#[tokio::test]
async fn each_key_goes_to_one_reader_in_the_order_of_each_writer() {
    watched(async {
        let server = Server::start().await;
        let pipe = RemotePipe::<(u64, usize, u64)>::new(&server.connect().await, "p");
        let pipe = pipe.writers(2).readers(3).capacity(4).pack(50).by_key(|item| item.0);
        let writers = (0..2).map(|w| write((0..3000).map(move |n| (n % 30, w, n)), &pipe, w));
        let (written, lanes) =
            tokio::join!(join_all(writers), join_all((0..3).map(|r| read(&pipe, r))));
        written.into_iter().for_each(Result::unwrap);
        let (mut keys, mut total) = (0, 0);
        for lane in lanes.into_iter().map(Result::unwrap) {
            let of_writer = |w| lane.iter().filter(move |item| item.1 == w).map(|item| item.2);
            assert!(!lane.is_empty() && of_writer(0).is_sorted() && of_writer(1).is_sorted());
            keys += BTreeSet::from_iter(lane.iter().map(|item| item.0)).len();
            total += lane.len();
        }
        assert_eq!((keys, total), (30, 6000));
    })
    .await;
}

#[tokio::test]
async fn without_a_key_the_items_go_round_a_reader_that_is_away() {
    watched(async {
        let server = Server::start().await;
        let pipe = RemotePipe::new(&server.connect().await, "p").readers(2).capacity(4).pack(10);
        let (written, present) = tokio::join!(write(0..2000, &pipe, 0), read(&pipe, 1));
        written.unwrap();
        let mut all = read(&pipe, 0).await.unwrap();
        assert!((1..=40).contains(&all.len()), "{all:?}");
        all.extend(present.unwrap());
        all.sort_unstable();
        assert_eq!(all, Vec::from_iter(0..2000));
    })
    .await;
}

#[tokio::test]
async fn either_end_can_be_shut_down_and_replaced_with_no_repeat_and_no_early_end() {
    watched(async {
        let server = Server::start().await;
        let pipe = RemotePipe::new(&server.connect().await, "p");
        let (writing, reading) = (Pipeline::new(), Pipeline::new());
        let (sender, items) = writing.sender();
        items.write_remote(pipe.writer(0));
        let mut items = reading.read_remote(pipe.reader(0)).receiver();
        let (writing, reading) = tokio::try_join!(writing.start(), reading.start()).unwrap();
        sender.send(1).await.unwrap();
        writing.shutdown(MINUTE).await.unwrap();
        assert_eq!(items.recv().await, Some(1));
        let (stopped, rest) = tokio::join!(reading.shutdown(MINUTE), items.count());
        assert_eq!((stopped.is_ok(), rest), (true, 0));

        write([2], &pipe, 0).await.unwrap();
        assert_eq!(read(&pipe, 0).await.unwrap(), [2]);
        // Those that rejoin after the end have nothing to do.
        write([], &pipe, 0).await.unwrap();
        assert!(read(&pipe, 0).await.unwrap().is_empty());
        assert_mentions(write([3], &pipe, 0).await.unwrap_err(), &["`p` has ended", "delete"]);
    })
    .await;
}
