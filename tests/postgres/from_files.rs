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
        assert_mentions(run(&query("select 1.5 as n")).await.unwrap_err(), &["column `n`", "cast it"]);

        server.crash();
        let error = run(&query("select *")).await.unwrap_err();
        assert_mentions(&error, &["stage `take`: cannot connect to PostgreSQL", "test.yaml:3:"]);
        assert!(!error.contains("hush"), "{error}");
    }
}
