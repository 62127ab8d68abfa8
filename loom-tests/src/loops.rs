//! A loop of two stages, driven as `runtime/driver/events.rs` does, ends, and never too early.
//!
//! The head joins the entry with the pipe that closes the loop. An item is the number of laps it
//! has left, and the tail sends it round again or counts it as done.

use std::task::{Poll, Waker};

use loom::thread;

use crate::channel::{Cycle, Head, Intake, Membership};
use crate::harness::{end, erased, explore, pipe, wait};

struct Lane {
    reader: Intake<u8>,
    is_entry: bool,
    ended: bool,
}

struct Member {
    /// In the order in which they are served.
    lanes: Vec<Lane>,
    membership: Membership,
}

impl Member {
    fn new(membership: Membership, inner: Intake<u8>, entry: Option<Intake<u8>>) -> Self {
        let lane = |reader, is_entry| Lane { reader, is_entry, ended: false };
        let mut lanes = vec![lane(inner, false)];
        lanes.extend(entry.map(|reader| lane(reader, true)));
        Self { lanes, membership }
    }

    /// The next item, or `None` once every lane has ended.
    fn next(&mut self) -> Option<u8> {
        wait(|waker| {
            self.membership.resume();
            if let Some(event) = self.look(None).or_else(|| self.look(Some(waker))) {
                return Poll::Ready(event);
            }
            if self.lanes.iter().all(|lane| lane.ended || !lane.is_entry) {
                self.membership.rest();
            }
            Poll::Pending
        })
    }

    fn look(&mut self, waker: Option<&Waker>) -> Option<Option<u8>> {
        for lane in self.lanes.iter_mut().filter(|lane| !lane.ended) {
            match lane.reader.head(waker) {
                Head::Items => {
                    let reader = lane.reader.reader.as_mut().unwrap();
                    let item = reader.ready.take();
                    // From here until it is sent on, no pipe counts the item.
                    reader.settle();
                    return Some(item);
                }
                Head::End => lane.ended = true,
                Head::Empty | Head::Signal(_) | Head::Watermark(_) | Head::Switched(_) => {}
            }
        }
        self.lanes.iter().all(|lane| lane.ended).then_some(None)
    }
}

/// Runs the loop to its end, and returns how many items finished their laps.
fn turn(items: &[u8]) -> usize {
    let (entry, mut to_entry, from_entry) = pipe(2);
    let (forward, mut to_tail, from_head) = pipe(2);
    let (back, mut to_head, from_tail) = pipe(2);
    back.credit.set_loop_limit(2);
    to_entry.chunk(items.to_vec());
    end(&entry);

    let cycle = Cycle::new(vec![erased(&forward), erased(&back)], vec![erased(&back)], vec![]);
    let mut head = Member::new(cycle.join(), from_tail, Some(from_entry));
    let mut tail = Member::new(cycle.join(), from_head, None);
    let heading = thread::spawn(move || {
        while let Some(laps) = head.next() {
            assert!(to_tail.item(laps));
        }
        end(&forward);
    });
    let mut done = 0;
    while let Some(laps) = tail.next() {
        match laps.checked_sub(1) {
            Some(left) => assert!(to_head.item(left), "the loop ended under an item"),
            None => done += 1,
        }
    }
    heading.join().unwrap();
    done
}

#[test]
fn a_loop_with_no_items_ends() {
    explore(3, || assert_eq!(turn(&[]), 0));
}

#[test]
fn a_loop_ends_only_after_its_last_lap() {
    explore(1, || assert_eq!(turn(&[1]), 1));
}
