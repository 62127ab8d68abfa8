//! A load that replaces a table's rows.

use futures::channel::mpsc::{UnboundedSender, unbounded};
use teejoin::config::Guarantee;
use teejoin::connect::postgres::Table;

use crate::crashes::saved_file;
use crate::kit::*;
use crate::server::Server;

const OLD: &str =
    "create table numbers (n int primary key check (n < 99)); insert into numbers values (1), (9)";
const CONTENT: &str = "select string_agg(n::text, ' ' order by n) from numbers";
const HAS_WRITTEN: &str = "exists (select from pg_stat_activity where query like '%RELEASE part')";

fn replace(batches: Flow<Vec<i32>>, server: &Server) -> teejoin::Outcome<u64> {
    batches.insert_postgres(&server.database(), Table::new("numbers").replace(), ["n"], |n| [n])
}

/// Has written a batch, and its input goes on.
async fn half_done(server: &Server) -> (teejoin::Running, UnboundedSender<Vec<i32>>) {
    server.until(&format!("not {HAS_WRITTEN}")).await;
    let p = Pipeline::new();
    let (sender, batches) = unbounded();
    replace(p.stream(batches).endless(false), server);
    let running = p.start().await.unwrap();
    sender.unbounded_send(vec![1, 2]).unwrap();
    server.until(HAS_WRITTEN).await;
    assert_eq!(server.value(CONTENT).await, "1 9");
    (running, sender)
}

on_a_server! {
    async fn only_a_run_that_succeeds_replaces_the_rows(server, _) {
        server.sql(OLD).await;
        let (running, _sender) = half_done(&server).await;
        running.abort();
        running.wait().await.unwrap_err();

        let (running, _sender) = half_done(&server).await;
        assert_mentions(running.shutdown(HOUR).await.unwrap_err(), &["stopped", "numbers"]);

        let (running, sender) = half_done(&server).await;
        sender.unbounded_send(vec![3, 100]).unwrap();
        assert_mentions(running.wait().await.unwrap_err(), &["row 4 into"]);

        let (running, sender) = half_done(&server).await;
        server.sql("select pg_terminate_backend(pid, 9000) from pg_stat_activity where query like '%RELEASE part'").await;
        sender.unbounded_send(vec![3]).unwrap();
        assert_mentions(running.wait().await.unwrap_err(), &["keeps its old rows"]);

        // Another part of the run fails after the sink has finished.
        let p = Pipeline::new();
        replace(p.iter([vec![5]]), &server);
        p.iter([0]).through("late", Then::new(async |_| {
            tokio::time::sleep(200 * MILLI).await;
            Err("too bad".into())
        })).count();
        assert_mentions(p.run().await.unwrap_err(), &["too bad"]);

        let (running, sender) = half_done(&server).await;
        sender.unbounded_send(vec![3]).unwrap();
        drop(sender);
        running.wait().await.unwrap();
        assert_eq!(server.value(CONTENT).await, "1 2 3");

        let p = Pipeline::new();
        replace(p.iter([]), &server);
        p.run().await.unwrap();
        assert_eq!(server.value(CONTENT).await, "");
    }

    async fn a_file_replaces_rows_exactly_once_and_sets_bad_ones_aside(server, _) {
        server.sql(OLD).await;
        let stages = format!("
            source: {{ type: values, records: [{{ n: 9 }}, {{ n: 100 }}, {{ n: 2 }}] }}
            put: {{ type: insert_postgres, inputs: [source], url: '{}', table: numbers, columns: [n], replace: true }}
            bad: {{ type: output, inputs: [put.errors] }}", server.url());
        let folder = tempfile::tempdir().unwrap();
        for file in [file(&stages), saved_file(folder.path(), &stages)] {
            let outline = Registry::new().check(&file).await.unwrap();
            assert_eq!(outline.stages()[1].guarantee(), Some(&Guarantee::ExactlyOnce));
            assert_eq!(run(&file).await.unwrap().1.len(), 1);
            assert_eq!(server.value(CONTENT).await, "2 9");
        }
    }

    async fn an_endless_input_and_a_second_replacement_are_refused(server, _) {
        server.sql(OLD).await;
        let p = Pipeline::new();
        replace(p.iter([vec![5]]).endless(true), &server);
        assert_mentions(p.run().await.unwrap_err(), &["has no end"]);

        let p = Pipeline::new();
        replace(p.iter([vec![5]]), &server);
        replace(p.iter([vec![6]]), &server);
        assert_mentions(p.run().await.unwrap_err(), &["is replacing the rows of \"numbers\" too"]);
        assert_eq!(server.value(CONTENT).await, "1 9");
    }
}
