//! A directory to work in, and processes of the binary.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

/// Only so that a hang fails.
const PATIENCE: Duration = Duration::from_secs(60);

/// Copies the JSON lines of standard input whose `n` is over 0. The script is on line 9.
pub const ECHO: &str = "version: 1
stages:
  read:
    type: read_jsonl
    path: '-'
  keep:
    type: filter
    inputs: [read]
    when: r.n > 0
  write:
    type: write_jsonl
    inputs: [keep]
    path: '-'
";

pub const ENDLESS: &str = "version: 1
stages:
  source: { type: values, records: [{ n: 1 }], cycle: true }
  write: { type: write_jsonl, inputs: [source], path: '-' }
";

/// Holds the files and the sockets of one test.
pub struct Place(tempfile::TempDir);

impl Place {
    /// With this as `p.yaml`.
    pub fn with(pipeline: &str) -> Self {
        let place = Self(tempfile::tempdir().unwrap());
        place.write("p.yaml", pipeline);
        place
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
    }

    pub fn append(&self, name: &str, text: &str) {
        let file = std::fs::File::options().create(true).append(true).open(self.path(name));
        file.unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// What `teejoin do` prints.
    #[track_caller]
    pub fn does(&self, line: &str) -> String {
        self.call(&["do", line]).exits(0).out
    }

    pub fn sockets(&self) -> PathBuf {
        self.path(&format!("teejoin-{}", rustix::process::geteuid().as_raw()))
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_teejoin"));
        command.args(arguments).current_dir(&self.0).env("XDG_RUNTIME_DIR", self.0.path());
        command.env_remove("INPUT").stdin(Stdio::piped());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn start(&self, arguments: &[&str]) -> Process {
        Process::of(&mut self.command(arguments))
    }

    pub fn call(&self, arguments: &[&str]) -> Ended {
        self.call_with(arguments, "")
    }

    pub fn call_with(&self, arguments: &[&str], input: &str) -> Ended {
        let mut process = self.start(arguments);
        process.send(input);
        process.finish()
    }

    /// A run of [`ECHO`] that has passed one record on.
    pub fn echoing(&self, arguments: &[&str]) -> Process {
        let mut run = self.start(&[&["run"], arguments].concat());
        run.send("{\"n\":1}\n");
        assert_eq!(run.out.next(), r#"{"n":1}"#);
        run
    }
}

#[track_caller]
pub fn until(mut holds: impl FnMut() -> bool) {
    let began = std::time::Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "it never came to hold");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn examples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/pipelines")
}

pub struct Lines(Receiver<String>);

impl Lines {
    fn of(stream: Option<impl Read + Send + 'static>) -> Self {
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            let mut all = stream.into_iter().flat_map(|stream| BufReader::new(stream).lines());
            all.try_for_each(|line| sender.send(line.unwrap()))
        });
        Self(lines)
    }

    #[track_caller]
    pub fn next(&self) -> String {
        self.0.recv_timeout(PATIENCE).unwrap()
    }

    /// The lines up to the first that has `part`, and that one.
    #[track_caller]
    pub fn until(&self, part: &str) -> String {
        let mut all = String::new();
        while !all.contains(part) {
            let line = self.0.recv_timeout(PATIENCE);
            all += &(line.unwrap_or_else(|_| panic!("no `{part}` in:\n{all}")) + "\n");
        }
        all
    }

    fn rest(&self) -> String {
        let line = || match self.0.recv_timeout(PATIENCE) {
            Err(RecvTimeoutError::Timeout) => panic!("the process has not ended"),
            line => line.ok(),
        };
        // A busy machine can make any handler look slow.
        let lines = std::iter::from_fn(line).filter(|line| !line.contains("blocked a worker"));
        lines.map(|line| line + "\n").collect()
    }
}

pub struct Process {
    pub child: Child,
    pub out: Lines,
    pub err: Lines,
}

impl Process {
    /// The address in the next line of the log that has `what`.
    #[track_caller]
    pub fn address(&self, what: &str) -> String {
        let lines = self.err.until(what);
        let port = lines.rsplit("127.0.0.1:").next().unwrap().split(|c: char| !c.is_ascii_digit());
        format!("127.0.0.1:{}", port.take(1).collect::<String>())
    }

    pub fn of(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        Self { out: Lines::of(child.stdout.take()), err: Lines::of(child.stderr.take()), child }
    }

    /// A process that has refused its call no longer reads.
    pub fn send(&mut self, text: &str) {
        let _ = self.child.stdin.as_ref().unwrap().write_all(text.as_bytes());
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Closes its input, and waits.
    pub fn finish(mut self) -> Ended {
        self.child.stdin = None;
        self.wait()
    }

    /// Its input stays open meanwhile.
    pub fn wait(mut self) -> Ended {
        let (err, out) = (self.err.rest(), self.out.rest());
        Ended { code: self.child.wait().unwrap().code(), out, err }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Ended {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ended {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn says(self, part: &str) -> Self {
        assert!(self.err.contains(part), "no `{part}` in:\n{}", self.err);
        self
    }

    #[track_caller]
    pub fn prints(self, part: &str) -> Self {
        assert!(self.out.contains(part), "no `{part}` in:\n{}", self.out);
        self
    }

    pub fn records(&self) -> Vec<serde_json::Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// The cells of a stage's row in a table.
#[track_caller]
pub fn row<'a>(table: &'a str, stage: &str) -> Vec<&'a str> {
    let mut rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.find(|row| row.first() == Some(&stage)).unwrap_or_else(|| panic!("no row in:\n{table}"))
}
