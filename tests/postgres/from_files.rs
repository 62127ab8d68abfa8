//! The stage types of pipeline files.

use crate::kit::*;

on_a_server! {
    async fn records_come_back_from_a_table_with_their_types(server, _) {
        let columns = "id int primary key, word text, share real, day date, at timestamptz, tags text[], more jsonb, u uuid";
        server.sql(&format!("create table things ({columns})")).await;
        let url = format!("postgres://tester:hush@127.0.0.1:{}/postgres", server.config().get_ports()[0]);
        let row = r#"{"id":1,"word":null,"share":0.1,"day":"1999-12-31","at":"2020-01-02T03:04:05Z","tags":["a\"b",null],"more":{"x":[1]},"u":"00112233-4455-6677-8899-aabbccddeeff"}"#;
        let (_, bad) = run(&file(&format!("
            source: {{ type: values, records: [{row}, {{ id: 2 }}] }}
            put: {{ type: insert_postgres, inputs: [source], url: '{url}', table: things, upsert: id, columns: [id, word, share, day, at, tags, more, u] }}
            bad: {{ type: output, inputs: [put.errors] }}"))).await.unwrap();
        assert_mentions(&bad[0], &["no field `word`"]);

        let query = |sql: &str| file(&format!("
            take: {{ type: query_postgres, url: '{url}', sql: '{sql} from things where id = $1', parameters: [1] }}
            out: {{ type: output, inputs: [take] }}"));
        assert_eq!(run(&query("select *")).await.unwrap().0, [row]);
        assert_mentions(run(&query("select point(1, 5) as n")).await.unwrap_err(), &["column `n`", "cast it"]);

        server.crash();
        let error = run(&query("select *")).await.unwrap_err();
        assert_mentions(&error, &["stage `take`: cannot connect to PostgreSQL", "test.yaml:3:"]);
        assert!(!error.contains("hush"), "{error}");
    }

    async fn rows_that_cannot_be_stored_or_read_reach_errors_one_by_one(server, _) {
        server.sql("create table numbers (n int)").await;
        let url = format!("postgres://tester@127.0.0.1:{}/postgres", server.config().get_ports()[0]);
        let (_, bad) = run(&file(&format!("
            source: {{ type: values, records: [{{ n: 1 }}, {{ n: oops, more: 5 }}, {{ n: 3 }}] }}
            put: {{ type: insert_postgres, inputs: [source], url: '{url}', table: numbers, columns: [n] }}
            bad: {{ type: output, inputs: [put.errors] }}"))).await.unwrap();
        assert_eq!(server.value("select string_agg(n::text, ' ') from numbers").await, "1 3");
        assert_eq!(bad.len(), 1);
        assert_mentions(&bad[0], &["22P02", r#""record":{"n":"oops","more":5}"#]);

        let (out, bad) = run(&file(&format!("
            take: {{ type: query_postgres, url: '{url}', sql: 'select n, nullif(n, 3)::money as m from numbers' }}
            out: {{ type: output, inputs: [take] }}
            bad: {{ type: output, inputs: [take.errors] }}"))).await.unwrap();
        assert_eq!((out, bad.len()), (vec![r#"{"n":3,"m":null}"#.to_owned()], 1));
    }

    async fn a_refusal_is_the_rows_fault_only_if_another_row_could_pass(server, _) {
        server.sql("create user guest;
            create table lacking (n int, m int not null);
            create table derived (n int, m int not null generated always as (nullif(n, 2)) stored);
            create table guarded (n int); create table closed (n int);
            alter table guarded enable row level security; alter table closed enable row level security;
            create policy some_rows on guarded for insert with check (n <> 2);
            grant insert on lacking, derived, guarded, closed to guest").await;
        let url = format!("postgres://guest@127.0.0.1:{}/postgres", server.config().get_ports()[0]);
        let insert = async |table: &str| run(&file(&format!("
            source: {{ type: values, records: [{{ n: 1 }}, {{ n: 2 }}, {{ n: 3 }}] }}
            put: {{ type: insert_postgres, inputs: [source], url: '{url}', table: {table}, columns: [n] }}
            bad: {{ type: output, inputs: [put.errors] }}"))).await;
        for table in ["derived", "guarded"] {
            assert_eq!(insert(table).await.unwrap().1.len(), 1);
            assert_eq!(server.value(&format!("select string_agg(n::text, ' ') from {table}")).await, "1 3");
        }
        assert_mentions(insert("lacking").await.unwrap_err(), &["give it a default"]);
        assert_mentions(insert("closed").await.unwrap_err(), &["No policy"]);

        let (out, bad) = run(&file(&format!("
            take: {{ type: query_postgres, url: '{url}', sql: \"select unnest('{{infinity,epoch,-infinity}}'::timestamptz[]) t\" }}
            out: {{ type: output, inputs: [take] }}
            bad: {{ type: output, inputs: [take.errors] }}"))).await.unwrap();
        assert_eq!((out.len(), bad.len()), (1, 2));
        assert_mentions(&bad[0], &["column `t`", "infinite"]);
    }

    async fn what_the_server_cannot_plan_refuses_an_edit(server, _) {
        server.sql("create table numbers (n int); create user guest").await;
        let url = |user| format!("url: 'postgres://{user}@127.0.0.1:{}/postgres'", server.config().get_ports()[0]);
        let (tester, guest) = (url("tester"), url("guest"));
        let with = |settings: &str, more: &str| file(&format!("
            source: {{ type: input }}
            put: {{ type: insert_postgres, inputs: [source], {settings} }}
            {more}"));
        let good = format!("{tester}, table: numbers, columns: [n]");
        let mut loaded = Registry::new().load(&with(&good, "")).await.unwrap();
        let sender = loaded.sender("source").unwrap();
        let live = loaded.start().await.unwrap();
        let query = |url: &str, sql: &str| with(&good, &format!("take: {{ type: query_postgres, {url}, sql: '{sql}' }}
            copy: {{ type: insert_postgres, inputs: [take], {good} }}"));
        for (changed, why) in [
            (with(&format!("{tester}, table: absent, columns: [n]"), ""), "42P01"),
            (with(&format!("{tester}, table: numbers, columns: [m]"), ""), "42703"),
            (with(&format!("{good}, upsert: [n]"), ""), "42P10"),
            (with(&format!("{guest}, table: numbers, columns: [n]"), ""), "42501"),
            (query(&tester, "selekt 1"), "42601"),
            (query(&guest, "select n from numbers"), "42501"),
        ] {
            assert_mentions(live.apply(&changed, HOUR).await.unwrap_err(), &[why]);
        }
        sender.send(record(r#"{"n":1}"#)).await.unwrap();
        live.shutdown(HOUR).await.unwrap();
        assert_eq!(server.value("select count(*) from numbers").await, "1");
    }
}

on_two_workers! {
    async fn a_url_whose_tls_could_check_nothing_is_refused() {
        for (mode, why) in [("verify", "`sslmode` is"), ("verify-ca&sslrootcert=absent", "cannot read absent")] {
            let error = refusal(&file(&format!("
            take: {{ type: query_postgres, url: 'postgres://me@localhost/db?sslmode={mode}', sql: 'select 1' }}
            out: {{ type: output, inputs: [take] }}"))).await;
            assert_mentions(error, &[why]);
        }
    }
}
