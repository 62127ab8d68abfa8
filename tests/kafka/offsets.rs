//! Which offsets are committed, and when.

use rdkafka::producer::FutureRecord;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use teejoin::{Restart, Retry};

use crate::cluster::*;
use crate::support::*;

on_a_cluster! {
    async fn a_clean_stop_halfway_repeats_nothing(cluster, _) {
        cluster.fill(0..10_000, 4).await;
        let log = Log::default();
        for goal in [5_000, 10_000] {
            let p = pipeline().capacity(16);
            let mut items = numbers(&p, cluster.source().max_unacknowledged(500)).receiver();
            let running = p.start().await.unwrap();
            let wanted = goal - log.entries().len();
            let mut read = take(&mut items, wanted).await;
            let (ended, rest) = tokio::join!(running.shutdown(HOUR), items.collect::<Vec<_>>());
            ended.unwrap();
            read.extend(rest);
            read.into_iter().for_each(|n| log.note(n).unwrap());
            assert_eq!(cluster.committed().await, log.entries().len() as i64);
        }
        assert_eq!(sorted(&log), range(0..10_000));
    }

    async fn the_commit_never_passes_an_unfinished_message(cluster, _) {
        cluster.fill(0..3, 1).await;
        let (p, log) = (pipeline(), Log::default());
        let [stuck, free] = numbers(&p, cluster.source()).broadcast();
        let hang = Then::new(async |n| if n == 3 { std::future::pending().await } else { Ok(n) });
        stuck.through("hang", hang).count();
        note(free, &log);
        let running = p.start().await.unwrap();
        cluster.until_committed(3).await;
        cluster.fill(3..10, 1).await;
        until(|| log.entries().len() == 10).await;
        running.abort();
        running.wait().await.unwrap_err();
        assert_eq!(cluster.committed().await, 3);

        let p = pipeline();
        let again = numbers(&p, cluster.source()).take(7).collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(again.get().unwrap(), range(3..10));
    }

    async fn a_restart_below_gets_the_uncommitted_messages_again(cluster, _) {
        cluster.fill(0..100, 1).await;
        let (p, log, failures) = (pipeline(), Log::default(), Log::default());
        let fails_once = move || {
            let failures = failures.clone();
            Then::new(move |n| {
                let fails = n == 50 && failures.entries().is_empty() && failures.note(n).is_ok();
                async move { if fails { Err("not now".into()) } else { Ok(n) } }
            })
        };
        let flaky = Restart::new(Retry::attempts(2).backoff(MILLI, MILLI), fails_once);
        note(numbers(&p, cluster.source()).through("flaky", flaky), &log);
        let running = p.start().await.unwrap();
        cluster.until_committed(100).await;
        let mut seen = sorted(&log);
        seen.dedup();
        assert_eq!(seen, range(0..100));
        running.shutdown(HOUR).await.unwrap();
    }

    async fn a_batch_larger_than_the_limit_leaves_early(cluster, _) {
        // A last batch that does not reach the limit rightly waits for its timeout, so ten spare
        // messages follow those that are taken.
        cluster.fill(0..60, 1).await;
        let p = Pipeline::new().checkpoint_interval(HOUR);
        let batches = numbers(&p, cluster.source().max_unacknowledged(10)).batch(100, HOUR);
        // Where a batch ends depends on how much the commit before it covered.
        let batches = batches.inspect(|batch| assert!(batch.len() <= 10));
        let numbers = batches.flatten().take(50).collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(numbers.get().unwrap(), range(0..50));
    }

    async fn a_refused_commit_is_tried_again(cluster, warnings) {
        cluster.fill(0..10, 1).await;
        let refusal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN;
        cluster.mock.request_errors(RDKafkaApiKey::OffsetCommit, &[refusal; 2]);
        let p = pipeline();
        numbers(&p, cluster.source()).count();
        let running = p.start().await.unwrap();
        warnings.until_one_says("will commit the Kafka offsets again").await;
        cluster.until_committed(10).await;
        running.shutdown(HOUR).await.unwrap();
    }

    async fn messages_that_retention_removed_unread_are_an_error_with_their_number(cluster, warnings) {
        cluster.fill(0..3, 1).await;
        let p = pipeline();
        numbers(&p, cluster.source()).count();
        let running = p.start().await.unwrap();
        cluster.until_committed(3).await;
        running.shutdown(HOUR).await.unwrap();
        // The mock keeps 5 MiB of a partition.
        let large: Vec<_> = (3..13).map(|n| format!("{n}{}", " ".repeat(900_000))).collect();
        cluster.send(large.iter().map(|it| FutureRecord::to(TOPIC).partition(0).payload(&**it))).await;

        let p = pipeline();
        numbers(&p, cluster.source()).count();
        let lost = "5 messages of partition 0 of \"numbers\" were never read, offsets 3 to 7";
        assert_mentions(p.run().await.unwrap_err(), &[lost, "`allow_gaps`"]);
        assert_eq!(cluster.committed().await, 3);

        let p = pipeline();
        let rest = numbers(&p, cluster.source().allow_gaps()).take(5).collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(rest.get().unwrap(), range(8..13));
        warnings.until_one_says(lost).await;
    }

    async fn a_stop_that_cannot_commit_says_so(cluster, _) {
        cluster.fill(0..10, 1).await;
        let p = Pipeline::new().checkpoint_interval(HOUR);
        let mut items = numbers(&p, cluster.source().timeout(200 * MILLI)).receiver();
        let running = p.start().await.unwrap();
        take(&mut items, 10).await;
        cluster.mock.broker_down(1).unwrap();
        let (ended, _) = tokio::join!(running.shutdown(HOUR), items.count());
        assert_mentions(ended.unwrap_err(), &["read_kafka#1", "not committed", "come again"]);
    }
}
