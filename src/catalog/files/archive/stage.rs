//! The stage that spools records by their files' names, and publishes the spools.
//!
//! Its state is the parts that have not been published, with their lengths. A restore publishes them
//! all as they were, so no run goes on with another's spool. It keeps no file open.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hashlink::LinkedHashMap;
use tokio::time::Instant;

use super::Roll;
use super::name::{self, Namer};
use super::spool::{Batch, Finish, Folder, Held, Part};
use crate::config::{KnownFields, Rejected, reject};
use crate::extend::{HashState, fs};
use crate::prelude::*;
use crate::record::{Names, Record, Text};
use crate::stages::files::cannot;
use crate::stages::files::outputs::RunFiles;
use crate::{Checkpoint, SavedState};

/// So many bytes of records wait in memory, for all files together.
const MOST_BUFFERED: usize = 8 << 20;
/// With more files under way, the oldest is complete. Each is in every checkpoint.
const MOST_ROLLING: usize = 10_000;
/// A path with an id in it should not take all the disk's inodes.
const MOST_REPLACED: usize = 100_000;
/// How often ages are looked at, and a run with no checkpoints syncs.
const TICK: Duration = Duration::from_secs(1);

/// How records lie in a spool.
pub(in super::super) trait Rows: Send + 'static {
    /// Adds all of a record's bytes, or none.
    fn encode(&mut self, record: &Record, bytes: &mut Vec<u8>) -> Result<(), String>;

    /// What each spool begins with, once a record has been encoded.
    fn header(&self) -> Vec<u8> {
        Vec::new()
    }

    /// For a file that has no records, and would have had these fields.
    fn assume(&mut self, fields: Option<Names>);

    fn finish(&self) -> Finish;
}

struct Filling {
    /// Its length is with the buffer.
    part: Part,
    buffer: Vec<u8>,
    records: u64,
    is_synced: bool,
    begun: Instant,
}

#[derive(Stage)]
#[stage(new, on_open = open, on_start = start, on_finish = finish, on_close = close)]
#[stage(on_checkpoint = checkpoint, on_commit = commit, on_restore = restore, on_reset = reset)]
pub(super) struct Archiver<R: Rows> {
    #[input(on_record)]
    pub input: Input<Record>,
    #[output(optional)]
    pub errors: Output<Record>,
    /// Takes turns with the input, so the disk is waited for between slices.
    #[feed(on_turn, inner)]
    turn: Feed<()>,
    #[timer(on_tick)]
    tick: Timer,
    #[context]
    cx: StageContext,
    name: Text,
    fields: KnownFields,
    namer: Namer,
    rows: R,
    /// `None` if it replaces its files.
    roll: Option<Roll>,
    appends: bool,
    #[stage(default)]
    state: State,
}

#[derive(Default)]
struct State {
    /// With the path of its own list there.
    folder: Option<(Arc<Folder>, PathBuf)>,
    /// If its path has no fields.
    only_name: Option<String>,
    must_clear_up: bool,
    /// By name, the oldest first.
    filling: LinkedHashMap<String, Filling, HashState>,
    complete: Vec<Filling>,
    buffered: usize,
    row: Vec<u8>,
    /// Those that have been restored as committed.
    due: Vec<Batch>,
    /// Each with the checkpoint that it waits for.
    prepared: VecDeque<(u64, Batch)>,
    /// For each checkpoint that has yet to commit, its parts that were not complete.
    lists: VecDeque<(u64, Batch)>,
    has_changed: bool,
    has_finished: bool,
}

impl<R: Rows> Archiver<R> {
    async fn open(&mut self) -> StageResult {
        let (locate, digest, held) =
            (self.namer.locate(), self.namer.digest(), self.cx.resource::<Held>());
        let (files, replaces) = (self.cx.resource::<RunFiles>(), self.roll.is_none());
        let opening = self.on_disk(move || {
            let (root, only_name) = locate()?;
            if let Some(name) = only_name.as_ref().filter(|_| replaces) {
                files.check_output(&root.join(name))?;
            }
            Ok((held.take(&root, digest)?, only_name))
        });
        let ((folder, is_shared), only_name) = opening.await?;
        if is_shared && !self.cx.is_added_by_edit() {
            return Err(format!("another stage writes {} too", self.namer.path).into());
        }
        let list = folder.fresh("list");
        (self.state.folder, self.state.only_name) = (Some((folder, list)), only_name);
        self.state.must_clear_up = !is_shared;
        Ok(())
    }

