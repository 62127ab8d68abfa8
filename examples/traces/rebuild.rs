//! Gathers records, in any order, into traces. One generic stage serves both kinds of record.
//!
//! No record says how long its trace is: a root that comes early looks like a trace of one call.
//! So a trace that looks whole lingers until [`LINGERING`] newer ones do, and memory holds just
//! those and the traces with gaps. A record that comes later still starts a trace of its own.

use std::collections::{BTreeMap, HashMap};

use teejoin::prelude::*;

use crate::damage::{Damage, Problem};
use crate::record::Part;
use crate::trace::Trace;

pub const LINGERING: usize = 10_000;

/// A trace in the making.
pub trait Draft: Default + Send + 'static {
    type Record: Send + 'static;

    /// Fails, and changes nothing, if the record's place is taken. The error names that place.
    fn add(&mut self, record: Self::Record) -> Result<(), String>;

    /// Whether no record is known to be missing. Asked after each one, so it must be cheap.
    fn looks_whole(&self) -> bool;

    fn finish(self) -> Trace;
}

#[derive(Stage)]
#[stage(on_finish = flush)]
pub struct Rebuild<D: Draft> {
    #[input(on_part)]
    parts: Input<Part<D::Record>>,
    #[output]
    traces: Output<Trace>,
    #[output]
    damaged: Output<Damage>,
    /// By trace id: the draft, and the time of its last record.
    open: HashMap<i64, (D, u64)>,
    /// The ids of the drafts that look whole, by that time.
    lingering: BTreeMap<u64, i64>,
    /// Time, counted in records.
    now: u64,
}

impl<D: Draft> Rebuild<D> {
    pub fn new() -> Self {
        let (parts, traces, damaged, open, lingering) = Default::default();
        Self { parts, traces, damaged, open, lingering, now: 0 }
    }

    fn on_part(&mut self, Part { place, trace_id, record }: Part<D::Record>) -> StageResult {
        let (draft, touched) = self.open.entry(trace_id).or_default();
        if let Err(taken) = draft.add(record) {
            let problem = Problem::Duplicate(format!("{taken} in trace {trace_id}"));
            self.damaged.emit(Damage { place, problem });
            return Ok(());
        }
        self.now += 1;
        self.lingering.remove(touched);
        *touched = self.now;
        if draft.looks_whole() {
            self.lingering.insert(self.now, trace_id);
        }
        if self.lingering.len() > LINGERING
            && let Some((_, oldest)) = self.lingering.pop_first()
            && let Some((draft, _)) = self.open.remove(&oldest)
        {
            self.traces.emit(draft.finish());
        }
        Ok(())
    }

    fn flush(&mut self) -> StageResult {
        for (_, (draft, _)) in self.open.drain() {
            self.traces.emit(draft.finish());
        }
        Ok(())
    }
}

/// Whether the keys are 0, 1, 2 and so on, and there is at least one.
pub fn has_no_gap<T>(items: &BTreeMap<u32, T>) -> bool {
    items.last_key_value().is_some_and(|(&last, _)| last as usize + 1 == items.len())
}
