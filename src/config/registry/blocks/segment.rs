//! A stretch of lines on its way through the stages, whose work on it has been done.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::offer::{Encode, Offer};
use super::plan::Plan;
use crate::data::formats::{Batch, RowReader, Sums};
use crate::extend::Packed;
use crate::record::{Names, Record, Value};
use crate::{Output, StageContext};

/// Whole lines of a file, and how to read them.
#[derive(Clone)]
pub(super) struct Lines {
    pub reader: Arc<dyn RowReader>,
    pub block: Arc<Vec<u8>>,
    pub range: Range<usize>,
    pub first_number: u64,
}

impl Lines {
    pub fn bytes(&self) -> &[u8] {
        &self.block[self.range.clone()]
    }
}

/// What has become of the records that all the steps have passed.
pub(crate) enum Made {
    Records(Vec<Record>),
    /// The values of these fields, record after record.
    Values(Names, Vec<Value>),
    /// With the encoder as it was afterwards.
    Bytes(Vec<u8>, Box<dyn Encode>),
}

pub(crate) struct Segment {
    pub(super) lines: Lines,
    pub(super) sums: Sums,
    pub(super) plan: Arc<Plan>,
    /// How many records come to each step, and then to the end.
    pub(super) counts: Vec<usize>,
    /// How many steps it has passed.
    pub(super) passed: usize,
    pub(super) made: Option<Made>,
    pub(super) made_bytes: usize,
    /// For the origin of each record.
    pub mark: u64,
}

impl Segment {
    /// Its lines, how many they are, and their sums.
    pub fn text(&self) -> (&[u8], usize, &Sums) {
        (self.lines.bytes(), self.counts[0], &self.sums)
    }

    /// Sends it on from a stage that has offered a step. Gives how many records that has dropped, or
    /// else those that it must handle itself.
    pub fn pass(
        mut packed: Box<dyn Packed<Record>>,
        offer: &Offer,
        cx: &StageContext,
        out: &mut Output<Record>,
    ) -> Result<usize, Vec<Record>> {
        let is_due = |it: &&mut Self| it.plan.steps.get(it.passed).is_some_and(|it| it.is(offer));
        let Some(segment) = packed.as_any().downcast_mut::<Self>().filter(is_due) else {
            return Err(packed.unpack());
        };
        let before = segment.count();
        segment.passed += 1;
        let after = segment.count();
        offer.account(cx);
        if after > 0 {
            out.emit_packed(packed);
        }
        Ok(before - after)
    }

    /// For a stage that has offered to be the end. `take` says how many records it has dealt with, and
    /// the rest are given back.
    pub fn end(
        mut packed: Box<dyn Packed<Record>>,
        offer: &Offer,
        cx: &StageContext,
        take: impl FnOnce(Made, &Self) -> usize,
    ) -> Vec<Record> {
        let is_due = |it: &&mut Self| {
            it.passed == it.plan.steps.len() && it.plan.end.as_ref().is_some_and(|it| it.is(offer))
        };
        let count = packed.count();
        let segment = packed.as_any().downcast_mut::<Self>().filter(is_due);
        let taken = segment.and_then(|segment| Some(take(segment.made.take()?, segment)));
        offer.account(cx);
        match taken.unwrap_or(0) {
            taken if taken == count => Vec::new(),
            taken => packed.unpack().split_off(taken),
        }
    }

    /// For a stage that keeps some of each record, and may yet have to show all of one.
    pub fn wholes(&self) -> Arc<Wholes> {
        let Self { lines, plan, counts, .. } = self;
        let (lines, plan, counts) = (lines.clone(), Arc::clone(plan), counts.clone());
        let segment = Self { lines, sums: Sums::default(), plan, counts, made: None, ..*self };
        Arc::new(Wholes { segment, records: OnceLock::new() })
    }

    /// Its records as they are at this point, with all their fields.
    fn read_again(&self) -> Vec<Record> {
        let Lines { reader, first_number, .. } = &self.lines;
        let (mut reader, most) = (reader.only(None, None), self.counts[0].min(256));
        let mut batch =
            Batch::new(str::from_utf8(self.lines.bytes()).unwrap_or_default(), *first_number);
        let (mut records, mut dropped) = (Vec::with_capacity(self.count()), vec![false; most]);
        self.plan.with_steps(|steps| {
            while batch.advance(most) {
                reader.read(&mut batch, most);
                steps[..self.passed]
                    .iter_mut()
                    .for_each(|it| it.run_all(&mut batch, &mut dropped, None));
                records.extend(batch.alive.iter().map(|row| batch.records[*row].take()));
            }
        });
        assert!(records.len() == self.count(), "a step has given two results for one record");
        records
    }
}

/// The records of a segment, which are read again when one is first asked for.
pub(crate) struct Wholes {
    segment: Segment,
    records: OnceLock<Vec<Record>>,
}

impl Wholes {
    pub fn get(&self, index: usize) -> Record {
        self.records.get_or_init(|| self.segment.read_again())[index].clone()
    }

    /// Each record's share of the memory that it holds.
    pub fn share(&self) -> usize {
        self.segment.lines.range.len() / self.segment.count()
    }
}

impl Packed<Record> for Segment {
    fn count(&self) -> usize {
        self.counts[self.passed]
    }

    fn bytes(&self) -> usize {
        self.lines.range.len() + self.made_bytes
    }

    fn unpack(mut self: Box<Self>) -> Vec<Record> {
        let mut records = match self.made.take() {
            Some(Made::Records(records)) if self.passed == self.plan.steps.len() => records,
            _ => self.read_again(),
        };
        if self.mark != 0 {
            records.iter_mut().for_each(|record| record.origin.set_mark(self.mark));
        }
        records
    }

    fn as_any(&mut self) -> &mut dyn Any {
        self
    }
}
