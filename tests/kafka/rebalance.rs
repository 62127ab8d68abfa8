//! Members that come and go.

use std::collections::BTreeSet;

use rdkafka::ClientConfig;
use teejoin::Running;
use teejoin::connect::kafka::Source;

use crate::cluster::*;
use crate::support::*;

async fn member(config: &ClientConfig, log: &Log) -> Running {
    let p = pipeline();
    note(numbers(&p, Source::new(config, [TOPIC])), log);
    p.start().await.unwrap()
}

/// Adds four messages at a time, from `next` on, until `log` has one. Returns the next number.
async fn fill_until_read(cluster: &Cluster, mut next: u64, log: &Log) -> u64 {
    while log.entries().is_empty() {
        cluster.fill(next..next + 4, 4).await;
        next += 4;
    }
    next
}

async fn join_and_leave(cluster: &Cluster, strategy: &str) {
    let mut config = cluster.group();
    config.set("partition.assignment.strategy", strategy);
    let logs = [Log::default(), Log::default()];
    let first = member(&config, &logs[0]).await;
    let next = fill_until_read(cluster, 0, &logs[0]).await;
    let second = member(&config, &logs[1]).await;
    let next = fill_until_read(cluster, next, &logs[1]).await;
    first.shutdown(HOUR).await.unwrap();
    cluster.fill(next..next + 40, 4).await;
    cluster.until_committed(next as i64 + 40).await;
    second.shutdown(HOUR).await.unwrap();
    let seen: BTreeSet<_> = logs.iter().flat_map(sorted).collect();
    assert_eq!(Vec::from_iter(seen), range(0..next + 40));
}

on_a_cluster! {
    async fn an_eager_rebalance_loses_nothing(cluster, _) {
        join_and_leave(cluster, "range").await;
    }

    async fn a_cooperative_rebalance_loses_nothing(cluster, _) {
        join_and_leave(cluster, "cooperative-sticky").await;
    }

    async fn a_handover_commits_the_messages_under_way_so_none_repeats(cluster, _) {
        cluster.fill(0..40, 4).await;
        let mut config = cluster.group();
        config.set("partition.assignment.strategy", "cooperative-sticky");
        let (p, read, log) =
            (Pipeline::new().checkpoint_interval(HOUR), Log::default(), Log::default());
        let [held, free] = numbers(&p, Source::new(&config, [TOPIC])).broadcast();
        note(free, &read);
        note(held.batch(1_000, HOUR).flat_map(|batch| batch), &log);
        let first = p.start().await.unwrap();
        until(|| read.entries().len() == 40).await;
        // The mock begins another rebalance, and refuses commits, if a member asks for its share
        // later than the leader gives them out. The leader needs one more round trip.
        cluster.mock.broker_round_trip_time(1, 300 * MILLI).unwrap();

        let later = Log::default();
        let second = member(&config, &later).await;
        until(|| log.entries().len() == 40).await;
        fill_until_read(cluster, 40, &later).await;
        assert!(sorted(&later)[0] >= 40, "{:?}", sorted(&later));
        first.abort();
        second.abort();
    }

    async fn a_late_checkpoint_does_not_move_a_partition_that_has_gone(cluster, warnings) {
        cluster.fill(0..40, 4).await;
        let mut config = cluster.group();
        config.set("partition.assignment.strategy", "cooperative-sticky");
        let p = pipeline();
        let mut slow = numbers(&p, Source::new(&config, [TOPIC]).timeout(300 * MILLI)).receiver();
        let first = p.start().await.unwrap();
        take(&mut slow, 1).await;
        // A partition that had nothing under way would be handed over cleanly.
        until(|| counts(&first.summary(), "read_kafka#1").1 == 40).await;

        let later = Log::default();
        let second = member(&config, &later).await;
        warnings.until_one_says("the next owner will repeat").await;
        until(|| later.entries().len() == 20).await;
        cluster.fill(40..80, 4).await;
        cluster.until_committed(40).await;
        // Its checkpoints now commit, and cover the first half of the partitions that went.
        tokio::spawn(slow.count());
        cluster.until_committed(80).await;
        first.abort();
        second.abort();
    }

    async fn a_full_pipeline_stays_in_its_group(cluster, _) {
        cluster.fill(0..200, 1).await;
        let mut config = cluster.group();
        config.set("max.poll.interval.ms", "3000");
        let p = pipeline();
        let mut items = numbers(&p, Source::new(&config, [TOPIC]).max_unacknowledged(20)).receiver();
        let running = p.start().await.unwrap();
        let mut read = take(&mut items, 5).await;
        // The client keeps this interval on a clock of its own.
        tokio::time::sleep(5 * SECOND).await;
        assert_eq!(counts(&running.summary(), "read_kafka#1").1, 20);
        read.extend(take(&mut items, 195).await);
        assert_eq!(read, range(0..200));
    }
}
