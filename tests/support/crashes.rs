//! Killing and aborting runs whose source goes on from the last commit.
#![allow(dead_code)]

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use teejoin::config::PipelineFile;
use teejoin::messaging::Store;
use teejoin::{Checkpoint, Restart, Retry, SavedState};

use crate::support::*;

const ARGUMENTS: &str = "TEEJOIN_VICTIM";
const STARTED: &str = "the victim has started";

#[derive(Stage, Default)]
#[stage(on_start = go_on, on_rewind = go_on)]
#[stage(on_checkpoint = save, on_restore = restore, on_reset = reset)]
struct Counter {
    #[feed(on_number)]
    numbers: Feed<i64>,
    #[output]
    out: Output<i64>,
    next: i64,
    more: i64,
    end: Arc<AtomicI64>,
}

impl Counter {
    fn go_on(&mut self) -> StageResult {
        let end = self.next.saturating_add(std::mem::take(&mut self.more));
        let end = end.max(self.end.fetch_max(end, Relaxed));
        self.numbers = Feed::stream(stream::iter(self.next..end).then(async |n| {
            if n % 20 == 0 {
                tokio::time::sleep(MILLI).await;
            }
            n
        }));
        Ok(())
    }

    fn on_number(&mut self, n: i64) -> StageResult {
        self.next = n + 1;
        self.out.emit(n);
        Ok(())
    }

    fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        checkpoint.save(&self.next)
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        saved.read().map(|next| self.next = next)
    }

    fn reset(&mut self) -> StageResult {
        self.next = 0;
        Ok(())
    }
}

/// Counts on from the last commit, by `more`. The number before which it ends is set at its start.
pub fn count_on(p: &Pipeline, more: i64) -> (Flow<i64>, Arc<AtomicI64>) {
    let end = Arc::new(AtomicI64::new(0));
    (p.add("counter", Counter { more, end: end.clone(), ..Counter::default() }).out, end)
}

pub async fn saved_in(folder: &Path, interval: Duration) -> Pipeline {
    let store = Store::sqlite(folder.join("store")).await.unwrap();
    Pipeline::new().checkpoints(&store, "test").checkpoint_interval(interval).capacity(64)
}

/// A file with these lines under `stages`, and checkpoints.
pub fn saved_file(folder: &Path, stages: &str) -> PipelineFile {
    let stores = format!("stores: {{ disk: {{ sqlite: '{}' }} }}", folder.join("store").display());
    let checkpoints = "checkpoints: { name: test, store: disk }";
    let text = format!("version: 1\n{stores}\n{checkpoints}\nstages:{stages}\n");
    PipelineFile::parse("test.yaml", &text).unwrap()
}

/// Fails once at each of `numbers`, which takes the run back to its last commit.
pub fn stumble_at(flow: Flow<i64>, numbers: &[u64]) -> Flow<i64> {
    let traps: Arc<[_]> = numbers.iter().map(|&n| (n, AtomicBool::new(true))).collect();
    let stage = move || {
        let traps = traps.clone();
        Then::new(move |n| {
            let fails = traps.iter().any(|(at, is_set)| *at == n && is_set.swap(false, Relaxed));
            async move { if fails { Err("stumbled".into()) } else { Ok(n) } }
        })
    };
    let restart = Restart::new(Retry::attempts(100).backoff(MILLI, MILLI), stage);
    flow.map(|n| n as u64).through("stumble", restart).map(|n| n as i64)
}

/// Runs the ignored test `victim` in a process, and kills that, `TEEJOIN_KILLS` times or a few.
pub async fn kill_often(victim: &'static str, arguments: [String; 2]) {
    let kills = std::env::var("TEEJOIN_KILLS").map_or(8, |kills| kills.parse().unwrap());
    let kill_all = move || {
        for _ in 0..kills {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.args([victim, "--exact", "--ignored", "--nocapture"]).stdout(Stdio::piped());
            let mut child = command.env(ARGUMENTS, arguments.join("\n")).spawn().unwrap();
            let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
            lines.any(|line| line.unwrap().contains(STARTED));
            std::thread::sleep(Duration::from_micros(fastrand::u64(..200_000)));
            child.kill().unwrap();
            assert_eq!(child.wait().unwrap().code(), None, "it has ended by itself");
        }
    };
    tokio::task::spawn_blocking(kill_all).await.unwrap();
}

/// The body of a victim. Unless [`kill_often`] has started it, it does nothing.
pub fn be_killed(pipeline: impl AsyncFnOnce(&str, &str) -> Pipeline + Send + 'static) {
    let Ok(arguments) = std::env::var(ARGUMENTS) else { return };
    run_on(Runtime::TwoWorkers, async move || {
        let (first, second) = arguments.split_once('\n').unwrap();
        let running = pipeline(first, second).await.start().await.unwrap();
        println!("{STARTED}");
        running.wait().await.unwrap();
    });
}
