//! A server that is down, crashes or keeps a batch waiting.

use teejoin::Retry;
use teejoin::connect::postgres::Database;
use teejoin::connect::postgres::tokio_postgres::NoTls;

use crate::connectors::acknowledging;
use crate::support::*;

const NUMBERS: &str = "create table numbers (n bigint)";
const LOCK: &str = "begin; lock table numbers";
const TOTALS: &str = "select count(*) || ' ' || count(distinct n) from numbers";

on_a_server! {
    async fn a_checkpoint_waits_for_a_batch_that_a_crash_interrupts(server, warnings) {
        // Writers wait for this lock only once they have rows, so the stage can start.
        server
            .sql(&format!(
                "{NUMBERS}; alter table numbers add check (pg_advisory_xact_lock(1) is not null)"
            ))
            .await;
        let _lock = server.sql("select pg_advisory_lock(1)").await;
        let (p, commits) = (Pipeline::new().checkpoint_interval(MILLI), Log::default());
        let batches = acknowledging::numbers(&p, 100, &commits).batch(50, HOUR);
        batches.insert_postgres(&server.database(), "numbers", ["n"], |n| [n]);
        let running = p.start().await.unwrap();
        server.until_a_backend_waits_for("advisory").await;
        server.crash();
        warnings.until_one_says("cannot insert rows 1 to 50").await;
        assert_eq!(commits.entries(), [""; 0]);
        server.start();
        until(|| commits.entries().contains(&"100".into())).await;
        assert_eq!(server.value(TOTALS).await, "100 100");
        running.shutdown(HOUR).await.unwrap();
    }

    async fn an_attempt_that_timed_out_never_commits(server, warnings) {
        server.sql(NUMBERS).await;
        let p = Pipeline::new();
        let (sender, batches) = p.sender::<Vec<i64>>();
        batches.insert_postgres(&server.database().timeout(SECOND), "numbers", ["n"], |n| [n]);
        let running = p.start().await.unwrap();
        running.ready().await.unwrap();
        let lock = server.sql(LOCK).await;
        sender.send(vec![1]).await.unwrap();
        warnings.until_one_says("no answer within").await;
        drop((lock, sender));
        running.wait().await.unwrap();
        server.sql(LOCK).await;
        assert_eq!(server.value(TOTALS).await, "1 1");
    }

    async fn a_connection_closed_between_batches_is_replaced(server, warnings) {
        server.sql(NUMBERS).await;
        let p = Pipeline::new();
        let (sender, batches) = p.sender::<Vec<i64>>();
        batches.insert_postgres(&server.database(), "numbers", ["n"], |n| [n]);
        let running = p.start().await.unwrap();
        running.ready().await.unwrap();
        server.sql("select pg_terminate_backend(pid, 9000) from pg_stat_activity where query = 'COMMIT'").await;
        sender.send(vec![1, 2]).await.unwrap();
        drop(sender);
        running.wait().await.unwrap();
        warnings.until_one_says("cannot insert rows 1 to 2").await;
        assert_eq!(server.value(TOTALS).await, "2 2");
    }

    async fn an_outage_below_an_endless_source_outlasts_the_default_attempts(server, warnings) {
        server.sql(NUMBERS).await;
        let database = Database::new(server.config(), NoTls).timeout(1000 * HOUR);
        let [waiting, aborted] = [(); 2].map(|()| {
            let p = Pipeline::new();
            p.iter([vec![1_i64, 2, 3]]).endless(true).insert_postgres(&database, "numbers", ["n"], |n| [n]);
            p
        });
        server.crash();
        let (waiting, aborted) = (waiting.start().await.unwrap(), aborted.start().await.unwrap());
        // 20 attempts take at most 130 s.
        for _ in 0..100 {
            tokio::time::sleep(5 * MILLI).await;
            tokio::time::pause();
            tokio::time::advance(10 * SECOND).await;
            tokio::time::resume();
        }
        warnings.until_one_says("cannot insert rows 1 to 3").await;
        aborted.abort();
        assert_eq!(aborted.wait().await.unwrap_err().undelivered(), 3);
        server.start();
        waiting.wait().await.unwrap();
        assert_eq!(server.value(TOTALS).await, "3 3");
    }

    async fn a_server_that_is_down_is_waited_for_until_the_attempts_run_out(server, warnings) {
        server.crash();
        let p = Pipeline::new();
        let rows = p.query_postgres(&server.database(), "select 1", vec![]).count();
        let running = p.start().await.unwrap();
        warnings.until_one_says("cannot start a query").await;

        let p = Pipeline::new();
        let hasty = server.database().retry(Retry::attempts(3).backoff(MILLI, MILLI));
        p.iter([vec![1_i64]]).insert_postgres(&hasty, "numbers", ["n"], |n| [n]);
        assert_mentions(
            p.run().await.unwrap_err(),
            &["127.0.0.1", "refused", "gave up at attempt 3"],
        );

        server.start();
        running.wait().await.unwrap();
        assert_eq!(rows.get().unwrap(), 1);
    }
}
