//! Real handshakes, with right and wrong certificates and logins.

use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use crate::kit::*;
use crate::postgres::Installation;
use crate::support::*;

const RECORD: &str = "values [{n: 1}]";
const SERVER: &str = "cert: server.pem, key: server.key";
const CLIENT: &str = "ca: ca.pem, cert: tester.pem, key: tester.key";

/// A run that prints what `listener` gets, and its port.
fn listening(place: &Place, listener: &str) -> (Process, String) {
    let file = place.call(&["do", "--print", listener]).exits(0).out;
    place.write("p.yaml", &file);
    let run = place.start(&["run", "p.yaml"]);
    let port = run.address("listening").replace("127.0.0.1:", "");
    (run, port)
}

fn received(run: Process) -> String {
    run.signal(Signal::TERM);
    run.finish().exits(0).out
}

#[test]
fn tcp_lets_in_only_a_client_with_the_certificate_and_the_token() {
    let place = certified();
    let settings = format!("format=jsonl token=sesame tls={{{SERVER}, client_ca: ca.pem}}");
    let (run, port) = listening(&place, &format!("accept_tcp 0 {settings}"));
    let send = |source: &str, host: &str, token: &str, tls: &str| {
        place.call(&[
            "do",
            &format!("{source} | write_tcp {host}:{port} format=jsonl token={token} tls={{{tls}}}"),
        ])
    };
    send(RECORD, "localhost", "wrong", CLIENT).exits(1).says("token");
    send(RECORD, "127.0.0.1", "sesame", CLIENT).exits(1).says("not valid for name");
    send(RECORD, "localhost", "sesame", &CLIENT.replace("ca.pem", "other.pem"))
        .exits(1)
        .says("UnknownIssuer");
    send(RECORD, "localhost", "sesame", &CLIENT.replace("tester", "other")).exits(1);
    send(RECORD, "localhost", "sesame", "ca: ca.pem").exits(1);
    let many: String =
        (0..20_000).map(|n| format!("{{\"n\":{n},\"pad\":\"{:200}\"}}\n", "")).collect();
    place.write("many.jsonl", &many);
    send("read_jsonl many.jsonl", "localhost", "sesame", CLIENT).exits(0);
    assert!(received(run) == many);
}

#[test]
fn a_plain_client_shows_its_token_and_a_refused_certificate_sends_nothing() {
    use std::io::Write;
    let place = certified();
    let (run, port) = listening(&place, "accept_tcp 0 token=sesame");
    for text in ["no token\nlost\n", "sesame\r\nkept\n"] {
        TcpStream::connect(format!("127.0.0.1:{port}"))
            .unwrap()
            .write_all(text.as_bytes())
            .unwrap();
    }
    assert_eq!(run.out.next(), r#"{"line":"kept"}"#);
    assert_eq!(received(run), "");

    let (_run, port) =
        listening(&place, &format!("accept_tcp 0 tls={{{SERVER}, client_ca: ca.pem}}"));
    let line = format!("{RECORD} | write_tcp localhost:{port} format=jsonl tls={{ca: ca.pem}}");
    place.call(&["do", &line]).exits(1);
}

#[test]
fn tcp_reads_from_openssl_whose_certificate_is_its_own() {
    let (place, port) = (certified(), free_port());
    let mut command = Command::new("openssl");
    command.args([
        "s_server",
        "-cert",
        "other.pem",
        "-key",
        "other.key",
        "-accept",
        &format!("127.0.0.1:{port}"),
    ]);
    let mut server = Process::of(
        command
            .current_dir(place.path(""))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped()),
    );
    server.out.until("ACCEPT");
    let line = |ca| format!("read_tcp localhost:{port} tls={{ca: {ca}}} | take 1");
    place.call(&["do", &line("ca.pem")]).exits(1).says("certificate");
    let run = place.start(&["do", &line("other.pem")]);
    server.out.until("CIPHER is");
    server.send("hello\n");
    assert_eq!(run.finish().exits(0).out, "{\"line\":\"hello\"}\n");
}

#[test]
fn http_lets_in_only_a_client_with_the_certificate_and_the_token() {
    let place = certified();
    let (run, port) = listening(
        &place,
        &format!("accept_http 0 token=sesame tls={{{SERVER}, client_ca: ca.pem}}"),
    );
    let send = |token: &str, tls: &str| {
        let settings =
            format!("attempts=1 headers={{Authorization: Bearer {token}}} tls={{{tls}}}");
        place.call(&["do", &format!("{RECORD} | write_http https://localhost:{port} {settings}")])
    };
    send("wrong", CLIENT).exits(1).says("401");
    send("sesame", &CLIENT.replace("ca.pem", "other.pem")).exits(1).says("UnknownIssuer");
    send("sesame", &CLIENT.replace("tester", "other")).exits(1);
    send("sesame", CLIENT).exits(0);
    assert_eq!(received(run), "{\"n\":1}\n");
}

