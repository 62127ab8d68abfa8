//! What the tests share: runtimes under a watchdog, and a few small stages.
#![allow(dead_code, unused_imports, unused_macros, reason = "each test binary uses a part")]

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex};
pub use std::time::Duration;

pub use futures::{StreamExt, stream};
pub use teejoin::ErrorKind;
pub use teejoin::prelude::*;
use tokio::runtime::Builder;

pub const FUSIONS: [Fusion; 3] = [Fusion::Auto, Fusion::Off, Fusion::Always];
pub const MILLI: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
/// Outlasts the watchdog, so a test that waits for it fails.
pub const HOUR: Duration = Duration::from_secs(3600);
const WATCHDOG: Duration = Duration::from_secs(60);

/// Makes a current-thread test and a two-worker test of each function.
macro_rules! on_both_runtimes {
    ($(async fn $name:ident() $body:block)*) => {$(
        mod $name {
            use super::*;

            async fn body() $body

            #[test]
            fn current_thread() {
                run_on(Runtime::CurrentThread, body);
            }

            #[test]
            fn two_workers() {
                run_on(Runtime::TwoWorkers, body);
            }
        }
    )*};
}

/// Makes a test of each function, on one kind of [`Runtime`].
macro_rules! on_runtime {
    ($kind:ident: $(async fn $name:ident() $body:block)*) => {$(
        #[test]
        fn $name() {
            run_on(Runtime::$kind, async || $body);
        }
    )*};
}

macro_rules! on_a_paused_clock {
    ($($tests:tt)*) => { on_runtime!(PausedClock: $($tests)*); };
}

macro_rules! on_two_workers {
    ($($tests:tt)*) => { on_runtime!(TwoWorkers: $($tests)*); };
}

pub enum Runtime {
    CurrentThread,
    TwoWorkers,
    PausedClock,
}

/// The watchdog is a thread, so it also catches a runtime that spins or blocks.
pub fn run_on(runtime: Runtime, test: impl AsyncFnOnce() + Send + 'static) {
    let (alive, ended) = channel::<()>();
    let thread = std::thread::spawn(move || {
        let _alive = alive;
        let runtime = match runtime {
            Runtime::CurrentThread => Builder::new_current_thread().enable_all().build(),
            Runtime::TwoWorkers => {
                Builder::new_multi_thread().worker_threads(2).enable_all().build()
            }
            Runtime::PausedClock => {
                Builder::new_current_thread().enable_all().start_paused(true).build()
            }
        };
        runtime.unwrap().block_on(test());
    });
    assert_ne!(ended.recv_timeout(WATCHDOG), Err(RecvTimeoutError::Timeout), "the test hangs");
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// An empty pipeline for each fusion, with the smallest pipes and with the default ones.
pub fn pipelines() -> impl Iterator<Item = Pipeline> {
    FUSIONS
        .into_iter()
        .flat_map(|fusion| [1, 1024].map(|n| Pipeline::new().fusion(fusion).capacity(n)))
}

/// Waits for a state that no event announces.
pub async fn until(mut reached: impl FnMut() -> bool) {
    while !reached() {
        tokio::time::sleep(MILLI).await;
    }
}

pub async fn until_no_task_is_left() {
    until(|| tokio::runtime::Handle::current().metrics().num_alive_tasks() == 0).await;
}

/// Items in and items out.
pub fn counts(summary: &teejoin::Summary, stage: &str) -> (u64, u64) {
    let stage = summary.stage(stage).unwrap();
    (stage.items_in(), stage.items_out())
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}

/// What a stage saw, readable while it runs and after a failure.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    pub fn note(&self, entry: impl ToString) -> StageResult {
        self.0.lock().unwrap().push(entry.to_string());
        Ok(())
    }

    pub fn entries(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

pub struct Mark;
impl Signal for Mark {}

/// Passes numbers on, and logs them, each [`Mark`] and its hooks.
#[derive(Stage, Default)]
#[signal(Mark, on_mark)]
#[stage(on_finish = finish, on_close = close)]
pub struct Spy {
    #[input(on_item)]
    pub input: Input<u64>,
    #[output]
    pub out: Output<u64>,
    events: Log,
    hooks: Log,
}

impl Spy {
    pub fn on_events(log: &Log) -> Self {
        Self { events: log.clone(), ..Self::default() }
    }

    pub fn on_hooks(log: &Log) -> Self {
        Self { hooks: log.clone(), ..Self::default() }
    }

    fn on_item(&mut self, n: u64) -> StageResult {
        self.out.emit(n);
        self.events.note(n)
    }

    fn on_mark(&mut self, _: &Mark) -> StageResult {
        self.events.note("mark")
    }

    fn finish(&mut self) -> StageResult {
        self.hooks.note("finish")
    }

    fn close(&mut self) -> StageResult {
        self.hooks.note("close")
    }
}

/// Ends `flow` in a [`Spy`], and returns the items and marks that it sees.
pub fn watch(flow: Flow<u64>, name: &str) -> Log {
    let log = Log::default();
    flow.through(name, Spy::on_events(&log)).for_each(drop);
    log
}

/// An async stage that awaits a call for each number and sends what it returns.
#[derive(Stage)]
pub struct Then {
    #[input(on_item)]
    pub input: Input<u64>,
    #[output]
    pub out: Output<u64>,
    call: Box<dyn FnMut(u64) -> futures::future::BoxFuture<'static, StageResult<u64>> + Send>,
}

impl Then {
    pub fn new<C>(mut call: impl FnMut(u64) -> C + Send + 'static) -> Self
    where
        C: Future<Output = StageResult<u64>> + Send + 'static,
    {
        Self {
            input: Input::default(),
            out: Output::default(),
            call: Box::new(move |n| Box::pin(call(n))),
        }
    }

    /// Lets other tasks run before each item.
    pub fn slow() -> Self {
        Self::new(|n| async move {
            tokio::task::yield_now().await;
            Ok(n)
        })
    }

    /// Takes one item and never returns.
    pub fn stuck() -> Self {
        Self::new(|_| std::future::pending())
    }

    async fn on_item(&mut self, n: u64) -> StageResult {
        let n = (self.call)(n).await?;
        Ok(self.out.send(n).await?)
    }
}
