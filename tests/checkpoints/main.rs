//! Checkpoints, with a source that stands for a broker's log.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

mod commits;
mod edits;
mod failures;
mod saved;
mod validation;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use support::*;
use teejoin::Checkpoint;

/// What outlives a run: the broker's committed offset, and what the sinks have done.
#[derive(Clone, Default)]
struct World(Arc<Mutex<Facts>>);

#[derive(Default)]
struct Facts {
    /// Every offset below it is acknowledged.
    committed: u64,
    done: Vec<u64>,
    /// Offsets that no sink has done yet, though a later one has been sent.
    owed: BTreeSet<u64>,
    sent: u64,
}

impl World {
    /// Reads on from the committed offset up to `end`, and then ends if it is `finite`.
    fn source(&self, p: &Pipeline, end: u64, finite: bool, limit: u64) -> Flow<u64> {
        let (offsets, out, cx, marks, position) = Default::default();
        let world = self.clone();
        p.add("source", Source { offsets, out, cx, marks, position, world, end, finite, limit }).out
    }

    fn sink(&self, flow: Flow<u64>) {
        let world = self.clone();
        let note = move |offset| {
            let mut facts = world.0.lock().unwrap();
            facts.owed.remove(&offset);
            facts.done.push(offset);
        };
        flow.for_each(note).named("sink");
    }

    fn committed(&self) -> u64 {
        self.0.lock().unwrap().committed
    }

    fn done(&self) -> Vec<u64> {
        self.0.lock().unwrap().done.clone()
    }

    /// For a test whose sinks are its own.
    fn excuse(&self, offset: u64) {
        self.0.lock().unwrap().owed.remove(&offset);
    }
}

/// Fails the run if it is told to commit an offset that is still owed.
#[derive(Stage)]
#[stage(on_start = rewind, on_checkpoint = note, on_commit = commit, on_rewind = rewind)]
struct Source {
    #[feed(on_offset)]
    offsets: Feed<u64>,
    #[output]
    out: Output<u64>,
    #[context]
    cx: StageContext,
    marks: BTreeMap<u64, u64>,
    position: u64,
    world: World,
    end: u64,
    finite: bool,
    limit: u64,
}

impl Source {
    fn rewind(&mut self) -> StageResult {
        self.marks.clear();
        self.position = self.world.committed();
        self.read_on();
        Ok(())
    }

    fn read_on(&mut self) {
        let upto = self.end.min(self.world.committed().saturating_add(self.limit));
        let rest = stream::pending().take(usize::from(upto < self.end || !self.finite));
        if !self.cx.is_stopping() {
            self.offsets.replace(Feed::stream(stream::iter(self.position..upto).chain(rest)));
        }
    }

    fn on_offset(&mut self, offset: u64) -> StageResult {
        let mut facts = self.world.0.lock().unwrap();
        if offset == facts.sent {
            facts.sent += 1;
            facts.owed.insert(offset);
        }
        self.position = offset + 1;
        self.out.emit(offset);
        if self.position - facts.committed == self.limit {
            self.cx.request_urgent_checkpoint();
        }
        Ok(())
    }

    fn note(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        self.marks.insert(checkpoint.id(), self.position);
        Ok(())
    }

    fn commit(&mut self, id: u64) -> StageResult {
        let later = self.marks.split_off(&(id + 1));
        let Some((_, upto)) = std::mem::replace(&mut self.marks, later).pop_last() else {
            return Ok(());
        };
        let mut facts = self.world.0.lock().unwrap();
        if let Some(early) = facts.owed.first().filter(|owed| **owed < upto) {
            return Err(format!("committed up to {upto}, but {early} is not done").into());
        }
        facts.committed = upto;
        drop(facts);
        self.read_on();
        Ok(())
    }
}

const NO_LIMIT: u64 = u64::MAX;
