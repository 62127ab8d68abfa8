//! HTTP under the limits and the environment of a process.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use crate::kit::*;

fn listen() -> (TcpListener, std::net::SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// Takes one request for `[{"n":1}]`, and gives its head.
fn answer_one(listener: &TcpListener) -> String {
    let (mut socket, mut request) = (listener.accept().unwrap().0, Vec::new());
    while !request.ends_with(b"}]") {
        let mut byte = [0];
        socket.read_exact(&mut byte).unwrap();
        request.extend(byte);
    }
    socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").unwrap();
    String::from_utf8(request).unwrap()
}

#[test]
fn a_proxy_is_used_except_for_loopback_and_plain_http_needs_no_certificates() {
    let ((proxy, proxy_address), (server, address)) = (listen(), listen());
    let cases = [
        (format!("http://{address}/in"), &server, "POST /in "),
        ("http://elsewhere.invalid/in".to_owned(), &proxy, "POST http://elsewhere.invalid/in "),
    ];
    for (url, listener, request) in cases {
        let place = Place::with(&format!(
            "version: 1
stages:
  source: {{ type: values, records: [{{ n: 1 }}] }}
  post: {{ type: write_http, inputs: [source], url: '{url}' }}
"
        ));
        place.write("no.pem", "");
        let mut command = place.command(&["run", "p.yaml"]);
        command.env("HTTP_PROXY", format!("http://{proxy_address}")).env("NO_PROXY", "");
        command.env("SSL_CERT_FILE", place.path("no.pem")).env_remove("SSL_CERT_DIR");
        let run = Process::of(&mut command);
        assert!(answer_one(listener).starts_with(request));
        run.wait().exits(0);
    }
}

#[test]
fn idle_connections_give_way_before_the_file_descriptors_run_out() {
    let address = listen().1;
    let place = Place::with(&format!(
        "version: 1
stages:
  door: {{ type: accept_http, port: {} }}
  write: {{ type: write_jsonl, inputs: [door], path: '-' }}
",
        address.port()
    ));
    let mut command = Command::new("sh");
    command.args(["-c", "ulimit -n 64; exec \"$0\" run p.yaml", env!("CARGO_BIN_EXE_teejoin")]);
    command.current_dir(place.path("")).env("XDG_RUNTIME_DIR", place.path(""));
    let mut run = Process::of(command.stdout(Stdio::piped()).stderr(Stdio::piped()));
    let mut connect = || loop {
        assert_eq!(run.child.try_wait().unwrap(), None);
        match TcpStream::connect(address) {
            Ok(socket) => return socket,
            Err(_) => std::thread::yield_now(),
        }
    };
    let _idle: Vec<_> = (0..100).map(|_| connect()).collect();
    let mut client = connect();
    client.write_all(b"POST / HTTP/1.1\r\nhost: x\r\ncontent-length: 7\r\n\r\n{\"n\":1}").unwrap();
    run.err.until("the limit on open files is near");
    assert_eq!(run.out.next(), r#"{"n":1}"#);
}
