//! The job that one thread does on some lines of a file.

use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::Instant;

use super::offer::{AnyStep, Offer, Work};
use super::plan::{Chain, Plan};
use super::segment::{Lines, Made, Segment};
use crate::config::registry::footprint::Footprint;
use crate::data::formats::{Batch, RowReader, copy_json};
use crate::record::{Field, Names, Record, Value};
use crate::sync::Ordering::Relaxed;

/// A job should take about so long, so that slow steps keep no record, and no stop, waiting.
const JOB_NANOS: u64 = 4_000_000;
/// And make about so many bytes, which then are still in a cache when they are used.
const JOB_BYTES: u64 = 512 << 10;
/// The size of a job while nothing is known.
const FIRST_JOB: usize = 8 << 10;
/// A job that proves to cost so many times too much leaves its rest to the stages.
const MOST_OVERRUN: u64 = 16;
/// A batch that takes this long is left to them too. Its script may run out of time if it is run again.
const TOO_SLOW: Duration = Duration::from_secs(1);
const MOST_IN_A_SEGMENT: usize = 100 << 10;
/// A batch has at most so many lines, and fewer if it would take longer than this.
const BATCH: (usize, Duration) = (256, Duration::from_micros(400));

/// The results of a job, in order.
pub(crate) enum Part {
    /// Bytes that the file's decoder must read.
    Unread(Arc<Vec<u8>>, Range<usize>),
    Read(Box<Segment>),
}

pub(crate) struct Job {
    plan: Arc<Plan>,
    lines: Lines,
    max_bytes: usize,
}

impl Job {
    /// Takes a job off the front of `range`, which must be whole lines, and counts those in `lines`.
    /// `None` if the stages are to do all by themselves.
    pub fn cut(
        chain: &Chain,
        reader: &Arc<dyn RowReader>,
        (block, range): (&Arc<Vec<u8>>, &mut Range<usize>),
        lines: &mut u64,
        max_bytes: usize,
    ) -> Option<Self> {
        let plan = chain.plan()?;
        let kib = JOB_NANOS.checked_div(plan.nanos_per_kib.load(Relaxed));
        let size = kib.map_or(FIRST_JOB, |kib| (kib as usize) << 10).min(range.len() - 1);
        let end = range.start + size;
        let end = end + memchr::memchr(b'\n', &block[end..range.end])? + 1;
        let range = std::mem::replace(&mut range.start, end)..end;
        let first_number = *lines + 1;
        *lines += memchr::memchr_iter(b'\n', &block[range.clone()]).count() as u64;
        let (reader, block) = (Arc::clone(reader), Arc::clone(block));
        Some(Self { plan, lines: Lines { reader, block, range, first_number }, max_bytes })
    }

    /// It gives up when `wanted` has gone.
    pub fn run(self, wanted: Option<&Weak<()>>) -> Vec<Part> {
        let Self { plan, lines, .. } = &self;
        let Ok(text) = simdutf8::basic::from_utf8(lines.bytes()) else {
            return vec![Part::Unread(Arc::clone(&lines.block), lines.range.clone())];
        };
        plan.with_steps(|steps| Worker::new(&self, text).run(steps, wanted))
    }
}

struct Worker<'a> {
    job: &'a Job,
    reader: Box<dyn RowReader>,
    batch: Batch<'a>,
    /// For each step, the rows of the batch that it has dropped.
    dropped: Vec<[bool; BATCH.0]>,
    /// Those that the end looks at.
    fields: Vec<Field>,
    /// If lines are written as they are: what reads the few that cannot be.
    whole_reader: Option<Box<dyn RowReader>>,
    parts: Vec<Part>,
    /// The open segment's bytes, and the number of its first line.
    open: (Range<usize>, u64),
    /// How many of its records have come to each step, and then to the end.
    counts: Vec<usize>,
    made: Made,
    made_bytes: usize,
    /// The same over the segments before it.
    closed_bytes: usize,
}

