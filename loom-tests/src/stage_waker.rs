//! A task that hosts stages, as `runtime/task.rs` does, never sleeps through a wake-up.

use std::sync::Arc;
use std::task::{Poll, Waker};

use loom::thread;

use crate::channel::StageWaker;
use crate::harness::{explore, wait};
use crate::sync::{AtomicUsize, Ordering};

/// A stage's waker, and its work. The work is relaxed, so only the waker can publish it.
#[derive(Default)]
struct Stage {
    waker: Arc<StageWaker>,
    work: AtomicUsize,
}

impl Stage {
    fn give_work(&self) {
        self.work.fetch_add(1, Ordering::Relaxed);
        Waker::from(Arc::clone(&self.waker)).wake();
    }
}

/// Polls the stages that are due until they have seen `total` pieces of work between them.
fn task(stages: &[Stage], total: usize) {
    let mut wakeups = vec![0; stages.len()];
    let mut seen = vec![0; stages.len()];
    wait(|task| {
        loop {
            stages.iter().for_each(|stage| stage.waker.awaken());
            for (index, stage) in stages.iter().enumerate() {
                if stage.waker.wakeups() != wakeups[index] {
                    wakeups[index] = stage.waker.wakeups();
                    seen[index] = stage.work.load(Ordering::Relaxed);
                    assert!(seen[index] as u64 >= wakeups[index], "a wake-up came before its work");
                }
            }
            if seen.iter().sum::<usize>() == total {
                return Poll::Ready(());
            }
            let mut members = stages.iter().zip(&wakeups);
            if members.clone().all(|(stage, &wakeups)| stage.waker.wakeups() == wakeups)
                && members.all(|(stage, &wakeups)| stage.waker.sleep(wakeups, task))
            {
                return Poll::Pending;
            }
        }
    });
}

/// Gives work to the stages at the indices in `order`, while another thread hosts them.
fn ring_in_order(count: usize, order: [usize; 2]) {
    let stages: Arc<[Stage]> = (0..count).map(|_| Stage::default()).collect();
    let members = Arc::clone(&stages);
    let polling = thread::spawn(move || task(&members, order.len()));
    order.into_iter().for_each(|index| stages[index].give_work());
    polling.join().unwrap();
}

#[test]
fn a_task_hears_every_wakeup_of_its_stage() {
    explore(2, || ring_in_order(1, [0, 0]));
}

#[test]
fn a_task_of_fused_stages_hears_each_of_them() {
    explore(2, || ring_in_order(2, [1, 0]));
}
