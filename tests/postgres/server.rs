//! A server in a temporary folder, on a free loopback port.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use teejoin::Retry;
use teejoin::connect::postgres::Database;
use teejoin::connect::postgres::tokio_postgres::{Client, Config, NoTls};
use tempfile::TempDir;

use crate::support::*;

const NOBODY: u32 = 65_534;

pub struct Installation {
    pub server: Server,
    _folder: TempDir,
}

#[derive(Clone)]
pub struct Server {
    programs: PathBuf,
    folder: PathBuf,
    port: u16,
    is_root: bool,
}

fn programs() -> PathBuf {
    let own = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().take(2);
    let own = own.map(|package| package.join("target/servers/postgres/bin"));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let debian = debian.map(|version| version.path().join("bin"));
    let mut folders = own.chain(std::env::split_paths(&path)).chain(debian);
    folders.find(|folder| folder.join("initdb").exists()).expect("no server: run .ci/postgres")
}

impl Installation {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let is_root = folder.path().metadata().unwrap().uid() == 0;
        if is_root {
            chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let server = Server { programs: programs(), folder: folder.path().into(), port, is_root };
        server.must("initdb", &["--no-sync", "--no-locale", "-EUTF8", "-Atrust", "-Utester"]);
        let installation = Self { server, _folder: folder };
        installation.server.start();
        installation
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        self.server.run("pg_ctl", &["stop", "--mode=immediate"]);
    }
}

impl Server {
    fn run(&self, program: &str, arguments: &[&str]) -> Output {
        let mut command = Command::new(self.programs.join(program));
        command.args(arguments).current_dir(&self.folder).env("PGDATA", self.folder.join("data"));
        // The server refuses to run as root.
        if self.is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"))
    }

    fn must(&self, program: &str, arguments: &[&str]) {
        let output = self.run(program, arguments);
        let log = fs::read_to_string(self.folder.join("log")).unwrap_or_default();
        assert!(output.status.success(), "{program} failed: {output:?}\n{log}");
    }

    pub fn start(&self) {
        let options = format!("-h 127.0.0.1 -p {} -k '' -F", self.port);
        self.must("pg_ctl", &["start", "--wait", "--log=log", "-o", &options]);
    }

    /// Adds to one of its files, such as `pg_hba.conf`, from the top. It counts from the next start.
    #[allow(dead_code, reason = "the command's tests use it")]
    pub fn configure(&self, file: &str, text: &str) {
        let path = self.folder.join("data").join(file);
        fs::write(&path, text.to_owned() + &fs::read_to_string(&path).unwrap_or_default()).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        if self.is_root {
            chown(&path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }

    /// Stops it as a crash would.
    pub fn crash(&self) {
        self.must("pg_ctl", &["stop", "--wait", "--mode=immediate"]);
    }

    pub fn config(&self) -> Config {
        let port = self.port;
        let text = format!("host=127.0.0.1 port={port} user=tester password=hush dbname=postgres");
        text.parse().unwrap()
    }

    pub fn url(&self) -> String {
        format!("postgres://tester@127.0.0.1:{}/postgres", self.port)
    }

    pub fn database(&self) -> Database {
        let retry = Retry::attempts(u32::MAX).backoff(MILLI, 50 * MILLI);
        Database::new(self.config(), NoTls).retry(retry)
    }

    /// Runs statements on a new connection, which lasts as long as the client.
    pub async fn sql(&self, statements: &str) -> Client {
        let (client, connection) = self.config().connect(NoTls).await.unwrap();
        tokio::spawn(connection);
        client.batch_execute(statements).await.unwrap();
        client
    }

    /// The one value that an expression gives, as text.
    pub async fn value(&self, query: &str) -> String {
        let query = format!("select coalesce(({query})::text, '')");
        self.sql("").await.query_one(&query, &[]).await.unwrap().get(0)
    }

    pub async fn until(&self, condition: &str) {
        while self.value(condition).await != "true" {
            tokio::time::sleep(10 * MILLI).await;
        }
    }

    pub async fn until_a_backend_waits_for(&self, event: &str) {
        self.until(&format!("exists (select from pg_stat_activity where wait_event = '{event}')"))
            .await;
    }
}
