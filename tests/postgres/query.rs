//! The query source.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::FutureExt;
use teejoin::connect::postgres::Database;
use teejoin::connect::postgres::tokio_postgres::NoTls;
use teejoin::connect::postgres::tokio_postgres::config::SslMode;

use crate::support::*;

/// A terabyte. `made` counts the rows that the server has produced.
const ENDLESS: &str = "select nextval('made'), repeat('x', 1000), generate_series(1, 1000000000)";

on_a_server! {
    async fn rows_come_in_order_with_parameters_bound(server, _) {
        for p in pipelines() {
            let sql = "select $1::text || n from generate_series(1, $2::int) n";
            let rows =
                p.query_postgres(&server.database(), sql, vec![Box::new("'; --"), Box::new(3_000)]);
            let rows = rows.map(|row| row.get::<_, String>(0)).collect::<Vec<_>>();
            let none = p.query_postgres(&server.database(), "select where false", vec![]).count();
            p.run().await.unwrap();
            let expected: Vec<_> = (1..=3_000).map(|n| format!("'; --{n}")).collect();
            assert_eq!((rows.get().unwrap(), none.get().unwrap()), (expected, 0));
        }
    }

    async fn a_full_pipe_stops_the_server_and_closing_it_ends_the_query(server, _) {
        server.sql("create sequence made").await;
        let p = Pipeline::new();
        let mut rows = p.query_postgres(&server.database(), ENDLESS, vec![]).receiver();
        let running = p.start().await.unwrap();
        assert_eq!(rows.recv().await.unwrap().get::<_, i64>(0), 1);
        server.until_a_backend_waits_for("ClientWrite").await;
        assert_eq!(server.value("select last_value < 100000 from made").await, "true");
        drop(rows);
        running.wait().await.unwrap();
        server
            .until("not exists (select from pg_stat_activity where query like 'select next%')")
            .await;
    }

    async fn a_query_in_a_file_goes_on_when_its_options_change(server, _) {
        let file = |last: u32, options: &str| {
            let text = format!("version: 1\nsettings: {{ capacity: 4 }}\nstages:
              rows: {{ type: query_postgres, url: '{}', sql: 'select generate_series(1, {last}) n'{options} }}
              out: {{ type: output, inputs: [rows] }}", server.url());
            teejoin::config::PipelineFile::parse("p.yaml", &text).unwrap()
        };
        let mut loaded = teejoin::config::Registry::new().load(&file(5000, "")).await.unwrap();
        let mut rows = loaded.receiver("out").unwrap().map(|row| row.get("n").unwrap().to_string());
        let live = loaded.start().await.unwrap();
        assert_eq!(rows.next().await.unwrap(), "1");
        let refused = live.apply(&file(6000, ""), HOUR).await.unwrap_err();
        assert_mentions(refused, &["`reset`"]);
        let (changed, is_applied) = (file(5000, ", on_error: skip"), AtomicBool::new(false));
        // The edit begins long before the query has ended.
        let slowly = rows.then(async |n| {
            if !is_applied.load(Relaxed) {
                tokio::time::sleep(5 * MILLI).await;
            }
            n
        });
        let applying = live.apply(&changed, HOUR).inspect(|_| is_applied.store(true, Relaxed));
        let (applied, rows) = tokio::join!(applying, slowly.collect::<Vec<_>>());
        applied.unwrap();
        assert_eq!(rows, Vec::from_iter((2..=5000).map(|n| n.to_string())));
    }

    async fn a_shutdown_cuts_a_query_short(server, _) {
        server.sql("create sequence made").await;
        let p = Pipeline::new();
        p.query_postgres(&server.database(), ENDLESS, vec![]).named("rows").count();
        let running = p.start().await.unwrap();
        until(|| counts(&running.summary(), "rows").1 > 0).await;
        assert_eq!(running.shutdown(HOUR).await.unwrap().cut_short(), ["rows"]);
    }

    async fn a_failed_query_says_why_and_after_how_many_rows(server, _) {
        let mut insists_on_tls = server.config();
        insists_on_tls.ssl_mode(SslMode::Require);
        let mut misspelt = server.config();
        misspelt.dbname("postgras");
        let cases = [
            (
                server.config(),
                "select 1 / (3 - n) from generate_series(1, 5) n",
                ["after 2 rows", "by zero"],
            ),
            (server.config(), "select * from nowhere", ["nowhere", "42P01"]),
            (server.config(), "select $1::int", ["query_postgres#1", "expected 1 parameters"]),
            (misspelt, "select 1", ["/postgras", "does not exist"]),
            (insists_on_tls, "select 1", ["127.0.0.1", "server does not support TLS"]),
        ];
        for (config, sql, parts) in cases {
            let p = Pipeline::new();
            p.query_postgres(&Database::new(config, NoTls), sql, vec![])
                .on_error(OnError::Skip)
                .count();
            let error = p.run().await.unwrap_err().to_string();
            assert_mentions(&error, &parts);
            assert!(!error.contains("hush") && !error.contains("gave up"), "{error}");
        }
    }

    async fn a_connection_lost_among_the_rows_is_not_taken_for_their_end(server, _) {
        server.sql("create sequence made").await;
        let p = Pipeline::new();
        let mut rows = p.query_postgres(&server.database(), ENDLESS, vec![]).receiver();
        let running = p.start().await.unwrap();
        rows.recv().await.unwrap();
        server.crash();
        while rows.recv().await.is_some() {}
        assert_mentions(
            running.wait().await.unwrap_err(),
            &["the query in 127.0.0.1", "failed after"],
        );
    }
}