#[test]
fn a_listener_for_other_machines_needs_a_guard_or_an_opt_out() {
    let place = certified();
    for listener in ["accept_http", "accept_tcp"] {
        let check = |more: &str| {
            place.call(&["do", "--print", &format!("{listener} 0 host=0.0.0.0 {more}")])
        };
        check("").exits(2).says("unauthenticated: true");
        check(&format!("tls={{{SERVER}}}")).exits(2).says("unauthenticated: true");
        check("token=''").exits(2);
        check("token=sesame").exits(0);
        check("unauthenticated=true").exits(0);
        assert!(!check("token=sesame max_bytes=x").exits(2).err.contains("sesame"));
    }
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[test]
fn nats_has_tls_and_logins_as_a_store() {
    let (place, port) = (certified(), free_port());
    let tls = "--tlsverify --tlscert server.pem --tlskey server.key --tlscacert ca.pem";
    let arguments = format!("-js -sd store -a 127.0.0.1 -p {port} --user app --pass hush {tls}");
    let mut command = Command::new(program("nats-server"));
    let server = Process::of(
        command.args(arguments.split(' ')).current_dir(place.path("")).stderr(Stdio::piped()),
    );
    server.err.until("Server is ready");
    let store = |password: &str, tls: &str| {
        format!(
            "{{ jetstream: {{ url: 'nats://app:{password}@localhost:{port}', name: it, tls: {{ {tls} }} }} }}"
        )
    };
    for (password, tls, why) in [
        ("wrong", CLIENT, "authorization"),
        ("hush", &CLIENT.replace("ca.pem", "other.pem"), "UnknownIssuer"),
        ("hush", "ca: ca.pem", "cannot connect"),
    ] {
        place.write("p.yaml", &crate::queues::reader(&store(password, tls)));
        place.call(&["queue", "list", "p.yaml"]).exits(2).says(why);
    }
    crate::queues::are_looked_into_replayed_and_purged(&place, &store("hush", CLIENT));
}

#[test]
fn postgres_takes_sslmode_as_libpq_does() {
    let (place, installation) = (certified(), Installation::new());
    let server = &installation.server;
    // Whether the connection has TLS, if one is made.
    let connect = |host: &str, settings: &str| {
        let url = format!("{}?{settings}", server.url().replace("127.0.0.1", host));
        let line = format!(
            "query_postgres url='{url}' sql='select ssl from pg_stat_ssl where pid = pg_backend_pid()'"
        );
        let ended = Process::of(place.command(&["do", &line]).env("HOME", place.path(""))).finish();
        ended.records().first().map(|row| row["ssl"] == true)
    };
    assert_eq!(connect("localhost", ""), Some(false));
    assert_eq!(connect("localhost", "sslmode=require"), None);

    server.crash();
    for (file, from) in
        [("server.crt", "server.pem"), ("server.key", "server.key"), ("root.crt", "ca.pem")]
    {
        server.configure(file, &std::fs::read_to_string(place.path(from)).unwrap());
    }
    server.configure("postgresql.conf", "ssl = on\nssl_ca_file = 'root.crt'\n");
    server.configure(
        "pg_hba.conf",
        "hostssl template1 all all cert\nhostnossl template1 all all reject\n",
    );
    server.start();
    let own = "dbname=template1&sslcert=tester.pem&sslkey=tester.key";
    for (host, settings, expected) in [
        ("localhost", "", Some(true)),
        ("localhost", "sslmode=disable", Some(false)),
        ("localhost", "sslmode=allow", Some(false)),
        ("localhost", &format!("sslmode=allow&{own}"), Some(true)),
        ("localhost", "dbname=template1", None),
        ("localhost", "sslmode=prefer&sslrootcert=other.pem", Some(false)),
        ("127.0.0.1", "sslmode=require", Some(true)),
        ("localhost", "sslmode=require&sslrootcert=other.pem", None),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=ca.pem", Some(true)),
        ("localhost", "sslmode=verify-ca", None),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=ca.pem", None),
        ("localhost", "sslmode=verify-full&sslrootcert=ca.pem", Some(true)),
        ("localhost", "sslrootcert=system", None),
        ("localhost", "sslmode=verify", None),
    ] {
        assert_eq!(connect(host, settings), expected, "{host} {settings}");
    }
    let port = server.config().get_ports()[0];
    let words = format!(
        "host=localhost port={port} user=tester dbname=postgres sslmode = verify-full sslrootcert='ca.pem'"
    );
    assert_eq!(
        place.does(&format!("query_postgres url=\"{words}\" sql='select 1 as n'")),
        "{\"n\":1}\n"
    );
}

#[test]
fn a_client_is_told_of_its_refusal_and_one_that_an_edit_locks_out_is_closed() {
    let (place, port) = (certified(), free_port());
    let send = |more: &str| format!("write_tcp localhost:{port} format=jsonl {more}");
    for guard in ["token=sesame".to_owned(), format!("tls={{{SERVER}}}")] {
        let _run = listening(&place, &format!("accept_tcp {port} {guard}"));
        place.call(&["do", &format!("{RECORD} | {}", send(""))]).exits(1);
    }
    let (run, _) = listening(&place, &format!("accept_tcp {port} format=jsonl tls={{{SERVER}}}"));
    let mut client =
        place.start(&["do", &format!("read_jsonl - | {}", send("attempts=2 tls={ca: ca.pem}"))]);
    client.send("{\"n\":1}\n");
    run.out.next();
    let file = std::fs::read_to_string(place.path("p.yaml")).unwrap();
    place.write("p.yaml", &file.replace(SERVER, &format!("{SERVER}, client_ca: ca.pem")));
    run.signal(Signal::HUP);
    run.err.until("applied");
    client.send("{\"n\":2}\n");
    client.finish().exits(1);
    assert_eq!(received(run), "");
}
