//! The stage types of pipeline files, among peers that misbehave and under edits.

use super::kit::{Live, PipelineFile, Record, Registry, file, run};
use super::*;
use crate::connectors::{Warnings, port_for_a_stage};

/// A listener, and a script that needs the field `n`.
fn service(port: u16, settings: &str, more: &str) -> PipelineFile {
    file(&format!(
        "
        door: {{ type: accept_tcp, format: jsonl, port: {port}, {settings} }}
        map: {{ type: map, inputs: [door], script: 'r.n += 0;' }}
        out: {{ type: output, inputs: [map] }}
        {more}"
    ))
}

async fn start(file: &PipelineFile) -> (Live, Receiver<Record>, Option<Receiver<Record>>) {
    let mut loaded = Registry::new().load(file).await.unwrap();
    let (out, bad) = (loaded.receiver("out").unwrap(), loaded.receiver("bad").ok());
    (loaded.start().await.unwrap(), out, bad)
}

async fn expect_numbers(records: &mut Receiver<Record>, numbers: &[i32]) {
    for &n in numbers {
        assert_eq!(records.recv().await, Some(Record::from_iter([("n", n)])));
    }
}

on_runtime! { CurrentThread:
    async fn a_failed_record_is_reported_and_closes_only_its_client() {
        let (warnings, (_port, address)) = (Warnings::capture(), port_for_a_stage());
        let (live, mut out, _) = start(&service(address.port(), "", "")).await;
        let mut other = connect_and_write(address, b"").await;
        for (bad, cause) in [("{}", "`n`"), ("junk", "bad JSON")] {
            let wire = format!("{{\"n\":1}}\n{bad}\n{{\"n\":2}}\n");
            assert_eq!(read_to_end(connect_and_write(address, wire.as_bytes()).await).await, b"");
            expect_numbers(&mut out, &[1, 2]).await;
            warnings.until_one_says(cause).await;
        }
        other.write_all(b"{\"n\":3}\n").await.unwrap();
        expect_numbers(&mut out, &[3]).await;
        live.shutdown(HOUR).await.unwrap();
    }

    async fn long_and_cut_lines_reach_errors_and_leave_their_client_connected() {
        let (_port, address) = port_for_a_stage();
        let errors = "bad: { type: output, inputs: [door.errors] }";
        let (_live, mut out, bad) = start(&service(address.port(), "max_bytes: 7", errors)).await;
        let (mut bad, mut client) = (bad.unwrap(), connect_and_write(address, b"far too long\n").await);
        assert_mentions(bad.recv().await.unwrap(), &["frame 1", "`max_bytes`"]);
        client.write_all(b"{\"n\":1}\nhalf").await.unwrap();
        expect_numbers(&mut out, &[1]).await;
        drop(client);
        assert_mentions(bad.recv().await.unwrap(), &["cut short", r#"{"line":"half"}"#]);
    }

    async fn a_servers_long_and_cut_lines_reach_errors() {
        let (listener, address) = listen();
        let reading = file(&format!("
        read: {{ type: read_tcp, address: '{address}', max_bytes: 4 }}
        out: {{ type: output, inputs: [read] }}
        bad: {{ type: output, inputs: [read.errors] }}"));
        let send = async { accept(&listener).await.write_all(b"too long\ngood\ncut").await.unwrap() };
        let (out, bad) = tokio::join!(run(&reading), send).0.unwrap();
        assert_eq!((out, bad.len()), (vec![r#"{"line":"good"}"#.to_owned()], 2));
        assert_mentions(bad.concat(), &["`max_bytes`", "cut short"]);
    }

    async fn an_edit_of_a_listener_keeps_its_clients_and_their_half_sent_lines() {
        let (_port, address) = port_for_a_stage();
        let (live, mut out, _) = start(&service(address.port(), "max_bytes: 7", "")).await;
        let mut client = connect_and_write(address, b"{\"n\":1}\n{\"n\"").await;
        expect_numbers(&mut out, &[1]).await;
        live.apply(&service(address.port(), "max_bytes: 99", ""), HOUR).await.unwrap();
        client.write_all(b":2000}\n").await.unwrap();
        expect_numbers(&mut out, &[2000]).await;
        connect_and_write(address, b"{\"n\":3}\n").await;
        expect_numbers(&mut out, &[3]).await;
    }

    async fn a_busy_port_or_a_peer_that_is_not_there_refuses_an_edit() {
        let ((_port, address), (_busy, busy)) = (port_for_a_stage(), listen());
        let (_nobody, absent) = reserve_port();
        let (live, mut out, _) = start(&service(address.port(), "", "")).await;
        let sink = "\n        end: { type: write_jsonl, inputs: [new], path: '-' }";
        for (more, why) in [
            (format!("new: {{ type: accept_tcp, port: {} }}{sink}", busy.port()), "cannot listen"),
            (format!("new: {{ type: accept_tcp, port: {} }}{sink}", address.port()), "another stage"),
            (format!("new: {{ type: read_tcp, address: '{absent}' }}{sink}"), "cannot connect"),
            (format!("new: {{ type: write_tcp, inputs: [map], address: '{absent}' }}"), "cannot connect"),
        ] {
            let refusal = live.apply(&service(address.port(), "", &more), HOUR).await.unwrap_err();
            assert_mentions(refusal, &[why]);
            connect_and_write(address, b"{\"n\":1}\n").await;
            expect_numbers(&mut out, &[1]).await;
        }
        live.shutdown(HOUR).await.unwrap();
    }
}
