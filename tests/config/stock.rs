//! The stock types that shape, thin, time, route and join records.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};
use tokio::time::Instant;

use crate::stock_kit::*;

const NUMBERS: &str = "[{n: 1}, {n: 1}, {n: 2}, {n: 1}]";

on_a_paused_clock! {
    async fn fields_are_chosen_named_and_added() {
        let records = "[{a: 1, b: [x, y]}, {c: 2}]";
        for (settings, out, errors) in [
            ("type: select, fields: [b, a]", "{b:[x,y],a:1}", &["no field `b`; it has `c`"][..]),
            ("type: drop_fields, fields: [b]", "{a:1}", &["no field `b`"]),
            ("type: drop_fields, fields: [b], if_present: true", "{a:1} {c:2}", &[]),
            ("type: rename, fields: { a: b, b: a }", "{b:1,a:[x,y]}", &["no field `a`"]),
            ("type: rename, fields: { a: b }", "", &["`b` already", "no field `a`"]),
            ("type: set, fields: { b: 0, d: true }", "{a:1,b:0,d:true} {c:2,b:0,d:true}", &[]),
            ("type: explode, field: b", "{a:1,b:x} {a:1,b:y}", &["no field `b`"]),
            ("type: explode, field: a", "", &["must be a list", "no field `a`"]),
            ("type: enumerate, start: 1", "{a:1,b:[x,y],index:1} {c:2,index:2}", &[]),
        ] {
            assert_gives(through(settings, records).await, out, errors);
        }
    }

    async fn text_is_parsed_cut_and_hashed() {
        let regex = r"type: parse_regex, field: s, pattern: '^(?P<s>[a-z]+)(?P<n>\d)?$'";
        let result = through(regex, "[{s: ab1}, {s: c}, {s: '!'}, {s: 1}]").await;
        assert_gives(result, "{s:ab,n:1} {s:c,n:null}", &["does not match", "must be text"]);
        let result = through("type: words, field: s, lowercase: true", "[{s: 'To be!'}, {}]").await;
        assert_gives(result, "{word:to} {word:be}", &["no field `s`"]);
        let digest = "{s:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad}";
        assert_gives(through("type: sha256, field: s, into: s", "[{s: abc}, {s: 1}]").await, digest, &["text or bytes"]);
    }

    async fn a_mistake_in_a_pattern_is_pointed_at() {
        let bad = file("\n  it:\n    type: parse_regex\n    field: s\n    pattern: 'ab(c'");
        let error = Registry::new().check(&bad).await.unwrap_err();
        assert_mentions(&error, &["unclosed group"]);
        assert_eq!(error.problems()[0].position(), Some((6, 17)));
    }

    async fn sorting_is_stable_and_puts_nulls_last() {
        let records = "[{n: null}, {n: 2, i: 1}, {n: 10}, {n: 2.5}, {n: 2, i: 0}, {}]";
        let sorted = "{n:2,i:1} {n:2,i:0} {n:2.5} {n:10} {n:null}";
        assert_gives(through("type: sort, by: [n]", records).await, sorted, &["no field `n`"]);
        let sorted = "{n:10} {n:2.5} {n:2,i:1} {n:2,i:0} {n:null}";
        assert_gives(through("type: sort, by: [-n]", records).await, sorted, &["no field `n`"]);
    }

    async fn records_are_thinned_and_gathered() {
        for (settings, out) in [
            ("type: take, count: 1", "{n:1}"),
            ("type: skip, count: 2", "{n:2} {n:1}"),
            ("type: step_by, step: 2", "{n:1} {n:2}"),
            ("type: sample, probability: 1", "{n:1} {n:1} {n:2} {n:1}"),
            ("type: dedup", "{n:1} {n:2} {n:1}"),
            ("type: dedup, by: [n]", "{n:1} {n:2} {n:1}"),
            ("type: unique", "{n:1} {n:2}"),
            ("type: unique, by: [n], max_keys: 1", "{n:1} {n:2} {n:1}"),
            ("type: debounce, quiet: 1s", "{n:1}"),
            ("type: throttle, rate: 1, drop: true", "{n:1}"),
            ("type: relay", "{n:1} {n:1} {n:2} {n:1}"),
            ("type: batch, size: 3", "{records:[{n:1},{n:1},{n:2}]} {records:[{n:1}]}"),
            ("type: batch, size: 3, by: [n]", "{n:1,records:[{n:1},{n:1},{n:1}]} {n:2,records:[{n:2}]}"),
        ] {
            assert_gives(through(settings, NUMBERS).await, out, &[]);
        }
        assert_gives(through("type: repeat, times: 2", "[{n: 1}]").await, "{n:1} {n:1}", &[]);
        assert_gives(through("type: unique, by: [m]", "[{n: 1}]").await, "", &["no field `m`"]);
    }

    async fn bad_settings_are_refused() {
        for (settings, text) in [
            ("type: select, fields: []", "is empty"),
            ("type: select, fields: [a, a]", "twice"),
            ("type: parse_regex, field: a, pattern: b", "no named group"),
            ("type: step_by, step: 0", "at least 1"),
            ("type: sample, probability: 2", "probability"),
            ("type: throttle, rate: 0", "at least 1"),
            ("type: batch, size: 0", "at least 1"),
            ("type: distribute, strategy: by_key", "needs a `by`"),
            ("type: distribute, ports: [errors]", "cannot be named"),
            ("type: lookup_join, by: [a], table_by: [a, b]", "as many"),
            ("type: write_tcp, address: nowhere", "host:port"),
        ] {
            assert_mentions(through(settings, NUMBERS).await.unwrap_err(), &[text]);
        }
    }

    async fn delay_and_throttle_take_their_time() {
        for settings in ["type: delay, duration: 3s", "type: throttle, rate: 1, period: 1s"] {
            let start = Instant::now();
            assert_eq!(through(settings, NUMBERS).await.unwrap().0.len(), 4);
            assert!(start.elapsed() >= Duration::from_secs(3));
        }
    }

    async fn a_clock_ticks_and_an_idle_input_fails() {
        let with = |timeout| file(&format!("
        clock: {{ type: clock, period: 2s }}
        watch: {{ type: idle_timeout, inputs: [clock], timeout: {timeout} }}
        two: {{ type: take, inputs: [watch], count: 2 }}
        ticks: {{ type: drop_fields, inputs: [two], fields: [time] }}
        out: {{ type: output, inputs: [ticks] }}"));
        assert_gives(run(&with("3s")).await, "{tick:0} {tick:1}", &[]);
        assert_mentions(run(&with("1s")).await.unwrap_err(), &["watch"]);
    }

    async fn throughput_reports_on_its_own_port() {
        let (rate, records) = two_ports("type: throughput, period: 1s", "rate", "out").await;
        assert_mentions(rate, &["{records:4,seconds:"]);
        assert_eq!(records, "{n:1} {n:1} {n:2} {n:1}");
    }

    async fn each_record_is_distributed_to_one_port() {
        let (first, second) = two_ports("type: distribute", "first", "second").await;
        assert_eq!([first, second], ["{n:1} {n:2}", "{n:1} {n:1}"]);
        let (a, b) = two_ports("type: distribute, ports: [a, b], by: [n]", "a", "b").await;
        assert!(matches!([a, b].map(|port| port.matches("{n:1}").count()), [3, 0] | [0, 3]));
        let (a, b) = two_ports("type: distribute, strategy: first_free", "first", "second").await;
        assert_eq!([a, b].concat().matches('n').count(), 4);
    }

    async fn two_inputs_are_put_in_order_or_zipped() {
        let (a, b) = ("[{n: 1}, {n: 4}, {n: 0}]", "[{n: 2}]");
        for (settings, out, errors) in [
            ("type: concat, inputs: { first: [b], second: [a] }", "{n:2} {n:1} {n:4} {n:0}", &[][..]),
            ("type: merge_sorted, by: [n], inputs: { first: [a], second: [b] }", "{n:1} {n:2} {n:4}", &["not sorted"]),
            ("type: zip, prefix: b_, inputs: { left: [a], right: [b] }", "{n:1,b_n:2}", &[]),
            ("type: zip, inputs: { left: [a], right: [b] }", "", &["set a `prefix`"]),
        ] {
            assert_gives(through_two(settings, a, b).await, out, errors);
        }
    }

    async fn records_that_are_close_in_time_are_joined() {
        let settings = "type: join_within, inputs: { left: [a], right: [b] }, by: [k], within: 5s, prefix: b_, \
                        time: { field: t, format: epoch_seconds }";
        let result = through_two(settings, "[{k: 1, t: 10}, {k: 1}]", "[{k: 2, t: 11}, {k: 1, t: 12}, {k: 1, t: 16}]");
        assert_gives(result.await, "{k:1,t:10,b_t:12}", &["no field `t`"]);
    }
}

async fn two_ports(settings: &str, one: &str, other: &str) -> (String, String) {
    let both = file(&format!(
        "
        source: {{ type: values, records: {NUMBERS} }}
        it: {{ inputs: [source], {settings} }}
        out: {{ type: output, inputs: [it.{one}] }}
        bad: {{ type: output, inputs: [it.{other}] }}"
    ));
    let (one, other) = run(&both).await.unwrap();
    (brief(&one), brief(&other))
}

on_two_workers! {
    async fn lines_are_read_from_a_server_and_written_to_one() {
        let server = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (from, to) = (server().await, server().await);
        let copy = file(&format!("
        read: {{ type: read_tcp, address: '{}', format: jsonl }}
        write: {{ type: write_tcp, inputs: [read], address: '{}' }}
        bad: {{ type: output, inputs: [read.errors, write.errors] }}", from.local_addr().unwrap(), to.local_addr().unwrap()));
        let lines = b"{\"line\":\"one\"}\n\nno\n\xff\n{\"line\":\"a\\nb\"}\n{\"line\":\"two\"}\n";
        let send = async { from.accept().await.unwrap().0.write_all(lines).await.unwrap() };
        let mut written = String::new();
        let receive = async { to.accept().await.unwrap().0.read_to_string(&mut written).await.unwrap() };
        let (result, ..) = tokio::join!(run(&copy), send, receive);
        assert_eq!(written, "one\ntwo\n");
        assert_mentions(brief(&result.unwrap().1), &["bad JSON", "not UTF-8", "line break"]);
    }

    async fn a_server_listens_only_once_it_runs() {
        let serve = |address: std::net::SocketAddr| format!("
        accept: {{ type: accept_tcp, port: {} }}
        one: {{ type: take, inputs: [accept], count: 1 }}
        out: {{ type: output, inputs: [one] }}", address.port());
        let taken = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let clash = file(&serve(taken.local_addr().unwrap()));
        Registry::new().check(&clash).await.unwrap();
        assert_mentions(run(&clash).await.unwrap_err(), &["cannot listen on"]);

        // Bound but not listening, it keeps the port for this test and lets the stage have it.
        let reserved = TcpSocket::new_v4().unwrap();
        reserved.set_reuseaddr(true).unwrap();
        reserved.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = reserved.local_addr().unwrap();
        let both = file(&format!("{}
        source: {{ type: values, records: [{{ line: hello }}] }}
        write: {{ type: write_tcp, inputs: [source], address: '{address}', attempts: 10 }}", serve(address)));
        assert_gives(run(&both).await, "{line:hello}", &[]);
    }
}
