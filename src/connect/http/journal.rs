//! What the sink has sent since the last commit, so that it sends no item under a second key.
//!
//! A request cannot wait for the commit, since its refusal must come before that. So each is noted
//! before it is sent. After a crash the last ones are repeated as they were, and the items that the
//! server has taken are left out when the sources send them again. They are known by their bytes,
//! since neither their order nor the bounds of their batches need be the same.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use siphasher::sip128::SipHasher13;

use crate::{Checkpoint, SavedState, StageError, StageResult};

/// The first byte of a note. The rest is CBOR.
const NOTE_FORMAT: u8 = 1;

pub(super) type Digest = [u8; 16];

pub(super) fn digest(item: &[u8]) -> Digest {
    SipHasher13::new().hash(item).as_bytes()
}

/// A request, as it can be repeated.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Posting {
    pub key: String,
    pub body: ByteBuf,
    pub items: usize,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    number: u64,
    /// Of its items, one after the other.
    digests: ByteBuf,
}

#[derive(Default, Serialize, Deserialize)]
struct Note {
    taken: VecDeque<Entry>,
    /// The first of a round.
    unanswered: Option<(Entry, Posting)>,
    #[serde(default)]
    beside_it: Vec<(Entry, Posting)>,
}

impl Note {
    fn round(&self) -> impl Iterator<Item = &(Entry, Posting)> {
        self.unanswered.iter().chain(&self.beside_it)
    }

    fn end_round(&mut self) -> impl Iterator<Item = Entry> + use<> {
        let round = self.unanswered.take().into_iter().chain(std::mem::take(&mut self.beside_it));
        round.map(|(entry, _)| entry)
    }
}

#[derive(Serialize, Deserialize)]
struct State {
    next: u64,
    /// Each digest as often as it is expected.
    expected: ByteBuf,
}

#[derive(Default)]
pub(super) struct Journal {
    note: Note,
    /// The number of the next request.
    next: u64,
    /// The items that the server has, and that are yet to come again, with how often.
    expected: BTreeMap<Digest, usize>,
    /// For each checkpoint that is not committed, the first request that it does not cover.
    marks: VecDeque<(u64, u64)>,
    has_read_the_note: bool,
}

impl Journal {
    pub fn restore(&mut self, saved: &SavedState) -> StageResult {
        let State { next, expected } = saved.read()?;
        (self.next, self.has_read_the_note) = (self.next.max(next), false);
        self.expect(&expected);
        Ok(())
    }

    /// For an edit, after which no item comes again. The note would be that of a namesake.
    pub fn ignore_the_note_unless_restored(&mut self) {
        self.has_read_the_note = true;
    }

    pub fn has_read_the_note(&self) -> bool {
        self.has_read_the_note
    }

    /// Comes after any restore. Gives the requests that must be repeated, and then be
    /// [settled](Self::settle_repeats).
    pub fn read(&mut self, note: Option<Vec<u8>>) -> StageResult<Vec<Posting>> {
        self.has_read_the_note = true;
        let mut note: Note = match note.as_deref() {
            None => return Ok(Vec::new()),
            Some([NOTE_FORMAT, rest @ ..]) => ciborium::from_reader(rest).ok(),
            Some(_) => None,
        }
        .ok_or_else(|| SavedState::misfit("its note cannot be read"))?;
        let first = self.next;
        if note.round().any(|(entry, _)| entry.number < first) {
            drop(note.end_round());
        }
        for entry in note.taken.iter().filter(|entry| entry.number >= first) {
            self.expect(&entry.digests);
            self.next = entry.number + 1;
        }
        note.round().for_each(|(entry, _)| self.next = entry.number + 1);
        self.note = note;
        Ok(self.note.round().map(|(_, posting)| posting.clone()).collect())
    }

    /// Refused items are not expected, so they are sent and refused anew, and then reported.
    pub fn settle_repeats(&mut self, are_taken: impl Iterator<Item = bool>) {
        for (entry, _) in self.note.end_round().zip(are_taken).filter(|it| it.1) {
            self.expect(&entry.digests);
            self.note.taken.push_back(entry);
        }
    }

    fn expect(&mut self, digests: &[u8]) {
        digests.as_chunks().0.iter().for_each(|it| *self.expected.entry(*it).or_default() += 1);
    }

    pub fn expects_items(&self) -> bool {
        !self.expected.is_empty()
    }

    /// Whether the server has this item already. It is then expected once less.
    pub fn tick_off(&mut self, item: Digest) -> bool {
        match self.expected.remove(&item) {
            Some(count @ 2..) => self.expected.insert(item, count - 1).is_none(),
            count => count.is_some(),
        }
    }

    /// The [note](Self::note) must be stored before the request is sent.
    pub fn begin(&mut self, posting: Posting, digests: &[Digest]) {
        let entry = Entry { number: self.next, digests: ByteBuf::from(digests.concat()) };
        self.next += 1;
        match self.note.unanswered {
            None => self.note.unanswered = Some((entry, posting)),
            Some(_) => self.note.beside_it.push((entry, posting)),
        }
    }

    pub fn settle(&mut self, are_taken: impl Iterator<Item = bool>) {
        let taken = self.note.end_round().zip(are_taken).filter(|it| it.1);
        self.note.taken.extend(taken.map(|(entry, _)| entry));
    }

    pub fn note(&self) -> StageResult<Vec<u8>> {
        let mut bytes = vec![NOTE_FORMAT];
        let written = ciborium::into_writer(&self.note, &mut bytes);
        written.map(|()| bytes).map_err(|error| StageError::fatal(error.to_string()))
    }

    /// How many items the server has taken since the last checkpoint.
    pub fn items_since_checkpoint(&self) -> usize {
        let first = self.marks.back().map_or(0, |(_, first)| *first);
        let since = self.note.taken.iter().filter(|entry| entry.number >= first);
        since.map(|entry| entry.digests.len() / size_of::<Digest>()).sum()
    }

    pub fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        self.marks.push_back((checkpoint.id(), self.next));
        let expected = self.expected.iter().flat_map(|(digest, count)| digest.repeat(*count));
        checkpoint.save(&State { next: self.next, expected: Vec::from_iter(expected).into() })
    }

    pub fn commit(&mut self, id: u64) {
        let covered = self.marks.partition_point(|(checkpoint, _)| *checkpoint <= id);
        if let Some((_, first)) = self.marks.drain(..covered).next_back() {
            self.note.taken.retain(|entry| entry.number >= first);
        }
    }
}
