//! Records that are in order, in memory or in a temporary file. All of it blocks.

#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "no crash can expose its files"
)]

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use super::prefix::Prefix;
use crate::catalog::common::Order;
use crate::config::Footprint;
use crate::extend::ItemOrigin;
use crate::record::{Names, Record, SharedNames, Text, Value};
use crate::sync::Mutex;

/// A file is read and written in batches of about so many bytes of records.
const BATCH: usize = 256 << 10;

pub(super) type Keyed = (Prefix, Record);

pub(super) fn weight(record: &Record) -> usize {
    size_of::<Keyed>() + record.footprint()
}

pub(super) enum Run {
    Held(Vec<Keyed>),
    Spilled(Spilled),
}

/// The file has no name, so it goes with the process.
#[derive(Clone)]
pub(super) struct Spilled {
    file: Arc<Mutex<File>>,
    /// Of each batch that is left: its length, and by their indexes the origins that a later stage needs.
    batches: VecDeque<(usize, Vec<(usize, ItemOrigin)>)>,
    /// Where the first begins.
    offset: u64,
    count: usize,
}

/// A record's names unless they are those of the one before it, and its values.
type Stored = (Option<Vec<Text>>, Vec<Value>);

impl Run {
    /// Equal records keep their order.
    pub fn sort(mut records: Vec<Record>, order: &mut Order, names: &mut SharedNames) -> Self {
        records.iter_mut().for_each(|record| record.reuse(names.of(record.names())));
        let mut keys: Vec<_> =
            records.iter().map(|it| Prefix::of(it, order)).zip(0_u32..).collect();
        keys.sort_unstable_by(|(a, i), (b, j)| {
            let closely = || order.compare_records(&records[*i as usize], &records[*j as usize]);
            a.compare(b).unwrap_or_else(closely).then(i.cmp(j))
        });
        let mut sorted = Vec::with_capacity(keys.len());
        // Copies lie in memory in the order in which they will be read.
        for keys in keys.chunks(64) {
            let values =
                keys.iter().flat_map(|(_, at)| records[*at as usize].values().iter().step_by(2));
            values.for_each(|value| _ = std::hint::black_box(value.as_int()));
            sorted.extend(keys.iter().map(|(prefix, at)| (*prefix, records[*at as usize].clone())));
        }
        Self::Held(sorted)
    }

    pub fn spill(mut merger: Merger) -> io::Result<Self> {
        let (mut file, mut batches, mut count) = (tempfile::tempfile()?, VecDeque::new(), 0);
        let mut bytes = Vec::new();
        loop {
            let (records, mut last) = (merger.next_batch(usize::MAX)?, None);
            if records.is_empty() {
                let file = Arc::new(Mutex::new(file));
                return Ok(Self::Spilled(Spilled { file, batches, offset: 0, count }));
            }
            let stored = records.iter().map(|it| {
                let names = Some(it.names()).filter(|names| last.replace(*names) != Some(names));
                (names.map(|names| &**names), it.values())
            });
            bytes.clear();
            ciborium::into_writer(&Vec::from_iter(stored), &mut bytes).map_err(io::Error::other)?;
            file.write_all(&bytes)?;
            let origins = records.iter().map(|it| &it.origin).enumerate();
            let origins = origins.filter(|(_, it)| it.is_known() || it.is_partial());
            batches.push_back((bytes.len(), origins.map(|(at, it)| (at, it.clone())).collect()));
            count += records.len();
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Held(records) => records.len(),
            Self::Spilled(spilled) => spilled.count,
        }
    }
}

