//! What is done to a graph while it runs: edits, signals and taps.

use std::time::Duration;

use fastrand::Rng;
use futures::future::{Either, select};
use teejoin::extend::{JoinHandle, spawn};
use teejoin::prelude::*;
use teejoin::{Edit, EditReport, Error, RunHandle, StageSummary};

use crate::ledger::{Item, Ledger};
use crate::shapes::{Kind, Mix, Shape, capacity};
use crate::signals::{INJECTED, Numbered};
use crate::stages::{MILLI, Sink};

mod at_joins;

const LONGEST_TRUNK: usize = 5;
/// Broadcasts multiply the items, and so the cost of a case.
const MOST_FAN: u64 = 12;

/// A place in the trunk, with every shape that has been there.
#[derive(Debug)]
pub struct Slot {
    pub name: String,
    pub shapes: Vec<Shape>,
    /// It was there from the start, and has not been removed.
    pub stays: bool,
    is_removed: bool,
}

impl Slot {
    fn shape(&self) -> &Shape {
        self.shapes.last().unwrap()
    }
}

/// Knows the graph: a stage `head`, a trunk of parts, and a stage `sink`.
pub struct Director {
    rng: Rng,
    mix: Mix,
    ledger: Ledger,
    pub trunk: Vec<Slot>,
    names: u64,
    /// Everything that was built and done, for the report of a failure.
    pub story: Vec<String>,
    pub injected: u64,
    /// The last figures of the stages that edits have removed.
    pub removed: Vec<StageSummary>,
    /// The edits that have been committed, and not waited for.
    unsettled: Vec<JoinHandle<Result<EditReport, Error>>>,
    pub missed_a_deadline: bool,
    /// A `zip` that was replaced has dropped an item, so its sides are out of step.
    pub broke_a_zip: bool,
}

impl Director {
    pub fn new(rng: Rng, mix: Mix, ledger: &Ledger) -> Self {
        let (trunk, names, story, injected, removed, unsettled) = Default::default();
        let (ledger, missed_a_deadline, broke_a_zip) = (ledger.clone(), false, false);
        Self {
            rng,
            mix,
            ledger,
            trunk,
            names,
            story,
            injected,
            removed,
            unsettled,
            missed_a_deadline,
            broke_a_zip,
        }
    }

    pub fn build(&mut self, p: &Pipeline, head: Flow<Item>) {
        let mut flow = head.named("head");
        for _ in 0..self.rng.usize(1..4) {
            let slot = self.new_slot(true);
            self.story.push(format!("{} is {:?}", slot.name, slot.shape()));
            flow = slot.shape().add(flow, &slot.name, &self.ledger);
            self.trunk.push(slot);
            if self.room() == 0 {
                break;
            }
        }
        Sink::attach(p, flow, &self.ledger);
    }

    fn new_slot(&mut self, stays: bool) -> Slot {
        self.names += 1;
        let (name, shapes) = (format!("part{}", self.names), vec![self.new_shape(self.mix.depth)]);
        Slot { name, shapes, stays, is_removed: false }
    }

    fn new_shape(&mut self, depth: u8) -> Shape {
        let fan: u64 = self.live().map(|(_, slot)| slot.shape().fan()).product();
        let room = self.room().max(1);
        let mut shapes = std::iter::repeat_with(|| Shape::random(&mut self.rng, self.mix, depth));
        shapes.find(|shape| shape.size() <= room && shape.fan() <= (MOST_FAN / fan).max(1)).unwrap()
    }

    fn room(&self) -> usize {
        let size = self.live().map(|(_, slot)| slot.shape().size()).sum();
        self.mix.most_parts.unwrap_or(usize::MAX).saturating_sub(size)
    }

    /// The slots that have not been removed, with their indices.
    fn live(&self) -> impl Iterator<Item = (usize, &Slot)> {
        self.trunk.iter().enumerate().filter(|(_, slot)| !slot.is_removed)
    }

    fn output_before(&self, at: usize) -> String {
        let before = self.live().take_while(|(index, _)| *index < at).last();
        before.map_or("head".into(), |(_, slot)| slot.shape().ends(&slot.name).1)
    }

