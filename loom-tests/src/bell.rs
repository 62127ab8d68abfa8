//! A task that hosts stages, as `runtime/host.rs` does, never sleeps through a ring.

use std::sync::Arc;
use std::task::{Poll, Waker};

use loom::thread;

use crate::channel::Bell;
use crate::harness::{explore, wait};
use crate::sync::{AtomicUsize, Ordering};

/// A stage's bell, and its work. The work is relaxed, so only the bell can publish it.
#[derive(Default)]
struct Stage {
    bell: Arc<Bell>,
    work: AtomicUsize,
}

impl Stage {
    fn give_work(&self) {
        self.work.fetch_add(1, Ordering::Relaxed);
        Waker::from(Arc::clone(&self.bell)).wake();
    }
}

/// Polls the stages that are due until they have seen `total` pieces of work between them.
fn host(stages: &[Stage], total: usize) {
    let mut rings = vec![0; stages.len()];
    let mut seen = vec![0; stages.len()];
    wait(|task| {
        loop {
            stages.iter().for_each(|stage| stage.bell.awaken());
            for (index, stage) in stages.iter().enumerate() {
                if stage.bell.rings() != rings[index] {
                    rings[index] = stage.bell.rings();
                    seen[index] = stage.work.load(Ordering::Relaxed);
                    assert!(seen[index] as u64 >= rings[index], "a ring came before its work");
                }
            }
            if seen.iter().sum::<usize>() == total {
                return Poll::Ready(());
            }
            let mut members = stages.iter().zip(&rings);
            if members.clone().all(|(stage, &rings)| stage.bell.rings() == rings)
                && members.all(|(stage, &rings)| stage.bell.sleep(rings, task))
            {
                return Poll::Pending;
            }
        }
    });
}

/// Gives work to the stages at the indices in `order`, while another thread hosts them.
fn ring_in_order(count: usize, order: [usize; 2]) {
    let stages: Arc<[Stage]> = (0..count).map(|_| Stage::default()).collect();
    let hosted = Arc::clone(&stages);
    let hosting = thread::spawn(move || host(&hosted, order.len()));
    order.into_iter().for_each(|index| stages[index].give_work());
    hosting.join().unwrap();
}

#[test]
fn a_host_hears_every_ring_of_its_stage() {
    explore(2, || ring_in_order(1, [0, 0]));
}

#[test]
fn a_host_of_fused_stages_hears_each_of_them() {
    explore(2, || ring_in_order(2, [1, 0]));
}
