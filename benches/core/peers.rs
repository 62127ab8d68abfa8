//! The chain of 8 cheap stages, as one would write it without teejoin. Each returns the sum.

use std::cell::Cell;
use std::rc::Rc;

use futures::StreamExt;
use timely::dataflow::operators::vec::Map;
use timely::dataflow::operators::{Input, Inspect, Probe};
use timely::dataflow::{InputHandle, ProbeHandle};
use tokio::sync::mpsc;

use crate::support::step;

pub const STAGES: usize = 8;

macro_rules! eight_maps {
    ($items:expr) => {
        $items.map(step).map(step).map(step).map(step).map(step).map(step).map(step).map(step)
    };
}

#[inline(never)]
pub fn iterator(items: u64) -> u64 {
    eight_maps!(0..std::hint::black_box(items)).fold(0, u64::wrapping_add)
}

/// One worker, stepped once per batch, which keeps its buffers in the cache.
pub fn timely(items: u64, batch: usize) -> u64 {
    timely::execute_directly(move |worker| {
        let sum = Rc::new(Cell::new(0_u64));
        let total = Rc::clone(&sum);
        let (mut input, probe) = (InputHandle::new(), ProbeHandle::new());
        worker.dataflow::<u64, _, _>(|scope| {
            eight_maps!(scope.input_from(&mut input).container::<Vec<u64>>())
                .inspect_core(move |event| {
                    let Ok((_, xs)) = event else { return };
                    total.set(xs.iter().copied().fold(total.get(), u64::wrapping_add));
                })
                .probe_with(&probe);
        });
        for start in (0..items).step_by(batch) {
            (start..items.min(start + batch as u64)).for_each(|x| input.send(x));
            worker.step();
        }
        drop(input);
        while !probe.done() {
            worker.step();
        }
        sum.get()
    })
}

/// Spawns a task for each of `stages` calls of `f`, joined by channels of 1,024.
pub fn mpsc_chain(
    stages: usize,
    f: impl Fn(u64) -> u64 + Copy + Send + 'static,
) -> (mpsc::Sender<u64>, mpsc::Receiver<u64>) {
    let (first, mut last) = mpsc::channel(1024);
    for _ in 0..stages {
        let (sender, receiver) = mpsc::channel(1024);
        let mut input = std::mem::replace(&mut last, receiver);
        tokio::spawn(async move {
            while let Some(x) = input.recv().await {
                sender.send(f(x)).await.unwrap();
            }
        });
    }
    (first, last)
}

pub async fn mpsc(
    items: u64,
    stages: usize,
    f: impl Fn(u64) -> u64 + Copy + Send + 'static,
) -> u64 {
    let (first, last) = mpsc_chain(stages, f);
    tokio::spawn(async move {
        for x in 0..items {
            first.send(x).await.unwrap();
        }
    });
    sum_in_task(last).await
}

async fn sum_in_task(mut items: mpsc::Receiver<u64>) -> u64 {
    let sum = async move {
        let mut sum = 0_u64;
        while let Some(x) = items.recv().await {
            sum = sum.wrapping_add(x);
        }
        sum
    };
    tokio::spawn(sum).await.unwrap()
}

pub async fn static_stream(items: u64) -> u64 {
    let source = futures::stream::iter(0..std::hint::black_box(items));
    eight_maps!(source).fold(0_u64, async |sum, x| sum.wrapping_add(x)).await
}

pub async fn boxed_stream(items: u64) -> u64 {
    let source = futures::stream::iter(0..items).boxed();
    let stream = (0..STAGES).fold(source, |stream, _| stream.map(step).boxed());
    stream.fold(0_u64, async |sum, x| sum.wrapping_add(x)).await
}

pub async fn pumps(items: u64) -> u64 {
    let pipeline = (0..STAGES).fold(pumps::Pipeline::from_iter(0..items), |pipeline, _| {
        pipeline.map(async |x| step(x), pumps::Concurrency::serial()).backpressure(1024)
    });
    let (output, _tasks) = pipeline.build();
    sum_in_task(output).await
}
