//! Real NATS servers with JetStream, on loopback, each stopped when it is dropped.
//!
//! The program is the one that `.ci/nats` has installed, or else the one on `PATH`.
#![allow(dead_code, reason = "each binary uses a part")]

use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use async_nats::jetstream::{self, Context};
use serde_json::{Value, json};
use tempfile::TempDir;

const LOOK_AGAIN: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(60);

/// A child process that is killed, as by `kill -9`, when this is dropped.
pub struct Process(pub Child);

impl Process {
    /// Runs the test named `test` of this binary in a process of its own, with `variable` set.
    pub fn of_test(test: &str, variable: &str, value: &str) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([test, "--exact", "--nocapture"]).env(variable, value).stdout(Stdio::null());
        Self(command.spawn().unwrap())
    }

    pub async fn succeeds(&mut self) -> bool {
        loop {
            match self.0.try_wait().unwrap() {
                Some(status) => return status.success(),
                None => tokio::time::sleep(LOOK_AGAIN).await,
            }
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// Below the ports that the system gives to clients, so it stays free while its server is down.
fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next =
        || 20_000 + (std::process::id() * 97 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 10_000;
    let mut ports = std::iter::repeat_with(|| next() as u16);
    ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

pub struct Server {
    process: Option<Process>,
    folder: TempDir,
    port: u16,
}

impl Server {
    pub async fn start() -> Self {
        Self::with_settings("").await
    }

    /// `settings` are further lines of its configuration file.
    pub async fn with_settings(settings: &str) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let store = folder.path().join("store");
        let jetstream = format!("jetstream {{ store_dir: {store:?}, max_file_store: 64GB }}");
        let config = format!("listen: 127.0.0.1:{port}\n{jetstream}\n{settings}\n");
        std::fs::write(folder.path().join("config"), config).unwrap();
        let mut server = Self { process: None, folder, port };
        server.restart().await;
        server
    }

    /// As by `kill -9`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Has it write all its files first.
    pub fn stop(&mut self) {
        self.signal("-INT");
        self.process.take().unwrap().0.wait().unwrap();
    }

    /// The folder of its files.
    pub fn store(&self) -> std::path::PathBuf {
        self.folder.path().join("store")
    }

    /// Stops the process where it is, with its connections open.
    pub fn pause(&self) {
        self.signal("-STOP");
    }

    pub fn resume(&self) {
        self.signal("-CONT");
    }

    fn signal(&self, signal: &str) {
        let id = self.process.as_ref().unwrap().0.id();
        let sent = Command::new("sh").arg("-c").arg(format!("kill {signal} {id}")).status();
        assert!(sent.unwrap().success());
    }

    /// Starts it on the same port with the same files, and waits until it takes clients.
    pub async fn restart(&mut self) {
        self.kill();
        let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/servers/nats-server");
        let mut command =
            Command::new(if installed.exists() { installed } else { "nats-server".into() });
        let log = self.folder.path().join("log");
        command.arg("-c").arg(self.folder.path().join("config"));
        command.stdout(Stdio::null()).stderr(std::fs::File::create(&log).unwrap());
        let child = command.spawn().expect("nats-server is missing: run .ci/nats");
        let process = self.process.insert(Process(child));
        let deadline = tokio::time::Instant::now() + PATIENCE;
        loop {
            let log = std::fs::read_to_string(&log).unwrap();
            if log.contains("Server is ready") && log.contains("Listening for client connections") {
                return;
            }
            let is_alive = process.0.try_wait().unwrap().is_none();
            assert!(is_alive && tokio::time::Instant::now() < deadline, "no server:\n{log}");
            tokio::time::sleep(LOOK_AGAIN).await;
        }
    }

    pub fn url(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// A context on a connection of its own.
    pub async fn connect(&self) -> Context {
        connect(&self.url()).await
    }
}

/// `urls` are joined by commas.
pub async fn connect(urls: &str) -> Context {
    let options = async_nats::ConnectOptions::new().reconnect_delay_callback(|_| LOOK_AGAIN * 5);
    jetstream::new(options.connect(urls.split(',').collect::<Vec<_>>()).await.unwrap())
}

/// Three servers, so streams with three replicas outlive any one.
pub struct Cluster {
    pub servers: Vec<Server>,
}

impl Cluster {
    /// Waits until a stream can have three replicas.
    pub async fn start() -> Self {
        // Now and then new servers never agree on their peers, and no stream can be placed.
        for _ in 0..2 {
            if let Ok(cluster) = tokio::time::timeout(PATIENCE / 4, Self::form()).await {
                return cluster;
            }
        }
        Self::form().await
    }

    async fn form() -> Self {
        let ports = [free_port(), free_port(), free_port()];
        let routes = ports.map(|port| format!("nats://127.0.0.1:{port}")).join(",");
        let mut servers = Vec::new();
        for (number, port) in ports.into_iter().enumerate() {
            let cluster =
                format!("cluster {{ name: tests, listen: 127.0.0.1:{port}, routes: [{routes}] }}");
            servers
                .push(Server::with_settings(&format!("server_name: n{number}\n{cluster}")).await);
        }
        let cluster = Self { servers };
        let trial = json!({ "name": "trial", "num_replicas": 3 });
        cluster.ask("STREAM.CREATE.trial", trial, |answer| answer["config"].is_object()).await;
        cluster
    }

    pub fn url(&self) -> String {
        self.servers.iter().map(Server::url).collect::<Vec<_>>().join(",")
    }

    pub async fn connect(&self) -> Context {
        connect(&self.url()).await
    }

    /// Kills the server that leads `stream`, as by `kill -9`.
    pub async fn kill_leader_of(&mut self, stream: &str) {
        let number = self.leader_of(stream).await;
        self.servers[number].kill();
    }

    /// Its place in `servers`.
    pub async fn leader_of(&self, stream: &str) -> usize {
        let has_leader = |info: &Value| info["cluster"]["leader"].is_string();
        let info = self.ask(&format!("STREAM.INFO.{stream}"), json!({}), has_leader).await;
        info["cluster"]["leader"].as_str().unwrap()[1..].parse().unwrap()
    }

    async fn ask(&self, api: &str, body: Value, is_good: impl Fn(&Value) -> bool) -> Value {
        let mut context = self.connect().await;
        context.set_timeout(Duration::from_secs(1));
        let deadline = tokio::time::Instant::now() + PATIENCE;
        loop {
            match context.request::<_, _, Value>(api.to_owned(), &body).await {
                Ok(answer) if is_good(&answer) => return answer,
                other => assert!(tokio::time::Instant::now() < deadline, "{api}: {other:?}"),
            }
            tokio::time::sleep(LOOK_AGAIN * 10).await;
        }
    }
}
