//! Throughput of 8 cheap stages.

use teejoin::prelude::*;
use tokio::runtime::Runtime;

use crate::peers::{self, STAGES};
use crate::support::{Target, best, row, step, timed};

#[derive(Stage, Default)]
pub struct SyncStep {
    #[input(on_item)]
    input: Input<u64>,
    #[output]
    out: Output<u64>,
}

impl SyncStep {
    fn on_item(&mut self, x: u64) -> StageResult {
        self.out.emit(step(x));
        Ok(())
    }
}

#[derive(Stage, Default)]
pub struct AsyncStep {
    #[input(on_item)]
    input: Input<u64>,
    #[output]
    out: Output<u64>,
}

impl AsyncStep {
    async fn on_item(&mut self, x: u64) -> StageResult {
        self.out.send(step(x)).await?;
        Ok(())
    }
}

pub type AddStage = fn(Flow<u64>, String) -> Flow<u64>;
pub const MAP: AddStage = |flow, _| flow.map(step);
pub const SYNC: AddStage = |flow, name| flow.through(name, SyncStep::default());
pub const ASYNC: AddStage = |flow, name| flow.through(name, AsyncStep::default());

pub fn eight(flow: Flow<u64>, add: AddStage) -> Flow<u64> {
    (0..STAGES).fold(flow, |flow, n| add(flow, format!("step{n}")))
}

async fn ours(items: u64, fusion: Fusion, add: AddStage) -> u64 {
    let p = Pipeline::new().fusion(fusion);
    let sum = eight(p.iter(0..items), add).fold(0, u64::wrapping_add);
    p.run().await.unwrap();
    sum.get().unwrap()
}

/// timely's speed depends on how many items it is given between steps, so it gets its best.
fn fastest_timely_batch() -> usize {
    let (items, expected) = (2_000_000, peers::iterator(2_000_000));
    let time = |batch| best([&mut || timed(items, &expected, || peers::timely(items, batch))])[0];
    let trials = [1 << 10, 1 << 12, 1 << 14, 1 << 16].map(|batch| (time(batch), batch));
    trials.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).unwrap().1
}

pub fn bench(runtime: &Runtime) {
    let contender = |items: u64, work: Box<dyn Fn(u64) -> u64>| {
        let expected = peers::iterator(items);
        move || timed(items, &expected, || work(items))
    };
    let on = |items: u64, work: fn(u64) -> futures::future::BoxFuture<'static, u64>| {
        let handle = runtime.handle().clone();
        contender(items, Box::new(move |items| handle.block_on(work(items))))
    };
    let (many, some, few) = (20_000_000, 1_000_000, 100_000);
    let timely_batch = fastest_timely_batch();
    let [maps, derived, unfused, asynchronous, iterator, timely, mpsc, fixed, boxed, pumps] =
        best([
            &mut on(many, |n| Box::pin(ours(n, Fusion::Auto, MAP))),
            &mut on(many, |n| Box::pin(ours(n, Fusion::Auto, SYNC))),
            &mut on(many, |n| Box::pin(ours(n, Fusion::Off, SYNC))),
            &mut on(some, |n| Box::pin(ours(n, Fusion::Auto, ASYNC))),
            &mut contender(many, Box::new(peers::iterator)),
            &mut contender(many, Box::new(move |items| peers::timely(items, timely_batch))),
            &mut on(some, |n| Box::pin(peers::mpsc(n, STAGES, step))),
            &mut on(many, |n| Box::pin(peers::static_stream(n))),
            &mut on(some, |n| Box::pin(peers::boxed_stream(n))),
            &mut on(few, |n| Box::pin(peers::pumps(n))),
        ]);
    row("8 maps, fused / Iterator", "ns", maps, iterator, Target::AtMost(1.5));
    row("8 maps, fused / timely", "ns", maps, timely, Target::TimesAsFast(3.0));
    row("8 derived sync, fused / timely", "ns", derived, timely, Target::TimesAsFast(2.0));
    row("8 derived sync, Fusion::Off / mpsc tasks", "ns", unfused, mpsc, Target::TimesAsFast(25.0));
    row("8 async / mpsc tasks", "ns", asynchronous, mpsc, Target::TimesAsFast(10.0));
    row("8 maps, fused / static Stream", "ns", maps, fixed, Target::None);
    row("8 maps, fused / boxed Stream", "ns", maps, boxed, Target::None);
    row("8 async / pumps", "ns", asynchronous, pumps, Target::None);
}
