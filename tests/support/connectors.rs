//! What the tests of the connectors share.
#![allow(dead_code)]

use std::io;

use tracing::Dispatch;
use tracing::subscriber::{DefaultGuard, NoSubscriber};

use crate::support::{Log, until};

/// The warnings of the pipelines that run on this thread.
pub struct Warnings {
    log: Log,
    _guard: DefaultGuard,
    /// With only one subscriber, tracing lets a thread that has none turn a warning off for all.
    _second: Dispatch,
}

struct Lines(Log);

impl io::Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let line_text = String::from_utf8_lossy(line);
        eprint!("{line_text}");
        self.0.note(line_text).unwrap();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Warnings {
    pub fn capture() -> Self {
        let log = Log::default();
        let lines = log.clone();
        let builder = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
        let subscriber =
            builder.with_ansi(false).with_writer(move || Lines(lines.clone())).finish();
        let _second = Dispatch::new(NoSubscriber::new());
        Self { log, _guard: tracing::subscriber::set_default(subscriber), _second }
    }

    pub fn that_say(&self, text: &str) -> Vec<String> {
        self.log.entries().into_iter().filter(|line| line.contains(text)).collect()
    }

    pub async fn until_one_says(&self, text: &str) {
        until(|| self.log.entries().iter().any(|line| line.contains(text))).await;
    }
}

/// Bound but not listening, it keeps a port for the test and lets a stage have it.
pub fn port_for_a_stage() -> (tokio::net::TcpSocket, std::net::SocketAddr) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

pub mod acknowledging {
    use std::collections::BTreeMap;

    use teejoin::Checkpoint;

    use crate::support::*;

    #[derive(Stage, Default)]
    #[stage(on_checkpoint = mark, on_commit = commit)]
    struct Numbers {
        #[feed(on_number)]
        numbers: Feed<i64>,
        #[output]
        out: Output<i64>,
        sent: u64,
        marks: BTreeMap<u64, u64>,
        commits: Log,
    }

    impl Numbers {
        fn on_number(&mut self, n: i64) -> StageResult {
            self.sent += 1;
            self.out.emit(n);
            Ok(())
        }

        fn mark(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
            self.marks.insert(checkpoint.id(), self.sent);
            Ok(())
        }

        fn commit(&mut self, id: u64) -> StageResult {
            match self.marks.range(..=id).next_back() {
                Some((_, &sent)) if sent > 0 => self.commits.note(sent),
                _ => Ok(()),
            }
        }
    }

    /// A source of the numbers below `end` that logs how many have been committed. It stays open.
    pub fn numbers(p: &Pipeline, end: i64, commits: &Log) -> Flow<i64> {
        let numbers = Feed::stream(stream::iter(0..end).chain(stream::pending()));
        p.add("numbers", Numbers { numbers, commits: commits.clone(), ..Numbers::default() }).out
    }
}
