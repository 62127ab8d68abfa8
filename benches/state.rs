//! What checkpoints of a million keys cost, beside the limits that they must keep.

mod support;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use teejoin::config::{PipelineFile, Registry};
use teejoin::messaging::Store;
use teejoin::prelude::*;
use teejoin::record::Record;
use teejoin::{Checkpoint, SavedState, StateMap};

use support::{Target, row, step};

const KEYS: u64 = 1_000_000;
const GRACE: Duration = Duration::from_secs(600);

/// Saves as `#[state]` does, and times that.
#[derive(Stage, Default)]
#[stage(on_checkpoint = save, on_restore = restore)]
struct Counter {
    #[input(on_key)]
    input: Input<u64>,
    #[output]
    out: Output<u64>,
    counts: StateMap<u64, u64>,
    longest: Arc<Mutex<Duration>>,
}

impl Counter {
    fn on_key(&mut self, key: u64) -> StageResult {
        let count = self.counts.get_or_insert_with(key, || 0);
        *count += 1;
        self.out.emit(*count);
        Ok(())
    }

    fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        let (began, saved) = (Instant::now(), self.counts.save(checkpoint));
        let longest = &mut *self.longest.lock().unwrap();
        *longest = began.elapsed().max(*longest);
        saved
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        self.counts.restore(saved)
    }
}

fn bytes_written() -> f64 {
    let counts = std::fs::read_to_string("/proc/self/io").expect("it needs Linux");
    counts.lines().find_map(|line| line.strip_prefix("wchar: ")?.parse().ok()).unwrap()
}

/// Nanoseconds for an item, over several checkpoints, where the items have `active` of the keys.
async fn throughput(folder: &std::path::Path, active: u64, saves: bool) -> f64 {
    let items = if active == KEYS { 30_000_000 } else { 200_000_000 };
    let store = Store::sqlite(folder.join(format!("{active}"))).await.unwrap();
    store.forget_state("bench", "count").await.unwrap();
    let p = if saves { Pipeline::new().checkpoints(&store, "bench") } else { Pipeline::new() };
    let keys = (0..KEYS).chain((KEYS..items).map(move |at| step(at) % active));
    let counted = p.iter(keys).through("count", Counter::default()).count();
    let began = Instant::now();
    p.run().await.unwrap();
    assert_eq!(counted.get().unwrap(), items);
    began.elapsed().as_secs_f64() * 1e9 / items as f64
}

/// The most kilobytes that a change of one key writes, and milliseconds that it holds the stage.
async fn one_key(folder: &std::path::Path) -> [f64; 2] {
    let store = Store::sqlite(folder.join("one")).await.unwrap();
    let pipeline = || {
        Pipeline::new().checkpoints(&store, "bench").checkpoint_interval(Duration::from_millis(20))
    };
    let p = pipeline();
    let _ = p.iter(0..KEYS).through("count", Counter::default()).count();
    p.run().await.unwrap();
    let (p, counter, mut most) = (pipeline(), Counter::default(), 0.0_f64);
    let ((sender, keys), longest) = (p.sender(), Arc::clone(&counter.longest));
    let (counts, mut counted) = tokio::sync::mpsc::unbounded_channel();
    let _ = keys.through("count", counter).try_for_each(move |count| counts.send(count));
    let running = p.start().await.unwrap();
    running.ready().await.unwrap();
    for key in (0..KEYS).step_by(KEYS as usize / 20) {
        let before = bytes_written();
        sender.send(key).await.unwrap();
        assert_eq!(counted.recv().await, Some(2));
        tokio::time::sleep(Duration::from_millis(100)).await;
        most = most.max(bytes_written() - before);
    }
    running.shutdown(GRACE).await.unwrap();
    [most / 1e3, longest.lock().unwrap().as_secs_f64() * 1e3]
}

/// Seconds from loading a file to its first result, with a `scan` of that many records to restore.
async fn restoring(folder: &std::path::Path) -> f64 {
    let text = format!(
        "version: 1
stores: {{ disk: {{ sqlite: {:?} }} }}
checkpoints: {{ name: bench, store: disk }}
stages:
  keys: {{ type: input }}
  count: {{ type: scan, inputs: [keys], saved: true, by: [k], state: {{ n: 0 }}, script: 'state.n += 1; r.n = state.n; return r.k == 0;' }}
  counts: {{ type: output, inputs: [count] }}",
        folder.join("scan")
    );
    let (file, mut seconds) = (PipelineFile::parse("bench.yaml", &text).unwrap(), 0.0);
    for (run, keys) in [(1, KEYS), (2, 1)] {
        let began = Instant::now();
        let mut loaded = Registry::new().load(&file).await.unwrap();
        let (sender, mut counts) =
            (loaded.sender("keys").unwrap(), loaded.receiver("counts").unwrap());
        let live = loaded.start().await.unwrap();
        sender.send(Record::from_iter([("k", 0)])).await.unwrap();
        assert_eq!(counts.recv().await.unwrap().to_string(), format!(r#"{{"k":0,"n":{run}}}"#));
        seconds = began.elapsed().as_secs_f64();
        let rest = async {
            for key in 1..keys {
                sender.send(Record::from_iter([("k", key)])).await.unwrap();
            }
            live.shutdown(GRACE).await.unwrap();
        };
        assert_eq!(tokio::join!(rest, counts.recv()).1, None);
    }
    seconds
}

fn main() {
    let (runtime, folder) = (support::two_workers(), tempfile::tempdir().unwrap());
    support::header();
    let [kilobytes, milliseconds] = runtime.block_on(one_key(folder.path()));
    row("1 of a million keys, written / limit", "kB", kilobytes, 64.0, Target::AtMost(1.0));
    row("1 of a million keys, stage held / limit", "ms", milliseconds, 5.0, Target::AtMost(1.0));
    let seconds = runtime.block_on(restoring(folder.path()));
    row("a million keys of `scan` restored / limit", "s", seconds, 2.0, Target::AtMost(1.0));
    for (case, active) in
        [("10,000 busy keys / no checkpoints", 10_000), ("all keys busy / no checkpoints", KEYS)]
    {
        let mut best = [f64::MAX; 2];
        for (at, saves) in [(0, true), (1, false)].repeat(2) {
            best[at] = best[at].min(runtime.block_on(throughput(folder.path(), active, saves)));
        }
        row(case, "ns", best[0], best[1], Target::TimesAsFast(0.9));
    }
}
