//! What a writer has gathered for its next transaction.

use std::time::SystemTime;

use super::lanes::Pack;
use super::transaction::Entry;
use super::wire::{self, Content};

/// With more than this it does not wait for the next routine checkpoint.
const MOST_BYTES: usize = 4 << 20;

pub(super) struct Outbox {
    entries: Vec<Entry>,
    bytes: usize,
    /// One for each reader if the pipe is keyed, and otherwise one for all.
    packs: Vec<Pack>,
    watermark: Option<SystemTime>,
    /// The latest that each reader is sure to get.
    told: Vec<Option<SystemTime>>,
}

impl Outbox {
    pub fn new(readers: usize, keyed: bool) -> Self {
        let packs = (0..if keyed { readers } else { 1 }).map(|_| Pack::default()).collect();
        Self { entries: Vec::new(), bytes: 0, packs, watermark: None, told: vec![None; readers] }
    }

    /// `limits` are those of a pack, in items and in bytes.
    pub fn push(&mut self, hash: u64, item: &[u8], limits: (usize, usize)) {
        let queue = (hash % self.packs.len() as u64) as usize;
        if !self.packs[queue].has_room(item, limits) {
            self.close_pack(queue);
        }
        self.packs[queue].push(item);
        self.bytes += item.len();
    }

    pub fn advance(&mut self, watermark: SystemTime) {
        self.watermark = Some(watermark);
    }

    /// Adds a signal or the end, for every reader.
    pub fn post(&mut self, notice: &Content) {
        (0..self.packs.len()).for_each(|queue| self.close_pack(queue));
        (0..self.told.len()).for_each(|reader| self.add(Some(reader), notice.clone()));
    }

    /// Whether it has enough for a checkpoint, when a lane holds `capacity` messages.
    pub fn is_large(&self, capacity: usize) -> bool {
        self.bytes >= MOST_BYTES || self.entries.len() * 2 >= capacity
    }

    pub fn take(&mut self) -> Vec<Entry> {
        (0..self.packs.len()).for_each(|queue| self.close_pack(queue));
        for reader in 0..self.told.len() {
            if self.told[reader] < self.watermark {
                self.add(Some(reader), Content::Items(Default::default()));
            }
        }
        self.bytes = 0;
        std::mem::take(&mut self.entries)
    }

    fn close_pack(&mut self, queue: usize) {
        let pack = std::mem::take(&mut self.packs[queue]);
        if pack.items > 0 {
            let reader = (self.packs.len() == self.told.len()).then_some(queue);
            self.add(reader, Content::Items(pack.bytes.into()));
        }
    }

    /// All that the reader gets from before the watermark is in this message or an earlier one.
    fn add(&mut self, reader: Option<usize>, content: Content) {
        reader.into_iter().for_each(|reader| self.told[reader] = self.watermark);
        self.entries.push(Entry { reader, content, watermark: self.watermark.map(wire::to_nanos) });
    }
}