    /// Its errors are fatal, because skipping a write would leave a hole.
    fn on_disk<T: Send + 'static, F: FnOnce() -> io::Result<T> + Send + 'static>(
        &self,
        job: F,
    ) -> impl Future<Output = StageResult<T>> + use<T, F, R> {
        let (done, path) = (self.cx.spawn_blocking(job), self.namer.path.clone());
        async move { done.await.map_err(|error| StageError::fatal(cannot("write", path, error))) }
    }

    fn folder(&self) -> StageResult<(Arc<Folder>, PathBuf)> {
        self.state.folder.clone().ok_or_else(|| StageError::fatal("it has not been opened"))
    }

    /// Whether its files appear only if the run succeeds.
    fn waits_for_the_end(&self) -> bool {
        let goes_on = self.cx.is_fed_endlessly() || self.cx.passes_checkpoints();
        self.roll.is_none() || !(self.appends || goes_on || self.cx.is_saved())
    }

    async fn start(&mut self) -> StageResult {
        self.roll.inspect(|roll| self.tick.every(roll.every().min(TICK)));
        self.recover().await
    }

    async fn recover(&mut self) -> StageResult {
        let (due, (folder, _)) = (std::mem::take(&mut self.state.due), self.folder()?);
        let clears_up = std::mem::take(&mut self.state.must_clear_up);
        if due.is_empty() && !clears_up {
            return Ok(());
        }
        self.on_disk(move || {
            due.into_iter().try_for_each(|batch| folder.adopt(batch).publish())?;
            if clears_up { folder.clear_up() } else { Ok(()) }
        })
        .await
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        let batches: Vec<Batch> = saved.read()?;
        match saved.is_handed_over() {
            true => self.state.prepared.extend(batches.into_iter().map(|it| (0, it))),
            false => self.state.due.extend(batches),
        }
        Ok(())
    }

    /// What is committed of its spools is restored next, and the others are void.
    fn reset(&mut self) -> StageResult {
        if self.cx.is_saved() {
            let State { folder, only_name, .. } = std::mem::take(&mut self.state);
            self.state = State { folder, only_name, must_clear_up: true, ..State::default() };
        }
        Ok(())
    }

    #[inline]
    fn on_record(&mut self, record: Record) -> StageResult {
        if let Err(why) = self.add(&record) {
            return reject(&mut self.errors, &self.cx, &self.name, Rejected::new(why, record));
        }
        if self.roll.is_none() && self.state.filling.len() > MOST_REPLACED {
            let why = format!(
                "it would write more than {MOST_REPLACED} files; use fewer fields in its `path`"
            );
            return Err(StageError::fatal(why));
        }
        Ok(())
    }

    #[inline]
    fn add(&mut self, record: &Record) -> Result<(), String> {
        let Self { namer, rows, state, .. } = self;
        let name = match &state.only_name {
            Some(name) => name,
            None => namer.name_for(record)?,
        };
        let Some(filling) = state.filling.get_mut(name) else {
            let name = name.to_owned();
            return self.add_first(name, record);
        };
        let before = filling.buffer.len();
        rows.encode(record, &mut filling.buffer)?;
        let added = filling.buffer.len() - before;
        (filling.part.length, filling.records) =
            (filling.part.length + added as u64, filling.records + 1);
        if self.roll.is_some_and(|roll| filling.part.length >= roll.bytes()) {
            state.complete.extend(state.filling.remove(name));
        }
        self.note_added(added);
        Ok(())
    }

