//! The state of a source: the messages that a checkpoint covers, and that may not be acknowledged.
//!
//! After a crash between the commit and the acknowledgement, the next run settles them unsent.

use std::collections::{BTreeMap, VecDeque};

use super::backend::Lease;
use super::exact::checksum;
use crate::stages::delivery::Fate;
use crate::{Checkpoint, SavedState, StageResult};

/// That of [`Checkpoint::save`], which cannot wait for the commit.
const STATE_FORMAT: u8 = 1;

/// A receipt, a checksum, and why the message has failed.
type Stored = (u64, u32, Option<String>);

#[derive(Clone)]
struct Entry {
    checksum: u32,
    fate: Option<Fate>,
}

#[derive(Default)]
pub(super) struct Covered {
    /// Those in the source's ledger, in its order.
    sent: VecDeque<(u64, Entry)>,
    /// Those that have been committed, and may still be in the store.
    owed: BTreeMap<u64, Entry>,
}

impl Covered {
    pub fn restore(&mut self, saved: &SavedState) -> StageResult {
        let entry = |(receipt, checksum, cause): Stored| {
            (receipt, Entry { checksum, fate: cause.as_deref().map(Fate::failed) })
        };
        self.owed = saved.read::<Vec<Stored>>()?.into_iter().map(entry).collect();
        Ok(())
    }

    /// Which messages have failed is known only when the checkpoint has passed every stage.
    pub fn save(&self, checkpoint: &mut Checkpoint) {
        let owed = self.owed.iter().map(|(&receipt, entry)| (receipt, entry.clone()));
        let all: Vec<_> = owed.chain(self.sent.iter().cloned()).collect();
        checkpoint.save_bytes_at_commit(move || {
            let stored = |(receipt, entry): &(u64, Entry)| -> Stored {
                (*receipt, entry.checksum, entry.fate.as_ref().and_then(Fate::cause))
            };
            let mut bytes = vec![STATE_FORMAT];
            ciborium::into_writer(&Vec::from_iter(all.iter().map(stored)), &mut bytes)
                .expect("numbers and text can be written to memory");
            bytes
        });
    }

    pub fn push(&mut self, lease: &Lease, fate: Option<Fate>) {
        self.sent.push_back((lease.receipt, Entry { checksum: checksum(&lease.body), fate }));
    }

    /// The oldest so many have been committed. Unless they are settled, they are owed.
    pub fn commit(&mut self, count: usize, is_settled: bool) {
        let committed = self.sent.drain(..count.min(self.sent.len()));
        self.owed.extend(committed.filter(|_| !is_settled));
    }

    pub fn rewind(&mut self) {
        self.sent.clear();
    }

    pub fn owes_any(&self) -> bool {
        !self.owed.is_empty()
    }

    /// The receipts and checksums of those that are owed.
    pub fn owed(&self) -> Vec<(u64, u32)> {
        self.owed.iter().map(|(&receipt, entry)| (receipt, entry.checksum)).collect()
    }

    /// If the message is owed, why it has failed, if it has.
    pub fn outcome(&self, lease: &Lease) -> Option<Option<String>> {
        let entry = self.owed.get(&lease.receipt)?;
        (entry.checksum == checksum(&lease.body)).then(|| entry.fate.as_ref()?.cause())
    }

    /// `receipts` are in rising order.
    pub fn owe_only(&mut self, receipts: &[u64]) {
        self.owed.retain(|receipt, _| receipts.binary_search(receipt).is_ok());
    }
}
