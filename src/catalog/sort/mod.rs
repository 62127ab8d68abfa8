//! `sort`. It sorts runs of records on the blocking pool as they come, and merges those at the end.

mod prefix;
mod run;

use std::io;

use schemars::JsonSchema;
use serde::Deserialize;

use self::run::{Merger, Run, weight};
use super::common::{Order, holds_records, keeps_its_records};
use crate::config::{Build, Effects, Problem, Registry, Rejected, StageType};
use crate::prelude::*;
use crate::record::{Record, SharedNames, Text};
use crate::{Checkpoint, SavedState};

/// The most that is sorted at once, in bytes.
const LONGEST_RUN: usize = 8 << 20;
/// So many files of about one size are merged into one, which bounds those that are open.
const MERGED_AT_ONCE: usize = 64;

pub(super) fn register(registry: &mut Registry) {
    registry.register::<Sort>(super::shaping::FAMILY, "sort");
}

/// Emits all records in order when its input ends.
///
/// Equal records keep their order, and nulls go last. Text sorts by its bytes, so `"10"` is before
/// `"9"`: give numbers their type first.
#[derive(Deserialize, JsonSchema)]
struct Sort {
    /// The fields to sort by. A `-` puts the largest first, as in `[-count, name]`.
    by: Vec<Text>,
    /// About how many bytes of records it keeps in memory. The rest go to files in the system's folder
    /// for temporary ones. The default is 1 GiB.
    max_bytes: Option<usize>,
}

impl StageType for Sort {
    fn effects(&self) -> Effects {
        Effects::reading(self.by.iter().map(|name| name.strip_prefix(['-', '+']).unwrap_or(name)))
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let order = Order::new(&self.by)?;
        let (mut keys, input) = (order.clone(), cx.input());
        let checked =
            cx.step_on(input, self.effects().replicable(true), move |record: &mut Record| {
                let fault = keys.values(record).find_map(Result::err);
                fault.map_or(Ok(true), |why| Err(Rejected::taking(why, record)))
            });
        let sorted = checked.then("sort", Sorting::new(order, self.max_bytes.unwrap_or(1 << 30)));
        holds_records(&sorted);
        cx.starts_an_order(std::time::Duration::ZERO);
        sorted.stage_ref().set_state_shape(format!("a sort by {:?}", self.by));
        cx.output(sorted);
        Ok(())
    }
}

/// All but the newest records.
#[derive(Default)]
struct Runs {
    /// Oldest first, each with how often it has been written to a file.
    all: Vec<(Run, u32)>,
    held_bytes: usize,
    names: SharedNames,
}

impl Runs {
    fn add(
        mut self,
        records: Vec<Record>,
        bytes: usize,
        mut order: Order,
        most: usize,
    ) -> io::Result<Self> {
        self.all.push((Run::sort(records, &mut order, &mut self.names), 0));
        self.held_bytes += bytes;
        if self.held_bytes + bytes <= most {
            return Ok(self);
        }
        self.held_bytes = 0;
        for level in 0.. {
            let first = self.all.iter().rposition(|it| it.1 != level).map_or(0, |at| at + 1);
            if level > 0 && self.all.len() - first < MERGED_AT_ONCE {
                break;
            }
            let merger = Merger::new(self.all.drain(first..).map(|it| it.0), order.clone());
            self.all.push((Run::spill(merger)?, level + 1));
        }
        Ok(self)
    }
}

#[derive(Stage)]
#[stage(new, on_finish = emit_all, on_close = close)]
#[stage(on_checkpoint = save, on_restore = restore, on_reset = reset)]
struct Sorting {
    #[input(on_record)]
    input: Input<Record>,
    /// Gives the runs back. One job at a time has them.
    #[feed(on_sorted, inner)]
    job: Feed<io::Result<Runs>>,
    #[output]
    out: Output<Record>,
    #[context]
    cx: StageContext,
    order: Order,
    max_bytes: usize,
    #[stage(default)]
    runs: Runs,
    #[stage(default)]
    is_sorting: bool,
    /// With their bytes.
    #[stage(default)]
    newest: (Vec<Record>, usize),
    /// How many records it has, that are not left to a later run.
    #[stage(default)]
    count: usize,
    /// How many have been saved. Their entries may be in any order that equal records keep theirs in.
    #[stage(default)]
    saved: usize,
}

fn no_room(error: io::Error) -> StageError {
    let folder = std::env::temp_dir();
    StageError::fatal(format!(
        "cannot keep records in {}: {error}. Set `TMPDIR` to another folder, or raise `max_bytes`",
        folder.display()
    ))
}

