//! Rows that commit with the checkpoints.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use teejoin::config::Guarantee;
use teejoin::connect::postgres::tokio_postgres::NoTls;
use teejoin::connect::postgres::{Database, Table};
use tempfile::tempdir;

use crate::crashes::*;
use crate::kit::*;
use crate::server::Server;

/// It has no key, so it would show a repeat.
const NUMBERS: &str = "create table numbers (n bigint check (n % 97 <> 50))";
const COUNT: &str = "select count(*) from numbers";

fn insert(numbers: Flow<i64>, database: &Database) -> teejoin::Outcome<u64> {
    let batches = numbers.batch(16, MILLI);
    batches.insert_postgres(database, "numbers", ["n"], |n| [n]).on_error(OnError::Skip)
}

async fn assert_complete(server: &Server, end: i64) {
    let expected = Vec::from_iter((0..end).filter(|n| n % 97 != 50).map(|n| n.to_string()));
    let found = server.value("select string_agg(n::text, ' ' order by n) from numbers").await;
    assert_eq!(found, expected.join(" "));
}

async fn finish(server: &Server, folder: &Path) {
    let p = saved_in(folder, 10 * MILLI).await;
    let (numbers, end) = count_on(&p, 100);
    insert(numbers, &server.database());
    p.run().await.unwrap();
    assert_complete(server, end.load(Relaxed)).await;
}

#[test]
#[ignore = "another test runs it"]
fn victim() {
    be_killed(async |folder, url| {
        let p = saved_in(folder.as_ref(), 3 * MILLI).await;
        insert(count_on(&p, i64::MAX).0, &Database::new(url.parse().unwrap(), NoTls));
        p
    });
}

