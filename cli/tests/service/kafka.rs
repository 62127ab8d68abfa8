//! Kafka's metadata, and its TLS and SASL. The client's mock cluster has neither of those, so a proxy
//! before it does the handshakes.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::json;
use teejoin::connect::kafka::rdkafka::mocking::MockCluster;

use crate::kit::*;
use crate::support::*;

const FROM_THE_START: &str = "properties={auto.offset.reset: earliest}";

#[test]
fn keys_headers_times_and_tombstones_are_written_read_and_copied() {
    let (cluster, place) = (MockCluster::new(1).unwrap(), Place::with(""));
    ["a", "b"].iter().for_each(|topic| cluster.create_topic(topic, 1, 1).unwrap());
    let (brokers, time) = (cluster.bootstrap_servers(), "2024-01-02T03:04:05.678Z");
    let first = json!({ "key": "k", "headers": { "h": ["1", "2"], "none": null }, "time": time, "tombstone": false });
    let second = json!({ "key": "k", "headers": {}, "time": time, "tombstone": true });
    place.write(
        "in.jsonl",
        &format!("{}\n{}\n", json!({ "n": 1, "m": first }), json!({ "m": second })),
    );
    let write = |topic| format!("write_kafka {brokers} {topic} metadata_from=m");
    let read =
        |topic| format!("read_kafka {brokers} {topic} group={topic} metadata=m {FROM_THE_START}");
    place.does(&format!("read_jsonl in.jsonl | {}", write("a")));

    // With checkpoints it writes in transactions.
    let copy =
        place.call(&["do", "--print", &format!("{} | {}", read("a"), write("b"))]).exits(0).out;
    place.write("p.yaml", &(copy + "checkpoints: { name: it }\n"));
    let _copying = place.start(&["run", "p.yaml"]);
    let copied = place.call(&[
        "do",
        &format!("{} | take 2 | drop_fields m.offset,m.partition,m.topic", read("b")),
    ]);
    assert_eq!(copied.exits(0).records(), [json!({ "n": 1, "m": first }), json!({ "m": second })]);
    until(|| {
        place.call(&["top", "--json", "--once"]).records()[0]["stages"][0]["lag"]
            == json!({ "messages": 0 })
    });

    let keyless = format!("values [{{m: {{tombstone: true}}}}] | {}", write("a"));
    place.call(&["do", &keyless]).exits(1).says("needs a key");
}

#[test]
fn tls_and_sasl_let_in_only_who_is_right() {
    let (cluster, place) = (MockCluster::new(1).unwrap(), certified());
    cluster.create_topic("t", 1, 1).unwrap();
    let port = proxy(&place, cluster.bootstrap_servers());
    let start = |stages: &str, ca: &str, password: &str| {
        let access = format!(
            "brokers=localhost:{port} tls={{ca: {ca}}} sasl={{mechanism: plain, user: app, password: {password}}}"
        );
        place.start(&["do", &stages.replace("ACCESS", &access)])
    };
    let write = "values [{n: 1}] | write_kafka topic=t ACCESS";
    let refused = [start(write, "other.pem", "hush"), start(write, "ca.pem", "wrong")];
    start(write, "ca.pem", "hush").finish().exits(0);
    let read = format!("read_kafka topics=t group=g {FROM_THE_START} ACCESS | take 1");
    assert_eq!(start(&read, "ca.pem", "hush").finish().exits(0).out, "{\"n\":1}\n");
    for (run, why) in
        refused.into_iter().zip(["certificate verify failed", "SASL authentication error"])
    {
        run.finish().exits(1).says(why);
    }
}

#[allow(deprecated, reason = "it is the provider that the library has")]
fn proxy(place: &Place, broker: String) -> u16 {
    let cert = CertificateDer::from_pem_file(place.path("server.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(place.path("server.key")).unwrap();
    let tls = Arc::new(
        ServerConfig::builder().with_no_client_auth().with_single_cert(vec![cert], key).unwrap(),
    );
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let client = StreamOwned::new(ServerConnection::new(Arc::clone(&tls)).unwrap(), socket);
            let broker = TcpStream::connect(&broker).unwrap();
            std::thread::spawn(move || relay(client, broker, port));
        }
    });
    port
}

fn relay(mut client: impl Read + Write, mut broker: TcpStream, port: u16) -> io::Result<()> {
    const VERSIONS: u8 = 18;
    const HANDSHAKE: u8 = 17;
    const AUTHENTICATE: u8 = 36;
    let place = |host: &str, port: u16| [host.as_bytes(), &[0, 0], &port.to_be_bytes()].concat();
    let (real, own) = (place("127.0.0.1", broker.peer_addr()?.port()), place("localhost", port));
    let mut is_in = false;
    loop {
        let request = receive(&mut client)?;
        let (kind, version, id) = (request[1], request[3], &request[4..8]);
        let mut answer = match kind {
            HANDSHAKE => [id, &[0, 0, 0, 0, 0, 1, 0, 5], b"PLAIN"].concat(),
            AUTHENTICATE => {
                is_in = request.ends_with(b"\0app\0hush");
                [id, &[0, if is_in { 0 } else { 58 }, 0, 2], b"no", &[0; 4]].concat()
            }
            _ if is_in || kind == VERSIONS => {
                send(&mut broker, &request).and_then(|()| receive(&mut broker))?
            }
            _ => return Ok(()),
        };
        if kind == VERSIONS && answer[5] == 0 {
            // Behind the count come each request's kind and range of versions, from version 3 with a tag.
            let (count, size) = if version >= 3 { (6, 7) } else { (9, 6) };
            answer[count] += 2;
            let added =
                [&[0, HANDSHAKE, 0, 0, 0, 1, 0][..size], &[0, AUTHENTICATE, 0, 0, 0, 0, 0][..size]];
            answer.splice(count + 1..count + 1, added.concat());
        }
        while let Some(at) = answer.windows(real.len()).position(|it| it == real) {
            answer[at..at + own.len()].copy_from_slice(&own);
        }
        send(&mut client, &answer)?;
    }
}

fn receive(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut size = [0; 4];
    from.read_exact(&mut size)?;
    let mut bytes = vec![0; u32::from_be_bytes(size) as usize];
    from.read_exact(&mut bytes).map(|()| bytes)
}

fn send(to: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    to.write_all(&[&(bytes.len() as u32).to_be_bytes(), bytes].concat()).and_then(|()| to.flush())
}
