//! The stage types of pipeline files.

use teejoin::connect::http::client;
use tokio::net::TcpListener;

use crate::kit::*;
use crate::picky_server;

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