on_a_server! {
    async fn kills_neither_lose_nor_repeat_a_row(server, _) {
        server.sql(NUMBERS).await;
        let folder = tempdir().unwrap();
        kill_often("exact::victim", [folder.path().display().to_string(), server.url()]).await;
        assert_ne!(server.value(COUNT).await, "0");
        finish(&server, folder.path()).await;
    }

    async fn nor_do_aborts_lost_connections_or_crashes_of_the_server(server, _) {
        let (mut admin, folder) = (server.sql(NUMBERS).await, tempdir().unwrap());
        for round in 0..12 {
            let p = saved_in(folder.path(), 3 * MILLI).await;
            insert(count_on(&p, i64::MAX).0, &server.database());
            let running = p.start().await.unwrap();
            for _ in 0..3 {
                tokio::time::sleep(fastrand::u32(..40) * MILLI).await;
                admin.batch_execute("select pg_terminate_backend(pid) from pg_stat_activity
                    where usename = 'tester' and pid <> pg_backend_pid() and backend_type = 'client backend'").await.unwrap();
            }
            if round % 6 == 5 {
                server.crash();
                server.start();
                admin = server.sql("").await;
            }
            tokio::time::sleep(fastrand::u32(..80) * MILLI).await;
            running.abort();
            assert_eq!(running.wait().await.unwrap_err().kind(), ErrorKind::Aborted);
        }
        finish(&server, folder.path()).await;
    }

    async fn nor_does_a_restart(server, _) {
        server.sql(NUMBERS).await;
        let folder = tempdir().unwrap();
        let p = saved_in(folder.path(), 3 * MILLI).await;
        insert(stumble_at(count_on(&p, i64::MAX).0, &[5, 130, 131, 400, 777]), &server.database());
        let running = p.start().await.unwrap();
        server.until("select max(n) > 800 from numbers").await;
        running.shutdown(HOUR).await.unwrap();
        finish(&server, folder.path()).await;
    }

    async fn rows_appear_with_the_checkpoint_and_are_refused_before_it(server, warnings) {
        server.sql("create table pairs (n bigint unique deferrable initially deferred)").await;
        let folder = tempdir().unwrap();
        let p = saved_in(folder.path(), HOUR).await;
        let batches = count_on(&p, i64::MAX).0.filter(|n| *n < 6).map(|n| n % 5).batch(2, HOUR);
        let written = batches.insert_postgres(&server.database(), "pairs", ["n"], |n| [n]).on_error(OnError::Skip);
        let running = p.start().await.unwrap();
        warnings.until_one_says("row 6 into").await;
        assert_eq!(server.value("select count(*) from pairs").await, "0");
        running.shutdown(HOUR).await.unwrap();
        assert_eq!(server.value("select string_agg(n::text, '' order by n) from pairs").await, "01234");
        assert_eq!(written.get().unwrap(), 5);
    }

    async fn rows_that_come_before_a_late_commit_stay_out_of_it(server, _) {
        server.sql("create table latest (k int primary key, n bigint);
            create table seen (n bigint); create sequence tries;
            create function see() returns trigger language plpgsql as
                $$ begin insert into seen values (new.n); perform setval('tries', new.n + 1); return new; end $$;
            create trigger see before insert on latest for each row execute function see()").await;
        let folder = tempdir().unwrap();
        let p = saved_in(folder.path(), 20 * MILLI).await;
        let [rows, others] = count_on(&p, i64::MAX).0.broadcast();
        let table = Table::new("latest").upsert(["k"]);
        rows.batch(8, MILLI).insert_postgres(&server.database(), table, ["k", "n"], |n| [&1_i32, n]);
        // Nothing reads it yet, so it holds up the checkpoints.
        let mut late = others.filter(|n| *n == 0).receiver();
        let running = p.start().await.unwrap();
        server.until("select last_value > 1500 from tries").await;
        assert_eq!(server.value("select count(*) from seen").await, "0");
        tokio::spawn(async move { while late.next().await.is_some() {} });
        server.until("select count(*) > 1500 from seen").await;
        running.shutdown(HOUR).await.unwrap();
        let whole = "select count(*) = count(distinct n) and count(*) = 1 + (select n from latest) from seen";
        assert_eq!(server.value(whole).await, "true");
    }

    async fn two_sinks_that_update_one_row_do_not_wait_for_each_other_for_ever(server, _) {
        server.sql("create table latest (k int primary key, n bigint)").await;
        let folder = tempdir().unwrap();
        let p = saved_in(folder.path(), HOUR).await;
        let written = count_on(&p, 20).0.broadcast::<2>().map(|rows| {
            let table = Table::new("latest").upsert(["k"]);
            rows.batch(10, HOUR).insert_postgres(&server.database(), table, ["k", "n"], |n| [&1_i32, n])
        });
        p.run().await.unwrap();
        assert_eq!(written.map(|it| it.get().unwrap()), [20, 20]);
        assert_eq!(server.value("select n from latest").await, "19");
    }

    async fn rows_that_a_checkpoint_has_stored_are_committed_once_by_a_later_run(server, warnings) {
        server.sql(&format!("{NUMBERS}; create user guest; grant insert on numbers to guest")).await;
        let (folder, mut config) = (tempdir().unwrap(), server.config());
        let guest = Database::new(config.user("guest").clone(), NoTls);
        // A commit needs a second connection.
        server.sql("alter user guest connection limit 1").await;
        let p = saved_in(folder.path(), HOUR).await;
        insert(count_on(&p, 100).0, &guest);
        let running = p.start().await.unwrap();
        warnings.until_one_says("cannot commit the rows").await;
        running.abort();
        running.wait().await.unwrap_err();
        assert_eq!(server.value(COUNT).await, "0");

        server.sql("alter table numbers add constraint new_rule check (n <> 3)").await;
        let p = saved_in(folder.path(), HOUR).await;
        insert(count_on(&p, 0).0, &server.database());
        assert_mentions(p.run().await.unwrap_err(), &["rows that it had taken", "new_rule"]);
        server.sql("alter table numbers drop constraint new_rule").await;
        finish(&server, folder.path()).await;
        assert_eq!(server.value("select max(n) from numbers").await, "199");
    }

    async fn a_file_is_exact_over_aborts_and_edits_and_so_are_its_errors(server, _) {
        server.sql(&format!("{NUMBERS}; create table more (like numbers including all)")).await;
        let folder = tempdir().unwrap();
        let [log, bad] = ["log", "bad"].map(|name| folder.path().join(name));
        let with = |settings: &str| saved_file(folder.path(), &format!("
            lines: {{ type: read_lines, path: {log:?}, follow: true }}
            put: {{ type: insert_postgres, inputs: [lines], url: '{}', columns: [line], {settings} }}
            bad: {{ type: write_jsonl, inputs: [put.errors], path: {bad:?}, append: true }}", server.url()));
        server.sql("alter table numbers rename n to line; alter table more rename n to line").await;
        let mut file = std::fs::File::create(&log).unwrap();
        let outline = Registry::new().check(&with("table: numbers")).await.unwrap();
        assert_eq!(outline.stages()[1].guarantee(), Some(&Guarantee::ExactlyOnce));

        let both = "(select * from numbers union all select * from more) it";
        for round in 0..4 {
            let live = Registry::new().load(&with("table: numbers")).await.unwrap().start().await.unwrap();
            for (step, settings) in ["table: more", "table: numbers, batch_size: 7"].iter().enumerate() {
                let first = round * 200 + step * 100;
                let lines = String::from_iter((first..first + 100).map(|n| format!("{n}\n")));
                std::io::Write::write_all(&mut file, lines.as_bytes()).unwrap();
                tokio::time::sleep(fastrand::u32(..300) * MILLI).await;
                live.apply(&with(settings), HOUR).await.unwrap();
            }
            if round < 3 {
                tokio::time::sleep(fastrand::u32(..30) * MILLI).await;
                live.abort();
                live.wait().await.unwrap_err();
            } else {
                server.until(&format!("select max(line) = 799 from {both}")).await;
                live.shutdown(HOUR).await.unwrap();
            }
        }
        assert_eq!(server.value(&format!("select count(*) || ' ' || count(distinct line) from {both}")).await, "792 792");
        assert_eq!(std::fs::read_to_string(&bad).unwrap().lines().count(), 8);
    }
}
