//! One pipeline that lives long, under load and constant change.
#![cfg(target_os = "linux")]

use std::time::{Duration, Instant};

use fastrand::Rng;
use teejoin::prelude::*;

use crate::case::PATIENT;
use crate::director::Director;
use crate::ledger::Ledger;
use crate::shapes::Mix;

/// What the allocator and the changing size of the graph may add.
const SLACK_KIB: u64 = 2048;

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
    director.build(&p, p.iter(std::iter::repeat_with(move || maker.item())));
    // The random parts sleep now and then, so this lane brings the volume.
    let volume = p.iter(0_u64..).capacity(1024).map(Box::new).capacity(1024);
    volume.batch(64, PATIENT).map_async(4, std::future::ready).count().named("volume");
    let running = p.start().await.unwrap();

    let (start, mut acts, mut signals, mut peaks) = (Instant::now(), 0, 0, [0; 4]);
    for (quarter, peak) in (1..).zip(&mut peaks) {
        while start.elapsed() < length * quarter / 4 {
            director.wait().await;
            let act = tokio::time::timeout(crate::WATCHDOG, director.act(&running, PATIENT)).await;
            act.unwrap_or_else(|_| panic!("{:?} hangs:\n{}", director.story, running.summary()))
                .unwrap();
            // The test's own records must not grow.
            director.story.clear();
            director.removed.clear();
            signals += ledger.counts().signals.drain(..).count();
            acts += 1;
            *peak = resident_kib().max(*peak);
        }
    }
    let summary = running.shutdown(crate::WATCHDOG).await.unwrap();

    let counts = ledger.counts().clone();
    let (items, batches) = (counts.made, summary.stage("volume").unwrap().items_in());
    println!("{items} items, {batches} batches, {acts} acts; peak KiB by quarter: {peaks:?}");
    assert_eq!(counts.delivered + counts.filtered + counts.skipped, counts.made);
    assert_eq!((signals + counts.signals.len()) as u64, director.injected);
    let warm = peaks[0].max(peaks[1]);
    assert!(peaks[3] <= warm + warm / 10 + SLACK_KIB, "memory grows: {peaks:?} KiB");
}
