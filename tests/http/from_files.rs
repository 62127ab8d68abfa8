//! The stage types of pipeline files.

use teejoin::connect::http::client;
use tokio::net::TcpListener;

use crate::kit::*;
use crate::picky_server;
use crate::values::{Generator, assert_come_back};

on_two_workers! {
    async fn one_file_posts_its_records_to_another_which_frees_its_port_at_the_end() {
        let taken = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = taken.local_addr().unwrap();
        let url = format!("http://{address}/in");
        let serving = file(&format!("
            door: {{ type: accept_http, port: {}, path: /in }}
            out: {{ type: output, inputs: [door] }}", address.port()));
        Registry::new().check(&serving).await.unwrap();
        assert_mentions(run(&serving).await.unwrap_err(), &["`door", "cannot listen on 127.0.0.1"]);
        drop(taken);

        let mut loaded = Registry::new().load(&serving).await.unwrap();
        let out = tokio::spawn(loaded.receiver("out").unwrap().collect::<Vec<_>>());
        let live = loaded.start().await.unwrap();
        run(&file(&format!("
            source: {{ type: values, records: [{{ n: 1 }}, {{ n: 2 }}] }}
            post: {{ type: write_http, inputs: [source], url: '{url}' }}"))).await.unwrap();
        let client = client().unwrap();
        for (body, status) in [("junk", 400), (r#"{"n":3}"#, 200)] {
            assert_eq!(client.post(&url).body(body).send().await.unwrap().status(), status);
        }
        live.shutdown(10 * SECOND).await.unwrap();
        assert_eq!(out.await.unwrap(), [1, 2, 3].map(|n| Record::from_iter([("n", n)])));
        TcpListener::bind(address).await.unwrap();
    }

    async fn every_value_survives_a_request() {
        let (_port, address) = crate::connectors::port_for_a_stage();
        assert_come_back(&Generator::new().records(), "", &format!("
        put: {{ type: write_http, inputs: [source], url: 'http://{address}/' }}
        back: {{ type: accept_http, port: {} }}", address.port())).await;
    }

    async fn a_failed_record_is_no_repeat_and_its_batch_ends_no_service() {
        let serve = async |stages: &str| {
            let port = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap().port();
            let serving = file(&format!("
            door: {{ type: accept_http, port: {port} }}{stages}
            end: {{ type: discard, inputs: [work] }}"));
            let live = Registry::new().load(&serving).await.unwrap().start().await.unwrap();
            (live, format!("http://127.0.0.1:{port}/"))
        };
        let post = async |url: &str, body: &'static str| {
            client().unwrap().post(url).body(body).send().await.unwrap().status().as_u16()
        };
        for thinning in ["unique, by: [id]", "unique", "dedup, by: [id]", "dedup"] {
            let (live, url) = serve(&format!("
            once: {{ inputs: [door], type: {thinning} }}
            work: {{ type: map, inputs: [once], script: 'r.n += 1;' }}")).await;
            for (body, status) in [(r#"{"id":1}"#, 422), (r#"{"id":1}"#, 422), (r#"{"id":1,"n":1}"#, 200)] {
                assert_eq!(post(&url, body).await, status, "{thinning}");
            }
            live.shutdown(10 * SECOND).await.unwrap();
        }
        let (live, url) = serve("
            some: { type: batch, inputs: [door], size: 2, timeout: 50ms }
            work: { type: map, inputs: [some], script: 'for it in r.records { r.m = it.n + 1; }' }").await;
        assert_eq!(post(&url, "{}").await, 422);
        // They share a batch, unless a checkpoint has come between them.
        let statuses = tokio::join!(post(&url, "{}"), post(&url, r#"{"n":1}"#));
        assert!([(503, 503), (422, 200)].contains(&statuses), "{statuses:?}");
        assert_eq!(post(&url, r#"{"n":1}"#).await, 200);
        live.shutdown(10 * SECOND).await.unwrap();
    }

    async fn a_server_that_hangs_costs_a_message_no_attempt() {
        use teejoin::messaging::Store;
        let (folder, silent) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let path = folder.path().join("store");
        let queue = Store::sqlite(&path).await.unwrap().queue::<u32>("q").await.unwrap();
        queue.send(&1).await.unwrap();
        let db = rusqlite::Connection::open(&path).unwrap();
        db.execute("INSERT INTO deliveries SELECT key, 2, NULL FROM messages", []).unwrap();
        let (p, url) = (Pipeline::new(), format!("http://{}/", silent.local_addr().unwrap()));
        let sink = teejoin::connect::http::Sink::new(client().unwrap().post(url)).timeout(HOUR);
        p.consume(queue.consumer().await.unwrap()).write_http(sink);
        let (_running, _connection) = (p.start().await.unwrap(), silent.accept().await.unwrap());
        // This is the count that a crash would leave.
        until(|| db.query_row("SELECT count FROM deliveries", [], |row| row.get(0)) == Ok(2)).await;
    }

    async fn the_records_that_a_server_refuses_reach_errors_and_the_rest_arrive_once_in_order() {
        let (url, taken) = picky_server().await;
        let records: Vec<_> = (1..=20).map(|n| format!("{{ n: {n} }}")).collect();
        let (_, bad) = run(&file(&format!("
            source: {{ type: values, records: [{}] }}
            post: {{ type: write_http, inputs: [source], url: '{url}' }}
            bad: {{ type: output, inputs: [post.errors] }}", records.join(",")))).await.unwrap();
        let good: Vec<_> = (1..=20).filter(|n| n % 7 != 0).map(|n| format!("{{\"n\":{n}}}")).collect();
        assert_eq!(taken.entries(), good);
        assert_eq!(bad.len(), 2);
        assert_mentions(&bad[0], &[r#""stage":"post""#, "422", r#""record":{"n":7}"#]);
        assert_mentions(&bad[1], &[r#""record":{"n":14}"#]);
    }
}
