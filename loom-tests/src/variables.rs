//! The cell behind a shared variable loses no write, and lets no watcher sleep through one.

use std::sync::Arc;

use loom::thread;

use crate::cell::{Cell, Seen};
use crate::harness::{explore, wait};

/// Runs `write` on two threads, and `meanwhile` on this one.
fn race(write: fn(&Cell<u32>) -> bool, meanwhile: impl FnOnce(&Cell<u32>)) -> (u32, usize) {
    let cell = Arc::new(Cell::new(0));
    let writers = [(); 2].map(|()| {
        let cell = Arc::clone(&cell);
        thread::spawn(move || write(&cell))
    });
    meanwhile(&cell);
    let succeeded = writers.map(|writer| usize::from(writer.join().unwrap()));
    (*cell.load(), succeeded.iter().sum())
}

fn increment(cell: &Cell<u32>) -> bool {
    cell.change(|n| (Some(n + 1), true))
}

#[test]
fn two_writers_lose_nothing_and_a_reader_never_goes_back() {
    explore(3, || {
        let reads = |cell: &Cell<u32>| {
            let first = *cell.load();
            assert!(*cell.load() >= first);
        };
        assert_eq!(race(increment, reads), (2, 2));
    });
}

#[test]
fn only_one_of_two_conditional_writes_succeeds() {
    explore(3, || {
        let claim = |cell: &Cell<u32>| cell.change(|&n| ((n == 0).then_some(7), n == 0));
        assert_eq!(race(claim, |_| {}), (7, 1));
    });
}

#[test]
fn a_watcher_sees_the_last_state_and_none_twice() {
    explore(3, || {
        race(increment, |cell| {
            let (mut seen, mut last) = (Seen::default(), None);
            while last != Some(2) {
                let now = Some(*wait(|waker| cell.poll_change(&mut seen, waker)));
                assert!(now > last);
                last = now;
            }
        });
    });
}