impl Spilled {
    /// It is empty at the end. A clone reads by itself.
    pub fn next_batch(&mut self) -> io::Result<Vec<Record>> {
        let Some((length, origins)) = self.batches.pop_front() else { return Ok(Vec::new()) };
        let (mut file, mut bytes) = (self.file.lock(), vec![0; length]);
        file.seek(SeekFrom::Start(self.offset))?;
        file.read_exact(&mut bytes)?;
        self.offset += length as u64;
        let stored: Vec<Stored> = ciborium::from_reader(&bytes[..]).map_err(io::Error::other)?;
        let mut names = Names::default();
        let record = |(own, values): Stored| {
            if let Some(own) = own {
                names = Names::new(own).map_err(io::Error::other)?;
            }
            Ok(names.record(values))
        };
        let mut records: Vec<_> = stored.into_iter().map(record).collect::<io::Result<_>>()?;
        origins.into_iter().for_each(|(at, origin)| records[at].origin = origin);
        Ok(records)
    }
}

/// Takes the records of several runs in order. Of equal ones, that of the earlier run goes first.
pub(super) struct Merger {
    order: Order,
    /// What has been read of each run, and the rest.
    runs: Vec<(std::vec::IntoIter<Keyed>, Option<Spilled>)>,
    /// The runs that have a record, as a heap with the first on top. `None` until it has begun.
    heap: Option<Vec<usize>>,
}

impl Merger {
    pub fn new(runs: impl IntoIterator<Item = Run>, order: Order) -> Self {
        let open = |run| match run {
            Run::Held(records) => (records.into_iter(), None),
            Run::Spilled(spilled) => (Default::default(), Some(spilled)),
        };
        Self { order, runs: runs.into_iter().map(open).collect(), heap: None }
    }

    /// Up to `most` records. It is empty at the end.
    pub fn next_batch(&mut self, most: usize) -> io::Result<Vec<Record>> {
        let mut heap = self.heap.take().map_or_else(|| self.begin(), Ok)?;
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while let Some(&run) = heap.first().filter(|_| batch.len() < most && bytes < BATCH) {
            batch.extend(self.runs[run].0.next().map(|(_, record)| record));
            // A few at a time, so that the waits for their values overlap.
            if batch.len() < 16 {
                bytes += batch.last().map_or(0, weight);
            } else if batch.len().is_multiple_of(16) {
                bytes += batch[batch.len() - 16..].iter().map(weight).sum::<usize>();
            }
            if !self.has_more(run)? {
                heap.swap_remove(0);
            }
            self.sink(&mut heap, 0);
        }
        self.heap = Some(heap);
        Ok(batch)
    }

    fn begin(&mut self) -> io::Result<Vec<usize>> {
        let mut heap = Vec::new();
        for run in 0..self.runs.len() {
            heap.extend(self.has_more(run)?.then_some(run));
        }
        (0..heap.len()).rev().for_each(|at| self.sink(&mut heap, at));
        Ok(heap)
    }

    fn has_more(&mut self, run: usize) -> io::Result<bool> {
        let (read, rest) = &mut self.runs[run];
        if read.len() == 0 {
            let records = rest.as_mut().map_or(Ok(Vec::new()), Spilled::next_batch)?;
            let keyed = records.into_iter().map(|it| (Prefix::of(&it, &mut self.order), it));
            *read = Vec::from_iter(keyed).into_iter();
        }
        Ok(read.len() > 0)
    }

    /// std's heap has no place for the order.
    fn sink(&mut self, heap: &mut [usize], mut at: usize) {
        let Self { order, runs, .. } = self;
        let mut is_before = |one: usize, other: usize| {
            let [(a, x), (b, y)] = [one, other].map(|run| &runs[run].0.as_slice()[0]);
            a.compare(b)
                .unwrap_or_else(|| order.compare_records(x, y))
                .then(one.cmp(&other))
                .is_lt()
        };
        while let Some(&left) = heap.get(2 * at + 1) {
            let goes_right = heap.get(2 * at + 2).is_some_and(|&right| is_before(right, left));
            let child = 2 * at + 1 + usize::from(goes_right);
            if !is_before(heap[child], heap[at]) {
                break;
            }
            heap.swap(at, child);
            at = child;
        }
    }
}
