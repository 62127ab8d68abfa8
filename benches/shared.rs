//! Shared variables: a local read against a bare `arc-swap`, and the protocols against each other.
//!
//! The protocols run on a local server. One client makes one call at a time on a counter, and a
//! write counts only once it is flushed.

#[path = "../tests/support/nats.rs"]
mod servers;
mod support;

use std::sync::Arc;

use arc_swap::ArcSwap;
use servers::Server;
use support::{Target, best, row, step, timed};
use teejoin::messaging::Store;
use teejoin::prelude::*;
use teejoin::shared::{Counter, Protocol, Scope, Shared, SharedMut, Value, Variable};
use tokio::runtime::Runtime;

/// A debug build only shows that it works.
const SCALE: u64 = if cfg!(debug_assertions) { 1 } else { 20 };
const ITEMS: u64 = 250_000 * SCALE;
const CALLS: u64 = 100 * SCALE;
const OFFSET: u64 = 7;

#[derive(Stage, Default)]
struct Peek {
    #[input(on_item)]
    input: Input<u64>,
    #[output]
    out: Output<u64>,
    #[shared]
    offset: Shared<Value<u64>>,
}

impl Peek {
    fn on_item(&mut self, x: u64) -> StageResult {
        self.out.emit(step(x + self.offset.peek().0));
        Ok(())
    }
}

#[derive(Stage, Default)]
struct Load {
    #[input(on_item)]
    input: Input<u64>,
    #[output]
    out: Output<u64>,
    offset: Arc<ArcSwap<u64>>,
}

impl Load {
    fn on_item(&mut self, x: u64) -> StageResult {
        self.out.emit(step(x + **self.offset.load()));
        Ok(())
    }
}

async fn sum_through(add: impl FnOnce(Flow<u64>) -> Flow<u64>) -> u64 {
    let p = Pipeline::new();
    p.declare(Variable::new("offset", Value(OFFSET)).scope(Scope::Public));
    let sum = add(p.iter(0..ITEMS)).fold(0, u64::wrapping_add);
    p.run().await.unwrap();
    sum.get().unwrap()
}

fn local(runtime: &Runtime) {
    let sum = (0..ITEMS).map(|x| step(x + OFFSET)).fold(0, u64::wrapping_add);
    let peek = |flow: Flow<u64>| flow.through("read", Peek::default());
    let load = |flow: Flow<u64>| {
        let offset = Arc::new(ArcSwap::from_pointee(OFFSET));
        flow.through("read", Load { offset, ..Load::default() })
    };
    let [ours, peer] =
        best([&mut || timed(ITEMS, &sum, || runtime.block_on(sum_through(peek))), &mut || {
            timed(ITEMS, &sum, || runtime.block_on(sum_through(load)))
        }]);
    row("peek in a fused stage / arc-swap load", "ns", ours, peer, Target::AtMost(1.5));
}

/// Spreads the writes evenly, checks every read, and gives how many writes were applied.
async fn mix(counter: SharedMut<Counter>, percent: u64) -> u64 {
    let (before, mut writes) = (counter.peek().0, 0);
    for call in 1..=CALLS {
        if writes < call * percent / 100 {
            counter.add(1).await.unwrap();
            writes += 1;
        } else {
            assert_eq!(counter.get().await.unwrap().0, before + writes as i64);
        }
    }
    counter.flush().await.unwrap();
    (counter.peek().0 - before) as u64
}

fn protocols(runtime: &Runtime) {
    let server = runtime.block_on(Server::start());
    let context = runtime.block_on(server.connect());
    let store = runtime.block_on(Store::jetstream(&context, "bench", 1)).unwrap();
    let [atomic, buffered, causal] =
        [Protocol::Atomic, Protocol::Buffered, Protocol::Causal].map(|protocol| {
            let counter = Variable::new(protocol.to_string(), Counter(0)).mutable();
            runtime.block_on(counter.store(&store).eternal().protocol(protocol).open()).unwrap()
        });
    for percent in [0, 10, 50, 90, 100] {
        let time = |counter: &SharedMut<Counter>| {
            let calls = || runtime.block_on(runtime.spawn(mix(counter.clone(), percent))).unwrap();
            timed(CALLS, &(CALLS * percent / 100), calls) / 1000.0
        };
        let [atomic, buffered, causal] =
            best([&mut || time(&atomic), &mut || time(&buffered), &mut || time(&causal)]);
        let target =
            |at, times| if percent == at { Target::TimesAsFast(times) } else { Target::None };
        let case = |name| format!("{name} / atomic, {percent}% writes");
        row(&case("buffered"), "us", buffered, atomic, target(100, 10.0));
        row(&case("causal"), "us", causal, atomic, target(0, 100.0));
    }
}

fn main() {
    let runtime = support::two_workers();
    support::header();
    if support::wanted("local") {
        local(&runtime);
    }
    if support::wanted("protocols") {
        protocols(&runtime);
    }
}
