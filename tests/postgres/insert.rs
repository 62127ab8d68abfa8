//! What the sink writes, and what it refuses.

use teejoin::connect::postgres::tokio_postgres::{Config, NoTls};
use teejoin::connect::postgres::{Database, Table};

use crate::support::*;

const PAIRS: &str = "create table pairs (id int primary key, word text check (word <> 'bad'))";
const CONTENT: &str = "select string_agg(id || word, ' ' order by id) from pairs";

fn insert_pairs(
    p: &Pipeline,
    database: &Database,
    table: impl Into<Table>,
    batches: Vec<Vec<(i32, &'static str)>>,
) -> teejoin::Outcome<u64> {
    p.iter(batches).insert_postgres(database, table, ["id", "word"], |(id, word)| [id, word])
}

on_a_server! {
    async fn odd_names_and_values_arrive_unchanged(server, _) {
        server.sql(r#"create schema "A.b"; create table "A.b"."x""; --" ("select" text, "é ""$1" int)"#).await;
        let p = Pipeline::new();
        let table = Table::new(r#"x"; --"#).schema("A.b");
        let rows = p.iter([vec![], vec![("'); $1 \\ é", None::<i32>)]]);
        let columns = ["select", r#"é "$1"#];
        let written = rows.insert_postgres(&server.database(), table, columns, |(a, b)| [a, b]);
        p.run().await.unwrap();
        assert_eq!(written.get().unwrap(), 1);
        let query = r#"select "select" from "A.b"."x""; --" where "é ""$1" is null"#;
        assert_eq!(server.value(query).await, "'); $1 \\ é");
    }

    async fn a_batch_over_the_limit_on_parameters_is_still_one_transaction(server, _) {
        server.sql(PAIRS).await;
        let good: Vec<_> = (0..40_000).map(|id| (id, "x")).collect();
        let bad = good.iter().map(|&(id, word)| (!id, word)).chain([(0, "bad")]).collect();
        let p = Pipeline::new();
        insert_pairs(&p, &server.database(), "pairs", vec![good, bad]);
        assert_mentions(p.run().await.unwrap_err(), &["row 80001 into"]);
        assert_eq!(server.value("select count(*) from pairs").await, "40000");
    }

    async fn skipping_leaves_out_only_the_rows_at_fault(server, _) {
        server.sql(&format!("{PAIRS}; create index on pairs (word);
            alter table pairs add turn serial, add unique (word) deferrable initially deferred;
            create function veto() returns trigger language plpgsql as
                $$ begin if new.word = 'veto' then raise 'no'; end if; return new; end $$;
            create trigger veto before insert on pairs for each row execute function veto()")).await;
        let mut rng = fastrand::Rng::with_seed(1);
        let huge = (0..20_000).map(|_| rng.alphanumeric()).collect::<String>().leak();
        let rows = [(9, "a"), (8, "bad"), (7, "b"), (9, "c"), (6, "veto"), (5, huge), (4, "a"), (3, "d")];
        let p = Pipeline::new();
        let written = insert_pairs(&p, &server.database(), "pairs", vec![rows.into()]);
        let written = written.named("put").on_error(OnError::Skip);
        assert_eq!(p.run().await.unwrap().stage("put").unwrap().errors(), 5);
        assert_eq!(written.get().unwrap(), 3);
        assert_eq!(server.value("select string_agg(id || word, ' ' order by turn) from pairs").await, "9a 7b 3d");
    }

    async fn conflicts_are_ignored_or_update_even_within_a_batch(server, _) {
        let batches = vec![vec![(1, "a"), (2, "b"), (1, "c")], vec![(2, "d"), (3, "e")]];
        let pairs = Table::new("pairs");
        for (table, content) in
            [(pairs.clone().ignore_conflicts(), "1a 2b 3e"), (pairs.upsert(["id"]), "1c 2d 3e")]
        {
            server.sql(&format!("drop table if exists pairs; {PAIRS}")).await;
            let p = Pipeline::new();
            insert_pairs(&p, &server.database(), table, batches.clone());
            p.run().await.unwrap();
            assert_eq!(server.value(CONTENT).await, content);
        }
    }

    async fn a_bad_row_names_its_batch_and_a_bad_table_cannot_be_skipped(server, _) {
        server.sql(&format!("{PAIRS}; create table wide (id bigint, word text);
            create table strict (id int, word text, more int not null)")).await;
        let p = Pipeline::new();
        insert_pairs(
            &p,
            &server.database(),
            "pairs",
            vec![vec![(1, "a")], vec![(2, "b"), (1, "c")]],
        );
        assert_mentions(p.run().await.unwrap_err(), &["row 3 into", "rows 2 to 3", "\"pairs\"", "(id)=(1)"]);
        assert_eq!(server.value(CONTENT).await, "1a");

        for (table, batches, cause) in [
            ("Pairs", vec![], "does not exist"),
            ("wide", vec![vec![(1, "a")]], "int8"),
            ("strict", vec![vec![(1, "a")]], "\"more\""),
        ] {
            let p = Pipeline::new();
            insert_pairs(&p, &server.database(), table, batches).on_error(OnError::Skip);
            assert_mentions(p.run().await.unwrap_err(), &[table, cause]);
        }
    }
}

on_a_paused_clock! {
    async fn validation_lists_every_bad_setting() {
        let database = Database::new(Config::new(), NoTls).timeout(Duration::ZERO);
        let table = Table::new("x".repeat(64)).schema("").upsert(["key"]);
        let p = Pipeline::new();
        p.iter([vec![1]]).insert_postgres(&database, table, ["a", "a", "\0"], |n| [n, n, n]);
        p.iter([vec![1]]).insert_postgres(&database, "t", [], |_| []);
        let parts = [
            "`timeout`",
            "xx\" must be",
            "\"\" must be",
            "\\0",
            "twice",
            "\"key\"",
            "1600 columns",
        ];
        assert_mentions(p.run().await.unwrap_err(), &parts);
    }
}
