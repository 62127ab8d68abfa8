//! Two heavy stages should use two cores.

use std::time::Duration;

use teejoin::prelude::*;
use tokio::runtime::Runtime;

use crate::peers;
use crate::support::{Target, Work, best, row, timed};

const ITEMS: u64 = 200;

pub fn bench(runtime: &Runtime) {
    let work = Work::lasting(Duration::from_micros(280));
    let stage = move |x| work.on(x);
    let serial = || (0..ITEMS).map(stage).map(stage).fold(0, u64::wrapping_add);
    let ours = || async move {
        let p = Pipeline::new().fusion(Fusion::Off);
        let sum = p.iter(0..ITEMS).map(stage).map(stage).fold(0, u64::wrapping_add);
        p.run().await.unwrap();
        sum.get().unwrap()
    };
    let expected = serial();
    let [ours, serial, mpsc] = best([
        &mut || timed(ITEMS, &expected, || runtime.block_on(ours())) / 1e3,
        &mut || timed(ITEMS, &expected, serial) / 1e3,
        &mut || timed(ITEMS, &expected, || runtime.block_on(peers::mpsc(ITEMS, 2, stage))) / 1e3,
    ]);
    row("2 heavy, Fusion::Off / serial loop", "us", ours, serial, Target::TimesAsFast(1.8));
    row("2 heavy, Fusion::Off / mpsc tasks", "us", ours, mpsc, Target::None);
}
