//! How the stock stages treat checkpoints, and those that save their state.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

mod follow;
mod keyed;
mod passing;
mod refusals;
mod windows;

use std::time::{SystemTime, UNIX_EPOCH};

use support::*;
use teejoin::Checkpoint;
use teejoin::messaging::Store;

/// Sends the numbers from 0, four at a time, and waits for each four to commit.
#[derive(Stage)]
#[stage(on_start = read_on, on_checkpoint = note, on_commit = commit)]
struct Acknowledging {
    #[feed(on_number)]
    numbers: Feed<u64>,
    #[output]
    out: Output<u64>,
    #[context]
    cx: StageContext,
    sent: u64,
    /// The first checkpoint that covers the last four.
    covering: Option<u64>,
    committed: u64,
    /// Is told how many numbers have committed.
    on_commit: Box<dyn FnMut(u64) + Send>,
}

const NUMBERS: u64 = 12;

impl Acknowledging {
    fn read_on(&mut self) -> StageResult {
        let rest = stream::iter(self.sent..self.sent + 4).chain(stream::pending());
        self.numbers = if self.sent < NUMBERS { Feed::stream(rest) } else { Feed::default() };
        Ok(())
    }

    fn on_number(&mut self, number: u64) -> StageResult {
        self.out.emit(number);
        self.sent += 1;
        if self.sent == self.committed + 4 {
            self.cx.request_urgent_checkpoint();
        }
        Ok(())
    }

    fn note(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        if self.sent == self.committed + 4 {
            self.covering.get_or_insert(checkpoint.id());
        }
        Ok(())
    }

    fn commit(&mut self, id: u64) -> StageResult {
        if self.covering.take_if(|covering| *covering <= id).is_none() {
            return Ok(());
        }
        self.committed = self.sent;
        (self.on_commit)(self.committed);
        self.read_on()
    }
}

/// It ends only if every four commit, so a stage that holds a checkpoint up makes the test hang.
fn acknowledging(
    p: &Pipeline,
    name: &str,
    on_commit: impl FnMut(u64) + Send + 'static,
) -> Flow<u64> {
    let (numbers, out, cx, sent, covering, committed) = Default::default();
    let on_commit = Box::new(on_commit);
    p.add(name, Acknowledging { numbers, out, cx, sent, covering, committed, on_commit }).out
}

/// One run on `store` that is sent `items` and then shut down. Returns what came out.
async fn run_on_store<T: Send + 'static, U: Send + 'static>(
    store: &Store,
    items: impl IntoIterator<Item = T>,
    build: impl FnOnce(Flow<T>) -> Flow<U>,
) -> Result<Vec<U>, teejoin::Error> {
    let p = Pipeline::new().checkpoints(store, "test");
    let (sender, flow) = p.sender();
    let results = build(flow).collect::<Vec<_>>();
    let running = p.start().await?;
    for item in items {
        // A failed run says why below.
        let _ = sender.send(item).await;
    }
    running.shutdown(HOUR).await?;
    results.get()
}

/// A key, and a time in seconds.
type Event = (u8, u64);

fn time(event: &Event) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(event.1)
}

/// Shutting down and resuming after any one item changes nothing that `build` emits.
async fn assert_resumes<U: PartialEq + std::fmt::Debug + Send + 'static>(
    build: impl Fn(Flow<Event>) -> Flow<U>,
) {
    let mut random = fastrand::Rng::with_seed(7);
    let events: Vec<Event> = (0..30).map(|n| (random.u8(..4), n + random.u64(..8))).collect();
    let build = |flow: Flow<Event>| build(flow.watermarks(time, 2 * SECOND));
    let to_the_end = async |store: &Store, events: &[Event]| {
        let p = Pipeline::new().checkpoints(store, "test");
        let results = build(p.iter(events.to_vec())).collect::<Vec<_>>();
        p.run().await.unwrap();
        results.get().unwrap()
    };
    let expected = to_the_end(&Store::memory(), &events).await;
    assert!(expected.len() > 3);
    for cut in 0..=events.len() {
        let store = Store::memory();
        let mut results = run_on_store(&store, events[..cut].to_vec(), build).await.unwrap();
        results.extend(to_the_end(&store, &events[cut..]).await);
        assert_eq!(results, expected, "with a restart after {cut} items");
    }
}
