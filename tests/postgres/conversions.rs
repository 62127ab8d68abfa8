//! Values, from records to columns and back.

use crate::kit::*;
use crate::server::Server;
use crate::values::{Generator, assert_come_back, send};

const SESSIONS: [(&str, &str); 2] =
    [("Pacific/Kiritimati", "SQL, DMY"), ("America/St_Johns", "German, YMD")];

fn url(server: &Server) -> String {
    format!("url: 'postgres://tester@127.0.0.1:{}/postgres'", server.config().get_ports()[0])
}

async fn set_session(server: &Server, (zone, style): (&str, &str)) {
    let set = "alter database postgres set";
    server.sql(&format!("{set} timezone = '{zone}'; {set} datestyle = '{style}'")).await;
}

/// What comes back from a column of the type `ty`, as JSON, or else the record's error.
async fn stored(server: &Server, ty: &str, value: Value, settings: &str) -> String {
    server.sql(&format!("drop table if exists t; create table t (it {ty})")).await;
    let url = url(server);
    let writing = file(&format!(
        "
        source: {{ type: input }}
        put: {{ type: insert_postgres, inputs: [source], {url}, table: t, columns: [it], {settings} }}
        bad: {{ type: output, inputs: [put.errors] }}"
    ));
    let mut loaded = Registry::new().load(&writing).await.unwrap();
    let (sender, bad) = (loaded.sender("source").unwrap(), loaded.receiver("bad").unwrap());
    let live = loaded.start().await.unwrap();
    sender.send(Record::from_iter([("it", value)])).await.unwrap();
    drop(sender);
    let errors: Vec<_> = bad.collect().await;
    live.wait().await.unwrap();
    match errors.first() {
        Some(error) => error.to_string(),
        None => selected(server, "it from t", "[]").await,
    }
}

