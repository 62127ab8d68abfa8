//! Certificates, DuckDB, and a small HTTP server.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::kit::*;

pub const MILLI: Duration = Duration::from_millis(1);

/// The one that `.ci` has installed, or else the one on `PATH`.
pub fn program(name: &str) -> PathBuf {
    let own = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/servers").join(name);
    if own.exists() { own } else { name.into() }
}

#[track_caller]
pub fn output(place: &Place, name: &str, arguments: &[&str]) -> String {
    let ended =
        Command::new(program(name)).args(arguments).current_dir(place.path("")).output().unwrap();
    assert!(ended.status.success(), "{name}: {}", String::from_utf8_lossy(&ended.stderr));
    String::from_utf8(ended.stdout).unwrap()
}

#[track_caller]
pub fn duckdb(place: &Place, sql: &str) -> String {
    output(place, "duckdb", &["-list", "-noheader", "-c", sql])
}

/// With `ca`, which has signed `server` (for `localhost` alone) and `tester`, and with `other`, which
/// has signed only itself. Each has a `.pem` and a `.key`.
pub fn certified() -> Place {
    let place = Place::with("");
    let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
    for (name, more) in [("ca", ""), ("other", ""), ("server", signed), ("tester", signed)] {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
             -keyout {name}.key -out {name}.pem -addext subjectAltName=DNS:localhost {more}"
        );
        output(&place, "openssl", &Vec::from_iter(arguments.split_whitespace()));
    }
    place
}

#[derive(Clone, Debug)]
pub struct Request {
    pub head: String,
    pub body: String,
}

impl Request {
    pub fn path(&self) -> &str {
        self.head.split(' ').nth(1).unwrap()
    }

    pub fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or("")
    }

    fn read(socket: &TcpStream) -> Option<Self> {
        let (mut socket, mut request) =
            (BufReader::new(socket), Self { head: "".into(), body: "".into() });
        while !request.head.ends_with("\r\n\r\n") {
            socket.read_line(&mut request.head).ok().filter(|&count| count > 0)?;
        }
        let length = request.header("content-length").parse().unwrap_or(0);
        let count = socket.take(length).read_to_string(&mut request.body).ok()?;
        (count as u64 == length).then_some(request)
    }
}

pub struct Site {
    pub url: String,
    seen: Arc<Mutex<Vec<(Request, u16)>>>,
}

impl Site {
    pub fn new(answer: impl Fn(&Request) -> (u16, String) + Send + Sync + 'static) -> Self {
        let (listener, answer) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(answer));
        let site = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            seen: Arc::default(),
        };
        let seen = Arc::clone(&site.seen);
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let (answer, seen) = (Arc::clone(&answer), Arc::clone(&seen));
                std::thread::spawn(move || {
                    let request = Request::read(&socket)?;
                    let (status, body) = answer(&request);
                    seen.lock().unwrap().push((request, status));
                    let head = format!("connection: close\r\ncontent-length: {}", body.len());
                    write!(socket, "HTTP/1.1 {status} X\r\n{head}\r\n\r\n{body}").ok()
                });
            }
        });
        site
    }

    /// The requests that have had this status.
    pub fn answered(&self, status: u16) -> Vec<Request> {
        self.seen
            .lock()
            .unwrap()
            .iter()
            .filter(|it| it.1 == status)
            .map(|it| it.0.clone())
            .collect()
    }

    /// What a server has taken that drops repeated keys, sorted.
    pub fn bodies(&self) -> Vec<String> {
        let mut keys = std::collections::HashSet::new();
        let taken = self
            .answered(200)
            .into_iter()
            .filter(|it| keys.insert(it.header("idempotency-key").to_owned()));
        let mut bodies: Vec<_> = taken.map(|it| it.body).collect();
        bodies.sort();
        bodies
    }
}