impl<'a> Worker<'a> {
    fn new(job: &'a Job, text: &'a str) -> Self {
        let Job { plan, lines: Lines { reader, first_number, .. }, .. } = job;
        let (mut fields, mut copies, steps) = (Vec::new(), false, plan.steps.len());
        let made = match plan.end.as_ref().and_then(|end| Some((end, &end.terms()?.work))) {
            Some((end, Work::Look)) => {
                fields.extend(end.shown().map(Field::new));
                Made::Values(Names::new(end.shown()).unwrap_or_default(), Vec::new())
            }
            Some((_, Work::Encode(encoder))) => {
                copies =
                    encoder.writes_json() && reader.reads_plain_json() && plan.filters == steps;
                Made::Bytes(Vec::new(), encoder.copy())
            }
            Some((_, Work::Step(_))) | None => Made::Records(Vec::new()),
        };
        let (wanted, tested) = (plan.wanted.as_deref(), plan.tested.as_deref());
        Self {
            job,
            reader: reader.only(if copies { tested } else { wanted }, tested),
            batch: Batch::new(text, *first_number),
            dropped: vec![[false; BATCH.0]; steps],
            fields,
            whole_reader: copies.then(|| reader.only(None, None)),
            parts: Vec::new(),
            open: (0..0, *first_number),
            counts: vec![0; steps + 1],
            made,
            made_bytes: 0,
            closed_bytes: 0,
        }
    }

    fn run(mut self, steps: &mut [Box<dyn AnyStep>], wanted: Option<&Weak<()>>) -> Vec<Part> {
        let (plan, mut clock, mut most) = (&*self.job.plan, Instant::now(), 4);
        let (start, mut cost) = (clock, 0);
        while cost < MOST_OVERRUN * JOB_NANOS
            && wanted.is_none_or(|it| it.strong_count() > 0)
            && self.batch.advance(most)
        {
            let began = clock;
            let mut charge = |offer: &Offer| {
                let before = std::mem::replace(&mut clock, Instant::now());
                offer.spend(clock - before);
            };
            let Self { reader, batch, dropped, job, .. } = &mut self;
            reader.read(batch, most);
            if batch.end() - batch.starts[0] > job.max_bytes {
                batch
                    .alive
                    .retain(|row| batch.starts[row + 1] - batch.starts[*row] <= job.max_bytes);
            }
            charge(&plan.reader);
            let mut steps = steps.iter_mut().zip(dropped.iter_mut()).zip(&plan.steps);
            for at in 0..=plan.steps.len() {
                if at == plan.filters {
                    reader.complete(batch);
                    charge(&plan.reader);
                }
                if let Some(((step, dropped), offer)) = steps.next() {
                    dropped.fill(false);
                    step.run_all(batch, dropped, wanted);
                    charge(offer);
                }
            }
            if began.elapsed() >= TOO_SLOW {
                batch.alive.clear();
                dropped.iter_mut().for_each(|it| it.fill(false));
            }
            self.gather();
            charge(plan.end.as_ref().unwrap_or(&plan.reader));
            let made = (self.closed_bytes + self.made_bytes) as u64;
            cost = ((clock - start).as_nanos() as u64).max(made * JOB_NANOS / JOB_BYTES);
            most = if clock - began < BATCH.1 { BATCH.0.min(4 * most) } else { most.div_ceil(2) };
        }
        plan.nanos_per_kib.store(((cost << 10) / self.batch.end().max(1) as u64).max(1), Relaxed);
        self.close(0);
        self.leave(self.batch.text.len());
        self.parts
    }

    /// Adds the batch to segments. A row that is neither alive nor dropped is left to the stages.
    fn gather(&mut self) {
        let (rows, mut is_settled) = (self.batch.len(), [false; BATCH.0]);
        for dropped in &self.dropped {
            is_settled.iter_mut().zip(dropped).for_each(|(it, is_dropped)| *it |= is_dropped);
        }
        self.batch.alive.iter().for_each(|row| is_settled[*row] = true);
        let (mut first, mut next_alive) = (0, 0);
        while first < rows {
            let limit = rows.min(first + self.job.plan.longest - self.counts[0]);
            let mut end = (first..limit).find(|row| !is_settled[*row]).unwrap_or(limit);
            while let Some(&row) = self.batch.alive.get(next_alive).filter(|row| **row < end) {
                next_alive += 1;
                if self.finish(row).is_none() {
                    (end, is_settled[row]) = (row, false);
                } else if self.made_bytes >= MOST_IN_A_SEGMENT {
                    end = row + 1;
                }
            }
            self.reader.accept(first..end);
            let mut left = end - first;
            self.counts[0] += left;
            for (count, dropped) in self.counts[1..].iter_mut().zip(&self.dropped) {
                left -= dropped[first..end].iter().filter(|it| **it).count();
                *count += left;
            }
            (self.open.0.end, first) = (self.batch.starts[end], end);
            if end < rows && !is_settled[end] {
                first += 1;
                self.close(first);
                self.leave(self.batch.starts[first]);
            } else if self.counts[0] == self.job.plan.longest
                || self.made_bytes >= MOST_IN_A_SEGMENT
            {
                self.close(first);
            }
        }
    }