impl Sorting {
    #[inline]
    fn on_record(&mut self, record: Record) -> StageResult {
        (self.newest.1, self.count) = (self.newest.1 + weight(&record), self.count + 1);
        self.newest.0.push(record);
        self.sort_if_due();
        Ok(())
    }

    #[inline]
    fn sort_if_due(&mut self) {
        match self.newest.1 >= LONGEST_RUN.min(self.max_bytes / 4).max(1) {
            true if self.is_sorting => self.input.pause(),
            true => self.sort(self.max_bytes),
            false => {}
        }
    }

    fn sort(&mut self, most: usize) {
        let (runs, (records, bytes)) =
            (std::mem::take(&mut self.runs), std::mem::take(&mut self.newest));
        let order = self.order.clone();
        let job = self.cx.spawn_blocking(move || runs.add(records, bytes, order, most));
        drop(self.job.replace(Feed::stream(futures::stream::once(job))));
        self.is_sorting = true;
    }

    fn on_sorted(&mut self, runs: io::Result<Runs>) -> StageResult {
        (self.runs, self.is_sorting) = (runs.map_err(no_room)?, false);
        self.input.resume();
        self.sort_if_due();
        Ok(())
    }

    async fn settle(&mut self) -> StageResult {
        while let Some(runs) = self.job.recv().await {
            self.on_sorted(runs)?;
        }
        Ok(())
    }

    fn close(&mut self) -> StageResult {
        self.cx.count_undelivered(self.count as u64);
        Ok(())
    }

    async fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        if !checkpoint.wants_state() {
            return Ok(());
        } else if self.saved == 0 {
            checkpoint.clear_entries();
        }
        self.settle().await?;
        let mut number = 0;
        let mut save = |number: &mut usize, record: &Record| {
            *number += 1;
            checkpoint.save_entry(*number as u64 - 1, record)
        };
        // A run that was saved in part has been sorted since, so all of it is saved again.
        for (run, _) in &self.runs.all {
            match run {
                _ if number + run.len() <= self.saved => number += run.len(),
                Run::Held(records) => {
                    for (_, record) in records {
                        save(&mut number, record)?;
                    }
                    tokio::task::yield_now().await;
                }
                Run::Spilled(spilled) => {
                    let (mut rest, end) = (spilled.clone(), number + run.len());
                    while number < end {
                        let records;
                        (records, rest) =
                            self.cx.spawn_blocking(|| (rest.next_batch(), rest)).await;
                        records
                            .map_err(no_room)?
                            .iter()
                            .try_for_each(|it| save(&mut number, it))?;
                    }
                }
            }
        }
        let known = self.saved.saturating_sub(number);
        number += known;
        self.newest.0[known..].iter().try_for_each(|record| save(&mut number, record))?;
        self.saved = number;
        Ok(())
    }

    async fn restore(&mut self, saved: &SavedState) -> StageResult {
        for entry in saved.read_entries::<Record>() {
            let record = entry?.1;
            if let Some(why) = self.order.values(&record).find_map(Result::err) {
                return Err(SavedState::misfit(why));
            }
            self.on_record(record)?;
            self.settle().await?;
        }
        self.saved = if saved.is_continued() { self.count } else { 0 };
        Ok(())
    }

    fn reset(&mut self) -> StageResult {
        drop(self.job.replace(Feed::default()));
        self.input.resume();
        (self.runs, self.is_sorting, self.newest, self.count, self.saved) = Default::default();
        Ok(())
    }

    async fn emit_all(&mut self) -> StageResult {
        self.settle().await?;
        if keeps_its_records(&self.cx) {
            self.count = 0;
            return Ok(());
        }
        self.sort(usize::MAX);
        self.settle().await?;
        let runs = std::mem::take(&mut self.runs).all.into_iter().map(|it| it.0);
        let (cx, most) = (self.cx.handle(), self.out.capacity().unwrap_or(1));
        // Several batches to a job, since a job takes a while to begin.
        let read = move |mut merger: Merger| {
            cx.spawn_blocking(move || {
                (io::Result::<Vec<_>>::from_iter((0..8).map(|_| merger.next_batch(most))), merger)
            })
        };
        let mut next = read(Merger::new(runs, self.order.clone()));
        while self.count > 0 && !self.out.is_closed() {
            let (batches, merger) = next.await;
            next = read(merger);
            for batch in batches.map_err(no_room)? {
                self.out.ready().await;
                self.count -= batch.len();
                self.out.emit_all(batch);
            }
        }
        let (_, merger) = next.await;
        self.cx.spawn_blocking(|| drop(merger)).await;
        self.cx.count_dropped(self.count as u64);
        self.reset()
    }
}
