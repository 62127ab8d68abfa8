//! Numbering the signals of one origin, and finding those that are still under way.

use std::any::Any;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use super::packet::{Envelope, Origin};
use crate::sync::Mutex;

type Payload = Box<dyn Any + Send + Sync>;

#[derive(Default)]
pub struct SignalLog {
    sent: Mutex<Sent>,
    /// For the stages that no more of its signals can reach.
    pub farewell: OnceLock<Payload>,
}

#[derive(Default)]
struct Sent {
    count: u64,
    /// By number.
    copies: VecDeque<(u64, Weak<Envelope>)>,
}

impl SignalLog {
    /// `ticket` is dropped with the last copy.
    pub fn add(&self, origin: Origin, signal: Payload, ticket: Option<Payload>) -> Arc<Envelope> {
        let Sent { count, copies } = &mut *self.sent.lock();
        if copies.len() == copies.capacity() {
            copies.retain(|(_, copy)| copy.strong_count() > 0);
            copies.reserve(copies.len());
        }
        *count += 1;
        let envelope = Arc::new(Envelope { origin, number: *count, signal, _ticket: ticket });
        copies.push_back((*count, Arc::downgrade(&envelope)));
        envelope
    }

    pub fn count(&self) -> u64 {
        self.sent.lock().count
    }

    pub fn has_any_under_way(&self) -> bool {
        self.sent.lock().copies.iter().any(|(_, copy)| copy.strong_count() > 0)
    }

    /// The first of `numbers` of which a copy is left.
    pub fn find(&self, numbers: Range<u64>) -> Option<Arc<Envelope>> {
        let copies = &self.sent.lock().copies;
        let from = copies.range(copies.partition_point(|(number, _)| *number < numbers.start)..);
        from.take_while(|(number, _)| *number < numbers.end).find_map(|(_, copy)| copy.upgrade())
    }
}