async fn selected(server: &Server, sql: &str, parameters: &str) -> String {
    let (out, bad) = run(&file(&format!(
        "
        take: {{ type: query_postgres, {}, sql: \"select {sql}\", parameters: {parameters} }}
        out: {{ type: output, inputs: [take] }}
        bad: {{ type: output, inputs: [take.errors] }}",
        url(server)
    )))
    .await
    .unwrap();
    out.first().map_or_else(|| bad.concat(), |row| record(row).values()[0].to_string())
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn decimal(text: &str) -> Value {
    Value::Decimal(text.parse().unwrap())
}

fn time(nanos: u64) -> Value {
    (std::time::UNIX_EPOCH + Duration::from_nanos(nanos)).into()
}

on_a_server! {
    async fn every_value_survives_a_table_whatever_the_servers_zone(server, _) {
        let (url, records) = (url(&server), Generator::new().in_microseconds().records());
        let names = "id, text, bool, int, float, decimal, time, date, number, nested";
        for (session, time) in SESSIONS.into_iter().flat_map(|it| [(it, "timestamp"), (it, "timestamptz")]) {
            set_session(&server, session).await;
            server.sql(&format!("drop table if exists t; create table t (id int, text text, bool bool, int int8,
                float float8, decimal numeric, time {time}, date date, number json, nested json)")).await;
            send(&records, &format!("
        put: {{ type: insert_postgres, inputs: [source], {url}, table: t, columns: [{names}] }}")).await;
            assert_come_back(&records, "", &format!("
        back: {{ type: query_postgres, {url}, sql: select * from t }}")).await;
        }
    }

    async fn a_column_gets_the_value_whatever_its_spelling(server, _) {
        set_session(&server, SESSIONS[0]).await;
        let matrix = json("[[0.1, 2], [3, 4]]").to_array().unwrap();
        for (ty, value, back) in [
            ("text", json("19.90"), r#""19.90""#),
            ("text", json("1.0"), r#""1.0""#),
            ("jsonb", json("[19.90, 12345678901234567890123]"), "[19.90,12345678901234567890123]"),
            ("int", json("1.0e3"), "1000"),
            ("int", decimal("2.00"), "2"),
            ("numeric(10,2)", decimal("1.500"), "1.50"),
            ("numeric(10,2)", (0.1 + 0.2).into(), "0.30"),
            ("numeric(10,2)", (1_000_000.1 - 1e6).into(), "0.10"),
            ("numeric[]", json("[[1.10, null], [0.00001, 10000]]"), "[[1.10,null],[0.00001,10000]]"),
            ("real", (1.0 / 3.0).into(), "0.33333334"),
            ("real", decimal("0.10"), "0.1"),
            ("float8", "0.10000000000000001".into(), "0.1"),
            ("real[]", matrix.into(), "[[0.1,2.0],[3.0,4.0]]"),
            ("jsonb[]", json("[[1], [2, 3]]"), "[[1],[2,3]]"),
            ("text[]", json("[]"), "[]"),
            ("timestamp", "2020-04-03 10:00:00+02:00".into(), r#""2020-04-03T08:00:00Z""#),
            ("timestamptz", "2020-04-03 10:00".into(), r#""2020-04-03T10:00:00Z""#),
            ("timestamptz", teejoin::record::Date::new(2020, 4, 3).into(), r#""2020-04-03T00:00:00Z""#),
            ("timestamptz[]", r#"{"2020-04-03 10:00",NULL}"#.into(), r#"["2020-04-03T10:00:00Z",null]"#),
            ("date", time(0), r#""1970-01-01""#),
            ("date", "04/13/2020".into(), r#""2020-04-13""#),
            ("date", "epoch".into(), r#""1970-01-01""#),
            ("date", teejoin::record::Date::new(0, 2, 29).into(), r#""0000-02-29""#),
        ] {
            assert_eq!(stored(&server, ty, value, "").await, back, "{ty}");
        }
    }

    async fn what_a_column_would_change_is_the_records_error(server, _) {
        server.sql("create domain price as numeric(10,2); create domain prices as price[]").await;
        for (ty, value, rounded) in [
            ("numeric(10,2)", decimal("1.005"), "1.01"),
            ("numeric(10,2)", (10.0 / 3.0).into(), "3.33"),
            ("numeric(10,2)", json("0.100000001"), "0.10"),
            ("numeric(10)", "2.5".into(), "3"),
            ("prices", json("[1.005]"), "[1.01]"),
            ("real", json("16777217"), "16777216.0"),
            ("real", json("59.9138681"), "59.913868"),
            ("float8", json("9007199254740993"), "9007199254740992.0"),
            ("timestamptz", time(1), r#""1970-01-01T00:00:00Z""#),
            ("timestamp(0)", time(600_000_000), r#""1970-01-01T00:00:01Z""#),
        ] {
            let error = stored(&server, ty, value.clone(), "").await;
            assert_mentions(error, &["the column `it`", "`allow_rounding: true`"]);
            assert_eq!(stored(&server, ty, value, "allow_rounding: true").await, rounded, "{ty}");
        }
        for (ty, value, why) in [
            ("date", time(3_600_000_000_000), "the type `date`"),
            ("date", "03/04/2020".into(), "`convert`"),
            ("timestamptz", "2020-04-03 10:00 CEST".into(), "`convert`"),
            ("time", "10:00+02".into(), "offset"),
            ("numeric", "NaN".into(), "no finite number"),
            ("int[]", json("[[], []]"), "empty list"),
        ] {
            let error = stored(&server, ty, value, "allow_rounding: true").await;
            assert_mentions(error, &["the column `it`", why]);
        }
    }

    async fn a_query_keeps_the_sessions_zone_and_its_parameters_do_not_depend_on_it(server, _) {
        set_session(&server, SESSIONS[0]).await;
        for (sql, parameters, value) in [
            ("current_setting('timezone')", "[]", r#""Pacific/Kiritimati""#),
            ("$1::timestamptz", "['2020-04-03 10:00']", r#""2020-04-03T10:00:00Z""#),
            ("lower($1::tstzrange)", "['[2020-04-03,)']", r#""2020-04-03T00:00:00Z""#),
            ("$1::numeric + 1", "[12345678901234567890.10]", "12345678901234567891.10"),
        ] {
            assert_eq!(selected(&server, sql, parameters).await, value);
        }
        for (sql, why) in [("'NaN'::numeric", "NaN"), ("'infinity'::date", "infinite"), ("'10000-01-01'::timestamp", "9999")] {
            assert_mentions(selected(&server, &format!("{sql} as odd"), "[]").await, &["column `odd`", why]);
        }
    }
}
