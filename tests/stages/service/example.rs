//! `examples/service.rs` as a process, over loopback sockets. The tests read its output, or leave
//! that unread to stall its pipeline.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};

use crate::support::*;

const PATIENCE: Duration = Duration::from_secs(60);
const EVENT_BYTES: usize = 4096;

/// With `--workspace`, Cargo finds it as `cargo test --workspace` has built it.
static PROGRAM: LazyLock<String> = LazyLock::new(|| {
    let built = Command::new(env!("CARGO"))
        .args([
            "build",
            "--workspace",
            "--example",
            "service",
            "--offline",
            "--message-format=json",
        ])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let messages =
        serde_json::Deserializer::from_slice(&built.stdout).into_iter::<serde_json::Value>();
    messages.flatten().find_map(|message| Some(message["executable"].as_str()?.to_owned())).unwrap()
});

struct Server {
    process: Child,
    messages: BufReader<ChildStderr>,
    address: SocketAddr,
}

impl Server {
    fn start() -> Self {
        let mut process = Command::new(&*PROGRAM)
            .arg("127.0.0.1:0")
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut messages = BufReader::new(process.stderr.take().unwrap());
        let mut said = String::new();
        let address = loop {
            assert!(messages.read_line(&mut said).unwrap() > 0, "it did not start: {said}");
            if let Some(address) = said.lines().last().unwrap().strip_prefix("listening on ") {
                break address.parse().unwrap();
            }
        };
        Self { process, messages, address }
    }

    fn connect(&self) -> Client {
        let socket = TcpStream::connect(self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Client { socket: BufReader::new(socket), accepted: Vec::new(), refused: Vec::new() }
    }

    /// The thread returns the number of each event in the output.
    fn read_output(&mut self) -> JoinHandle<Vec<usize>> {
        let lines = BufReader::new(self.process.stdout.take().unwrap()).lines();
        let whole = lines.map(Result::unwrap).inspect(|line| assert_eq!(line.len(), EVENT_BYTES));
        thread::spawn(|| whole.map(|line| line.trim_end().parse().unwrap()).collect())
    }

    fn terminate(&self) {
        let kill = format!("kill -TERM {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Its exit code and its last words.
    fn exit(&mut self) -> (Option<i32>, String) {
        let code = eventually(|| self.process.try_wait().unwrap()).code();
        (code, io::read_to_string(&mut self.messages).unwrap())
    }

    #[cfg(target_os = "linux")]
    fn peak_memory(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id()));
        let status = status.unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        1024 * peak.trim_end_matches("kB").trim().parse::<usize>().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

/// One connection, and the numbers of the events sent over it.
struct Client {
    socket: BufReader<TcpStream>,
    accepted: Vec<usize>,
    refused: Vec<usize>,
}

impl Client {
    fn ask(&mut self, route: &str, body: &str) -> io::Result<(u16, String)> {
        let head = format!("{route} HTTP/1.1\r\nhost: test\r\ncontent-length: {}", body.len());
        self.socket.get_mut().write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if self.socket.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let status = head.split(' ').nth(1).unwrap().parse().unwrap();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        let body = io::read_to_string(self.socket.by_ref().take(length.parse().unwrap()))?;
        Ok((status, body))
    }

    /// Sends an event with a number of its own. Returns `None` once the server has hung up.
    fn post(&mut self) -> Option<u16> {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let number = NEXT.fetch_add(1, SeqCst);
        let event = number.to_string();
        let event = event.clone() + &*" ".repeat(EVENT_BYTES - event.len());
        let (status, _) = self.ask("POST /events", &event).ok()?;
        match status {
            202 => self.accepted.push(number),
            429 | 503 => self.refused.push(number),
            other => panic!("an event was answered with {other}"),
        }
        Some(status)
    }

    /// For a server whose output is not being read.
    fn post_until_full(&mut self) {
        assert!((0..1000).any(|_| self.post().unwrap() == 429), "the queue has no bound");
    }
}

fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let mut looks = (0..PATIENCE.as_millis()).inspect(|_| thread::sleep(MILLI));
    looks.find_map(|_| look()).expect("the server hangs")
}

#[test]
#[cfg(target_os = "linux")]
fn under_overload_memory_stays_flat_and_nothing_accepted_is_lost() {
    const FLOOD: usize = 8000;
    let mut server = Server::start();
    let mut client = server.connect();
    client.post_until_full();
    let before = server.peak_memory();
    (0..FLOOD).for_each(|_| assert!(client.post().is_some()));
    // The kernel counts pages only roughly, so even the peak can seem to fall.
    let growth = server.peak_memory().saturating_sub(before);
    println!("accepted {}, peak memory {before} + {growth} bytes", client.accepted.len());
    assert!(growth < FLOOD * EVENT_BYTES / 8, "memory grew by {growth} bytes");
    assert!(client.accepted.len() < 1000);
    assert_eq!(client.ask("GET /health", "").unwrap().0, 200);
    let (_, figures) = client.ask("GET /metrics", "").unwrap();
    assert!(figures.contains("teejoin_stage_items_in_total{pipeline=\"events\""), "{figures}");

    // The output is first read when the shutdown has begun, so all the pipes are full by then.
    server.terminate();
    eventually(|| client.post().is_none().then_some(()));
    let output = server.read_output();
    assert_eq!(server.exit(), (Some(0), String::new()));
    assert_eq!(output.join().unwrap(), client.accepted);
}

#[test]
fn sigterm_amid_traffic_leaves_every_accepted_event_in_the_output_and_no_refused_one() {
    let mut server = Server::start();
    let mut first = server.connect();
    first.post_until_full();
    let output = server.read_output();
    let traffic = [(); 3].map(|()| {
        let mut client = server.connect();
        thread::spawn(move || {
            while client.post().is_some() {}
            client
        })
    });
    let mut taken_again = 0;
    eventually(|| {
        taken_again += usize::from(first.post().unwrap() == 202);
        (taken_again == 200).then_some(())
    });
    server.terminate();
    assert_eq!(server.exit(), (Some(0), String::new()));

    let output = output.join().unwrap();
    let written: HashSet<_> = output.iter().collect();
    assert_eq!(written.len(), output.len(), "an event was written twice");
    for client in traffic.map(|client| client.join().unwrap()).into_iter().chain([first]) {
        assert!(client.accepted.iter().all(|number| written.contains(number)));
        assert!(!client.refused.iter().any(|number| written.contains(number)));
    }
}

#[test]
fn the_health_route_and_the_exit_code_report_a_dead_pipeline() {
    let mut server = Server::start();
    let mut client = server.connect();
    assert_eq!(client.ask("GET /health", "").unwrap().0, 200);
    drop(server.process.stdout.take());
    let why = eventually(|| {
        client.post().unwrap();
        let (status, why) = client.ask("GET /health", "").unwrap();
        (status == 503).then_some(why)
    });
    assert_mentions(why, &["`store`", "Broken pipe"]);
    assert_eq!(client.post(), Some(503));

    server.terminate();
    let (code, said) = server.exit();
    assert_eq!(code, Some(1));
    assert_mentions(said, &["`store`", "Broken pipe"]);
}

#[test]
fn an_event_that_is_too_long_or_not_one_line_is_refused() {
    let mut server = Server::start();
    let output = server.read_output();
    for (event, status) in [("two\nlines".to_owned(), 400), ("x".repeat(8193), 413)] {
        assert_eq!(server.connect().ask("POST /events", &event).unwrap().0, status);
    }
    server.terminate();
    assert_eq!(server.exit().0, Some(0));
    assert!(output.join().unwrap().is_empty());
}
