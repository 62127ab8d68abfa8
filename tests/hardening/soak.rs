//! One pipeline that lives long, under load and constant change.
#![cfg(target_os = "linux")]

use std::time::{Duration, Instant};

use fastrand::Rng;
use teejoin::prelude::*;

use crate::case::PATIENT;
use crate::director::Director;
use crate::ledger::Ledger;
use crate::shapes::Mix;
use crate::signals::Numbered;

/// What the changing size of the graph may add to the least heap in use.
const SLACK_KIB: usize = 512;
/// The allocator keeps the pages of the largest burst so far, so resident memory only has a ceiling.
const MOST_RESIDENT_KIB: u64 = 64 * 1024;

#[global_allocator]
static HEAP: peak_alloc::PeakAlloc = peak_alloc::PeakAlloc;

fn resident_kib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "takes ten minutes, or TEEJOIN_SOAK_SECONDS"]
async fn memory_stays_flat_under_load_edits_signals_and_taps() {
    let length = Duration::from_secs(crate::setting("TEEJOIN_SOAK_SECONDS").unwrap_or(600));
    let (p, ledger) = (Pipeline::new().capacity(16), Ledger::default());
    let rng = Rng::with_seed(crate::setting("TEEJOIN_SEED").unwrap_or(0));
    let mut director = Director::new(rng, Mix { depth: 1, ..Mix::default() }, &ledger);
    let maker = ledger.clone();
    director.build(&p, p.iter((0..).map(move |number| maker.item(0, number))));
    // The random parts sleep now and then, so this lane brings the volume.
    let volume = p.iter(0_u64..).capacity(1024).map(Box::new).capacity(1024);
    volume.batch(64, PATIENT).map_async(4, std::future::ready).count().named("volume");
    let running = p.start().await.unwrap();

    let (start, mut acts, mut signals) = (Instant::now(), 0, 0);
    let (mut floors, mut peaks) = ([usize::MAX; 4], [0; 4]);
    for (quarter, (floor, peak)) in (1..).zip(floors.iter_mut().zip(&mut peaks)) {
        while start.elapsed() < length * quarter / 4 {
            director.wait().await;
            let act = tokio::time::timeout(crate::WATCHDOG, director.act(&running, PATIENT)).await;
            act.unwrap_or_else(|_| panic!("{:?} hangs:\n{}", director.story, running.summary()))
                .unwrap();
            // The test's own records must not grow.
            director.forget_the_past();
            signals += ledger.counts().signals.drain(..).count();
            acts += 1;
            *floor = (HEAP.current_usage() / 1024).min(*floor);
            *peak = resident_kib().max(*peak);
        }
    }
    let summary = running.shutdown(crate::WATCHDOG).await.unwrap();

    let counts = ledger.counts().clone();
    let (items, batches) = (counts.made, summary.stage("volume").unwrap().items_in());
    println!("{items} items, {batches} batches, {acts} acts");
    println!("KiB by quarter: least heap in use {floors:?}, most resident {peaks:?}");
    assert_eq!(counts.delivered + counts.filtered + counts.skipped + counts.crashed, counts.made);
    assert_eq!((signals + counts.signals.len()) as u64, director.injected);
    assert!(floors[3] <= floors[1] + SLACK_KIB, "the heap grows: {floors:?} KiB");
    assert!(peaks.iter().all(|&peak| peak <= MOST_RESIDENT_KIB), "resident: {peaks:?} KiB");
}

/// Runs in a process of its own, where no other test moves the figure.
#[tokio::test]
async fn replaced_stages_that_raised_signals_leave_no_memory_behind() {
    let name = "soak::replaced_stages_that_raised_signals_leave_no_memory_behind";
    if crate::in_another_process(name).is_some() {
        return;
    }
    let p = Pipeline::new();
    let (sender, numbers) = p.sender::<u64>();
    let first = numbers.through("first", Herald::default());
    let mut out = (0..40).fold(first, |flow, _| flow.map(|n| n)).receiver();
    let running = p.start().await.unwrap();
    let mut replace = async |times| {
        for n in 0..times {
            let edit = running.edit().await;
            edit.replace("first", Herald::default());
            edit.apply(PATIENT).await.unwrap();
            sender.send(n).await.unwrap();
            assert_eq!(out.recv().await, Some(n));
        }
        resident_kib()
    };
    let (warm, later) = (replace(50).await, replace(400).await);
    assert!(later <= warm + 1024, "memory grows from {warm} to {later} KiB");
}

/// Raises a signal for each item.
#[derive(Stage, Default)]
struct Herald {
    #[input(on_item)]
    input: Input<u64>,
    #[output]
    out: Output<u64>,
    #[context]
    cx: StageContext,
}

impl Herald {
    fn on_item(&mut self, n: u64) -> StageResult {
        self.out.emit(n);
        self.cx.raise(Numbered { origin: 1, number: n, ahead: n + 1, behind: n + 1 });
        Ok(())
    }
}