    #[inline]
    fn note_added(&mut self, bytes: usize) {
        let before = self.state.buffered;
        (self.state.buffered, self.state.has_changed) = (before + bytes, true);
        if before < MOST_BUFFERED && before + bytes >= MOST_BUFFERED {
            self.turn = Feed::iter([()]);
        }
    }

    #[cold]
    fn add_first(&mut self, name: String, record: &Record) -> Result<(), String> {
        if self.state.only_name.is_none() {
            name::check(&name, &self.namer.path)?;
        }
        let mut row = std::mem::take(&mut self.state.row);
        row.clear();
        self.rows.encode(record, &mut row)?;
        let filling = self.begin(&name, &row).map_err(|error| error.to_string())?;
        self.note_added(filling.buffer.len());
        let State { filling: all, complete, .. } = &mut self.state;
        if self.roll.is_some() && all.len() >= MOST_ROLLING {
            tracing::warn!(
                "over {MOST_ROLLING} files are under way, so the oldest is completed early"
            );
            complete.extend(all.pop_front().map(|(_, oldest)| oldest));
        }
        match self.roll.is_some_and(|roll| filling.part.length >= roll.bytes()) {
            true => complete.push(filling),
            false => drop(all.insert(name, filling)),
        }
        self.state.row = row;
        Ok(())
    }

    fn begin(&mut self, name: &str, row: &[u8]) -> StageResult<Filling> {
        let name = if self.roll.is_some() { self.namer.dated(name) } else { name.to_owned() };
        let buffer = [&self.rows.header(), row].concat();
        let part =
            Part { spool: self.folder()?.0.fresh("spool"), length: buffer.len() as u64, name };
        let records = (!row.is_empty()).into();
        Ok(Filling { part, buffer, records, is_synced: false, begun: Instant::now() })
    }

    async fn on_turn(&mut self, (): ()) -> StageResult {
        self.spool(false).await
    }

    /// Writes the buffers out.
    async fn spool(&mut self, syncs: bool) -> StageResult {
        self.recover().await?;
        let State { filling, complete, buffered, .. } = &mut self.state;
        let mut writes = Vec::new();
        for it in filling.values_mut().chain(complete) {
            if !it.buffer.is_empty() || (syncs && !it.is_synced) {
                writes.push((it.part.clone(), std::mem::take(&mut it.buffer)));
                (it.is_synced, it.records) = (syncs, it.records * u64::from(!syncs));
            }
        }
        *buffered = 0;
        if writes.is_empty() {
            return Ok(());
        }
        let (folder, _) = self.folder()?;
        self.on_disk(move || {
            writes.iter().try_for_each(|(part, bytes)| part.append(bytes, syncs))?;
            if syncs { folder.sync() } else { Ok(()) }
        })
        .await
    }

    /// The parts that are complete, which it gives up, and the others.
    fn batches(&mut self) -> [Batch; 2] {
        let complete = self.state.complete.drain(..).map(|it| it.part).collect();
        let others = self.state.filling.values().map(|it| it.part.clone()).collect();
        [complete, others].map(|parts| Batch { finish: self.rows.finish(), parts })
    }

    async fn on_tick(&mut self) -> StageResult {
        let (every, State { filling, complete, .. }) =
            (self.roll.map(Roll::every), &mut self.state);
        while filling.front().is_some_and(|(_, it)| Some(it.begun.elapsed()) >= every) {
            complete.extend(filling.pop_front().map(|(_, oldest)| oldest));
        }
        self.commit_unless_saved().await
    }

    /// With no store to do so, its own list says what is committed.
    async fn commit_unless_saved(&mut self) -> StageResult {
        let is_idle = !self.state.has_changed && self.state.complete.is_empty();
        if self.cx.is_saved() || self.waits_for_the_end() || is_idle {
            return Ok(());
        }
        self.state.has_changed = false;
        self.spool(true).await?;
        let [complete, others] = self.batches();
        self.publish(vec![complete], others).await
    }