    fn input_at(&self, at: usize) -> String {
        let next = self.live().find(|(index, _)| *index >= at);
        next.map_or("sink".into(), |(_, slot)| slot.shape().ends(&slot.name).0)
    }

    /// For a run that nothing may grow in.
    pub fn forget_the_past(&mut self) {
        self.story.clear();
        self.removed.clear();
        self.trunk.retain(|slot| !slot.is_removed);
        for slot in &mut self.trunk {
            slot.shapes.drain(..slot.shapes.len() - 1);
        }
    }

    /// Does one thing. After an error it no longer knows the graph.
    pub async fn act(&mut self, run: &RunHandle, deadline: Duration) -> Result<(), Error> {
        if self.mix.overlaps && self.rng.u8(..4) == 0 {
            self.settle().await?;
        }
        if self.mix.joins && self.rng.u8(..3) > 0 {
            return self.act_at_a_join(run, deadline).await;
        }
        let nth = self.rng.usize(..=self.live().count());
        let at = self.live().nth(nth).map_or(self.trunk.len(), |(index, _)| index);
        match self.rng.u8(..10) {
            0..3 => self.inject(run).await?,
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

    async fn inject(&mut self, run: &RunHandle) -> Result<(), Error> {
        let ahead = self.ledger.counts().sends_done;
        let behind = self.ledger.counts().sends_begun;
        let signal = Numbered { origin: INJECTED, number: self.injected, ahead, behind };
        self.story.push(format!("inject {signal:?}"));
        // The sends are in this task, and must not go on meanwhile.
        tokio::task::unconstrained(run.inject(signal)).await?;
        self.injected += 1;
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
        let applying = Box::pin(edit.apply(deadline));
        if !self.mix.overlaps {
            return applying.await.map(|report| self.note(&report));
        }
        // The next edit can begin once this one is committed.
        match select(applying, Box::pin(run.edit())).await {
            Either::Left((report, _)) => self.note(&report?),
            Either::Right((_, applying)) => self.unsettled.push(spawn(applying)),
        }
        Ok(())
    }

    /// Waits for the edits that are still under way.
    pub async fn settle(&mut self) -> Result<(), Error> {
        while let Some(applying) = self.unsettled.pop() {
            let report = applying.await.unwrap()?;
            self.note(&report);
        }
        Ok(())
    }

    fn note(&mut self, report: &EditReport) {
        self.missed_a_deadline |= !report.is_clean();
        let mut zips = report.removed().iter().filter(|stage| stage.name().ends_with("/zip"));
        self.broke_a_zip |= zips.any(|zip| zip.dropped() > 0);
        self.removed.extend_from_slice(report.removed());
    }

    fn change(&mut self, edit: &Edit, at: usize) {
        let (before, ledger) = (self.output_before(at), self.ledger.clone());
        let slot = self.trunk.get(at).map(|slot| (slot.name.clone(), slot.shape().kind.clone()));
        let told = match (self.rng.u8(..8), slot) {
            (0..4, Some((name, Kind::Replicated { .. }))) if self.rng.bool() => {
                let count = self.rng.usize(1..5);
                at_joins::resize(edit, &name, self.trunk[at].shapes.last_mut().unwrap(), count)
            }
            (0 | 1, Some((name, _))) => {
                edit.remove(&name);
                (self.trunk[at].is_removed, self.trunk[at].stays) = (true, false);
                edit.connect(before, self.input_at(at));
                format!("remove {name}")
            }
            (2 | 3, Some((name, _))) => {
                let shape = self.new_shape(self.mix.depth);
                edit.replace_with(&name, |flow| shape.add(flow, &name, &ledger));
                self.trunk[at].shapes.push(shape);
                format!("replace {name} with {:?}", self.trunk[at].shape())
            }
            (0, None) => {
                edit.remove("sink");
                Sink::attach(edit, edit.output(&before), &ledger);
                "replace the sink".into()
            }
            (..7, _) if self.live().count() < LONGEST_TRUNK => {
                let slot = self.new_slot(false);
                edit.insert(&before, |flow| slot.shape().add(flow, &slot.name, &ledger));
                let told = format!("after {before} insert {}, {:?}", slot.name, slot.shape());
                self.trunk.insert(at, slot);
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
