//! Leased messages that go back, uncounted, unless they are taken out.

use std::sync::Arc;

use super::backend::{Lease, Reader, Verdict};

pub(crate) struct Unseen {
    reader: Arc<dyn Reader>,
    leases: std::vec::IntoIter<Lease>,
}

impl Unseen {
    pub fn new(reader: Arc<dyn Reader>, leases: Vec<Lease>) -> Self {
        Self { reader, leases: leases.into_iter() }
    }

    pub fn peek(&self) -> Option<&Lease> {
        self.leases.as_slice().first()
    }
}

impl Iterator for Unseen {
    type Item = Lease;

    fn next(&mut self) -> Option<Lease> {
        self.leases.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.leases.size_hint()
    }
}

impl ExactSizeIterator for Unseen {}

impl Drop for Unseen {
    fn drop(&mut self) {
        if self.peek().is_some() {
            let receipts = self.leases.by_ref().map(|lease| lease.receipt).collect();
            drop(self.reader.settle(receipts, Verdict::Release));
        }
    }
}