    async fn publish(&mut self, mut batches: Vec<Batch>, others: Batch) -> StageResult {
        let (folder, list) = self.folder()?;
        batches.retain(|batch| !batch.parts.is_empty());
        let complete = batches.len();
        batches.extend(Some(others).filter(|it| !it.parts.is_empty()));
        self.on_disk(move || {
            folder.write_list(&list, &batches)?;
            batches[..complete].iter().try_for_each(Batch::publish)?;
            if complete == 0 { Ok(()) } else { folder.write_list(&list, &batches[complete..]) }
        })
        .await
    }

    async fn checkpoint(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        if !self.cx.is_saved() {
            return self.commit_unless_saved().await;
        }
        self.spool(true).await?;
        let ([complete, others], id) = (self.batches(), checkpoint.id());
        let State { prepared, lists, has_changed, .. } = &mut self.state;
        prepared.extend(Some((id, complete)).filter(|(_, it)| !it.parts.is_empty()));
        let all = prepared.iter().map(|(_, batch)| batch).chain([&others]);
        checkpoint.save(&Vec::from_iter(all.filter(|it| !it.parts.is_empty())))?;
        if std::mem::take(has_changed) || !prepared.is_empty() {
            lists.push_back((id, others));
        }
        Ok(())
    }

    async fn commit(&mut self, id: u64) -> StageResult {
        let covered = |all: &mut VecDeque<(u64, Batch)>| {
            Vec::from_iter(all.drain(..all.partition_point(|it| it.0 <= id)).map(|it| it.1))
        };
        let Some(others) = covered(&mut self.state.lists).pop() else { return Ok(()) };
        let complete = covered(&mut self.state.prepared);
        self.publish(complete, others).await
    }

    fn complete_all(&mut self) {
        let State { filling, complete, .. } = &mut self.state;
        complete.extend(filling.drain().map(|(_, it)| it));
    }

    async fn finish(&mut self) -> StageResult {
        self.tick.cancel();
        let State { only_name, filling, .. } = &self.state;
        if let Some(name) = only_name.clone().filter(|_| self.roll.is_none() && filling.is_empty())
        {
            self.rows.assume(self.fields.of_input("in"));
            let empty = self.begin(&name, &[])?;
            let part = empty.part.clone();
            self.on_disk(move || fs::write(&part.spool, [])).await?;
            self.state.complete.push(empty);
        }
        self.complete_all();
        match self.waits_for_the_end() {
            true => self.prepare_for_the_end().await?,
            false => self.commit_unless_saved().await?,
        }
        self.state.has_finished = true;
        Ok(())
    }

    async fn prepare_for_the_end(&mut self) -> StageResult {
        self.spool(false).await?;
        let (files, (folder, _)) = (self.cx.resource::<RunFiles>(), self.folder()?);
        let parts = Vec::from_iter(self.state.complete.iter().map(|it| it.part.clone()));
        let finish = self.rows.finish();
        self.on_disk(move || {
            files.enter(folder.root())?;
            parts.iter().try_for_each(|part| {
                let mut staged = files.replace_below(folder.root(), part.name.as_ref())?;
                part.write_to(&mut staged.file, &finish)?;
                files.prepare(staged, &folder.root().join(&part.name));
                fs::remove_file(&part.spool)
            })
        })
        .await?;
        self.state.complete.clear();
        Ok(())
    }

    /// After a failure, a writer that adds files keeps what it has, unless a store says what that is.
    async fn close(&mut self) -> StageResult {
        let Ok((_, list)) = self.folder() else { return Ok(()) };
        self.complete_all();
        let kept = self.commit_unless_saved().await;
        let left = std::mem::take(&mut self.state.complete);
        self.cx.count_undelivered(left.iter().map(|it| it.records).sum());
        let is_void = self.waits_for_the_end();
        let void = left.into_iter().map(|it| it.part.spool).filter(move |_| is_void);
        // Its successor has its parts.
        let is_relieved = self.state.has_finished && self.cx.is_removed_by_edit();
        let (void, folder) = (void.chain(is_relieved.then_some(list)), self.state.folder.take());
        let clear_up = move || {
            void.for_each(|path| _ = fs::remove_file(path));
            drop(folder);
        };
        self.cx.spawn_blocking(clear_up).await;
        kept
    }
}
