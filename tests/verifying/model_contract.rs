//! `testing::model`, as users type it.

use std::sync::Arc;

use loom::sync::atomic::{AtomicU32, Ordering::Relaxed};
use teejoin::prelude::*;
use teejoin::testing::model;

#[derive(Stage)]
struct Add {
    #[input(on_item)]
    items: Input<u32>,
    total: Arc<AtomicU32>,
    add: fn(&AtomicU32, u32),
}

impl Add {
    fn on_item(&mut self, n: u32) -> StageResult {
        (self.add)(&self.total, n);
        Ok(())
    }
}

async fn two_stages_add(add: fn(&AtomicU32, u32)) {
    let total = Arc::new(AtomicU32::new(0));
    let p = Pipeline::new();
    for name in ["a", "b"] {
        let stage = Add { items: Input::default(), total: total.clone(), add };
        p.iter([1]).to(p.add(name, stage).items);
    }
    p.run().await.unwrap();
    // The end of a run comes after all that its stages did.
    assert_eq!(total.load(Relaxed), 2, "an update was lost");
}

#[test]
fn atomic_additions_hold_in_every_execution() {
    model(async || {
        two_stages_add(|total, n| {
            total.fetch_add(n, Relaxed);
        })
        .await
    });
}

#[test]
#[should_panic(expected = "an update was lost")]
fn a_lost_update_between_two_stages_is_found() {
    model(async || two_stages_add(|total, n| total.store(total.load(Relaxed) + n, Relaxed)).await);
}

#[test]
fn what_is_done_before_sending_is_seen_after_receiving() {
    model(async || {
        let written = Arc::new(AtomicU32::new(0));
        let read = written.clone();
        let p = Pipeline::new().fusion(Fusion::Off);
        p.iter([7])
            .map(move |n| written.store(n, Relaxed))
            .for_each(move |()| assert_eq!(read.load(Relaxed), 7));
        p.run().await.unwrap();
    });
}
