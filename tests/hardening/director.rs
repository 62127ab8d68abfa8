//! What is done to a graph while it runs: edits, signals and taps.

use std::time::Duration;

use fastrand::Rng;
use teejoin::prelude::*;
use teejoin::{Edit, Error, RunHandle, StageSummary};

use crate::ledger::{Item, Ledger};
use crate::shapes::{Mix, Shape, capacity};
use crate::stages::{MILLI, Numbered, Sink};

const LONGEST_TRUNK: usize = 5;

/// Knows the graph: a stage `head`, a trunk of parts, and a stage `sink`.
pub struct Director {
    rng: Rng,
    mix: Mix,
    ledger: Ledger,
    trunk: Vec<(String, Shape)>,
    names: u64,
    /// Everything that was built and done, for the report of a failure.
    pub story: Vec<String>,
    pub injected: u64,
    /// The last figures of the stages that edits have removed.
    pub removed: Vec<StageSummary>,
    pub missed_a_deadline: bool,
}

impl Director {
    pub fn new(rng: Rng, mix: Mix, ledger: &Ledger) -> Self {
        let (trunk, names, story, injected, removed, missed_a_deadline) = Default::default();
        let ledger = ledger.clone();
        Self { rng, mix, ledger, trunk, names, story, injected, removed, missed_a_deadline }
    }

    pub fn build(&mut self, p: &Pipeline, head: Flow<Item>) {
        let mut flow = head.named("head");
        for _ in 0..self.rng.usize(1..4) {
            let (name, shape) = self.new_part();
            self.story.push(format!("{name} is {shape:?}"));
            flow = shape.add(flow, &name, &self.ledger);
            self.trunk.push((name, shape));
        }
        Sink::attach(p, flow, &self.ledger);
    }

    fn new_part(&mut self) -> (String, Shape) {
        self.names += 1;
        (format!("part{}", self.names), Shape::random(&mut self.rng, self.mix, self.mix.depth))
    }

    fn output_before(&self, at: usize) -> String {
        self.trunk[..at].last().map_or("head".into(), |(name, shape)| shape.ends(name).1)
    }

    fn input_at(&self, at: usize) -> String {
        self.trunk.get(at).map_or("sink".into(), |(name, shape)| shape.ends(name).0)
    }

    /// Does one thing. After an error it no longer knows the graph.
    pub async fn act(&mut self, run: &RunHandle, deadline: Duration) -> Result<(), Error> {
        let at = self.rng.usize(..=self.trunk.len());
        match self.rng.u8(..10) {
            0..3 => {
                self.story.push("signal".into());
                run.inject(Numbered(self.injected)).await?;
                self.injected += 1;
            }
            3 => {
                let output = self.output_before(at);
                self.story.push(format!("tap {output}"));
                let mut tap = run.tap(&output, MILLI, |item: &Item| item.id)?;
                tokio::time::timeout(MILLI, tap.recv()).await.ok();
            }
            4 => {
                let stage = self.input_at(at);
                self.story.push(format!("pause and resume {stage}"));
                self.edit(run, deadline, |_, edit| edit.pause(&stage)).await?;
                self.wait().await;
                self.edit(run, deadline, |_, edit| edit.resume(&stage)).await?;
            }
            _ => self.edit(run, deadline, |this, edit| this.change(edit, at)).await?,
        }
        Ok(())
    }

    /// Lets the items move on by a little or a lot.
    pub async fn wait(&mut self) {
        match self.rng.u8(..8) {
            0 => tokio::time::sleep(MILLI).await,
            // Long enough for an elastic set to grow, or to shrink.
            1 if self.mix.takes_time && self.ledger.counts().elastic_sets > 0 => {
                tokio::time::sleep(MILLI * self.rng.u32(400..4000)).await;
            }
            turns => {
                for _ in 1..turns {
                    tokio::task::yield_now().await;
                }
            }
        }
    }

    async fn edit(
        &mut self,
        run: &RunHandle,
        deadline: Duration,
        describe: impl FnOnce(&mut Self, &Edit),
    ) -> Result<(), Error> {
        let edit = run.edit().await;
        describe(self, &edit);
        let report = edit.apply(deadline).await?;
        self.missed_a_deadline |= !report.is_clean();
        self.removed.extend_from_slice(report.removed());
        Ok(())
    }

    fn change(&mut self, edit: &Edit, at: usize) {
        let (before, ledger) = (self.output_before(at), self.ledger.clone());
        let told = match (self.rng.u8(..8), self.trunk.get(at).cloned()) {
            (0..4, Some((name, Shape::Replicated { .. }))) if self.rng.bool() => {
                let count = self.rng.usize(1..5);
                edit.set_replicas(&format!("{name}/set"), count);
                format!("give {name} {count} replicas")
            }
            (0 | 1, Some((name, _))) => {
                edit.remove(&name);
                self.trunk.remove(at);
                edit.connect(before, self.input_at(at));
                format!("remove {name}")
            }
            (2 | 3, Some((name, _))) => {
                let (_, shape) = self.new_part();
                edit.replace_with(&name, |flow| shape.add(flow, &name, &ledger));
                self.trunk[at].1 = shape;
                format!("replace {name} with {:?}", self.trunk[at].1)
            }
            (0, None) => {
                edit.remove("sink");
                Sink::attach(edit, edit.output(&before), &ledger);
                "replace the sink".into()
            }
            (..7, _) if self.trunk.len() < LONGEST_TRUNK => {
                let (name, shape) = self.new_part();
                edit.insert(&before, |flow| shape.add(flow, &name, &ledger));
                let told = format!("after {before} insert {name}, {shape:?}");
                self.trunk.insert(at, (name, shape));
                told
            }
            _ => {
                let items = capacity(&mut self.rng);
                edit.set_capacity(&before, items);
                format!("give {before} a capacity of {items}")
            }
        };
        self.story.push(told);
    }
}
