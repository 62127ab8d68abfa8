//! Feeds, and when a source ends.

use crate::support::*;

/// Reads one connection after another.
#[derive(Stage, Default)]
#[stage(on_start = connect)]
struct Reconnect {
    #[feed(on_item, on_end = on_lost)]
    connection: Feed<u64>,
    #[output]
    out: Output<u64>,
    spares: Vec<Feed<u64>>,
    log: Log,
}

impl Reconnect {
    fn connect(&mut self) -> StageResult {
        self.connection = self.spares.pop().unwrap_or_default();
        Ok(())
    }

    async fn on_item(&mut self, n: u64) -> StageResult {
        Ok(self.out.send(n).await?)
    }

    fn on_lost(&mut self) -> StageResult {
        self.log.note("lost")?;
        self.connect()
    }
}

on_both_runtimes!(
    async fn a_feed_can_be_set_at_the_start_and_again_when_it_ends() {
        for p in pipelines() {
            let spares = vec![Feed::iter(3..6), Feed::iter([]), Feed::stream(stream::iter(0..3))];
            let log = Log::default();
            let source =
                p.add("source", Reconnect { spares, log: log.clone(), ..Reconnect::default() });
            let all = source.out.collect::<Vec<_>>();
            p.run().await.unwrap();
            assert_eq!(all.get().unwrap(), [0, 1, 2, 3, 4, 5]);
            assert_eq!(log.entries(), ["lost"; 3]);
        }
    }

    async fn a_feed_that_a_shutdown_stops_does_not_reconnect() {
        let (p, log) = (Pipeline::new(), Log::default());
        let spares = vec![Feed::stream(stream::pending())];
        p.add("source", Reconnect { spares, log: log.clone(), ..Reconnect::default() })
            .out
            .for_each(drop);
        let running = p.start().await.unwrap();
        running.ready().await.unwrap();
        running.shutdown(HOUR).await.unwrap();
        assert!(log.entries().is_empty());
    }

    async fn an_auxiliary_source_stops_after_the_last_of_the_others() {
        let p = Pipeline::new().capacity(2);
        let (sender, flow) = p.sender::<u64>();
        flow.merge(p.iter([1])).for_each(drop);
        let mut clock = p.iter(0_u64..).auxiliary().receiver();
        let running = p.start().await.unwrap();
        assert_eq!(clock.by_ref().take(500).count().await, 500);
        drop(sender);
        clock.count().await;
        running.wait().await.unwrap();
    }

    async fn auxiliary_sources_with_no_others_run_to_their_end() {
        let p = Pipeline::new().capacity(2);
        p.iter(0..1).auxiliary().merge(p.iter(0..500).auxiliary()).for_each(drop);
        assert_eq!(counts(&p.run().await.unwrap(), "for_each#1").0, 501);
    }
);

on_a_paused_clock!(
    async fn a_stream_is_read_one_item_ahead_of_a_full_pipe() {
        let (p, read) = (Pipeline::new().capacity(4), Log::default());
        let log = read.clone();
        let _unread = p.stream(stream::iter(0..).inspect(move |n| log.note(n).unwrap())).receiver();
        let _running = p.start().await.unwrap();
        tokio::time::sleep(SECOND).await;
        assert_eq!(read.entries().len(), 5);
    }
);

/// Fails at its first item.
#[derive(Stage, Default)]
struct Choke {
    #[feed(on_item)]
    items: Feed<u64>,
}

impl Choke {
    fn on_item(&mut self, _: u64) -> StageResult {
        Err("choked".into())
    }
}

/// A channel that has accepted `count` items.
fn filled(count: u64) -> tokio::sync::mpsc::Receiver<u64> {
    let (sender, receiver) = tokio::sync::mpsc::channel(100);
    (0..count).for_each(|n| sender.try_send(n).unwrap());
    receiver
}

/// Endless numbers, with an entry in `read` for each.
fn noted(read: &Log) -> impl Iterator<Item = u64> + use<> {
    let read = read.clone();
    (0..).inspect(move |n| read.note(n).unwrap())
}

on_a_paused_clock!(
    async fn what_a_finished_stage_has_read_ahead_counts_as_dropped() {
        let sources: [fn(&Pipeline, &Log) -> Flow<u64>; 3] = [
            |p, read| p.iter(noted(read)),
            |p, read| p.stream(stream::iter(noted(read))),
            |p, read| p.iter([noted(read)]).flatten(),
        ];
        for source in sources {
            let (p, read) = (Pipeline::new().capacity(2), Log::default());
            let mut out = source(&p, &read).named("source").receiver();
            let running = p.start().await.unwrap();
            out.recv().await.unwrap();
            tokio::time::sleep(SECOND).await;
            drop(out);
            let dropped = running.wait().await.unwrap().stage("source").unwrap().dropped();
            assert_eq!((read.entries().len(), dropped), (4, 3));
        }
    }

    async fn what_an_aborted_run_has_read_ahead_counts_as_undelivered() {
        let (p, read) = (Pipeline::new().capacity(2), Log::default());
        p.iter(noted(&read)).through("stuck", Then::stuck()).count();
        let running = p.start().await.unwrap();
        tokio::time::sleep(SECOND).await;
        let error = running.shutdown(SECOND).await.unwrap_err();
        assert_eq!((read.entries().len(), error.undelivered()), (4, 4));
    }

    async fn what_a_restart_leaves_in_a_feed_counts_as_dropped() {
        let (p, mut counts) = (Pipeline::new(), [5, 0].into_iter());
        let choke = move || Choke { items: Feed::channel(filled(counts.next().unwrap())) };
        p.add("choke", teejoin::Restart::new(teejoin::Retry::attempts(2), choke));
        assert_eq!(p.run().await.unwrap().stage("choke").unwrap().dropped(), 4);
    }
);