    /// Adds a row's record to what is made. It adds nothing if it gives `None`.
    #[inline(always)]
    fn finish(&mut self, row: usize) -> Option<()> {
        let Self { batch, fields, made_bytes, .. } = self;
        match &mut self.made {
            Made::Records(records) => {
                *made_bytes += size_of::<Record>() + batch.records[row].footprint();
                records.push(batch.records[row].take());
            }
            Made::Values(_, values) => {
                let (record, before) = (&mut batch.records[row], values.len());
                for field in fields {
                    let Some(at) = field.position(record) else {
                        values.truncate(before);
                        return None;
                    };
                    let value = &mut record.values_mut()[at];
                    *made_bytes += size_of::<Value>() + value.footprint();
                    values.push(Value::Null);
                    values.last_mut().into_iter().for_each(|last| std::mem::swap(last, value));
                }
            }
            Made::Bytes(bytes, encoder) => {
                let is_written = match &mut self.whole_reader {
                    Some(_) if copy_json(batch.line(row), bytes) => true,
                    Some(reader) => {
                        let mut one = Batch::new(&batch.text[batch.starts[row]..], 0);
                        one.advance(1);
                        reader.read(&mut one, 1);
                        !one.alive.is_empty() && encoder.encode(&one.records[0], bytes)
                    }
                    None => encoder.encode(&batch.records[row], bytes),
                };
                *made_bytes = bytes.len();
                return is_written.then_some(());
            }
        }
        Some(())
    }

    fn in_the_block(&self, range: Range<usize>) -> Range<usize> {
        let start = self.job.lines.range.start;
        start + range.start..start + range.end
    }

    /// Ends the open segment. The next begins with this row of the batch.
    fn close(&mut self, next_row: usize) {
        let next = (self.open.0.end..self.open.0.end, self.batch.first_number + next_row as u64);
        let (range, first_number) = std::mem::replace(&mut self.open, next);
        if range.is_empty() {
            return;
        }
        let next = match &self.made {
            Made::Records(last) => Made::Records(like(last)),
            Made::Values(names, last) => Made::Values(names.clone(), like(last)),
            Made::Bytes(last, encoder) => Made::Bytes(like(last), encoder.copy()),
        };
        let Job { plan, lines, .. } = self.job;
        self.closed_bytes += self.made_bytes;
        self.parts.push(Part::Read(Box::new(Segment {
            lines: Lines { range: self.in_the_block(range), first_number, ..lines.clone() },
            sums: self.reader.take_sums(),
            plan: Arc::clone(plan),
            counts: std::mem::replace(&mut self.counts, vec![0; plan.steps.len() + 1]),
            passed: 0,
            made: Some(std::mem::replace(&mut self.made, next)),
            made_bytes: std::mem::take(&mut self.made_bytes),
            mark: 0,
        })));
    }

    /// Leaves to the stages what is between the last segment and `end`.
    fn leave(&mut self, end: usize) {
        let range = std::mem::replace(&mut self.open.0, end..end).end..end;
        let range = self.in_the_block(range);
        match self.parts.last_mut() {
            _ if range.is_empty() => {}
            Some(Part::Unread(_, last)) => last.end = range.end,
            _ => self.parts.push(Part::Unread(Arc::clone(&self.job.lines.block), range)),
        }
    }
}

/// An empty vector with room for what `last` has. An allocator keeps memory for each size that it is asked for.
fn like<T>(last: &[T]) -> Vec<T> {
    Vec::with_capacity(last.len().next_power_of_two())
}
