//! The sink that inserts batches.
//!
//! The server has taken or refused each row of a batch before its handler returns, so refusals
//! come before the checkpoint that covers them.

use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::types::ToSql;

use super::failure::Failure;
use super::replacements::Replacements;
use super::rows::Value;
use super::table::Insertion;
use super::writer::{Commits, Ending, Writer};
use super::{Database, Table};
use crate::connect::batches::{Parts, Refusal, Refusals};
use crate::extend::{ResultSlot, RunResource, Saving};
use crate::prelude::*;
use crate::{Checkpoint, Outcome, SavedState};

/// It asks for a checkpoint when it keeps so many bytes of rows.
const MOST_OPEN_BYTES: usize = 4 << 20;
/// Rows that come between a checkpoint and its commit must be inserted twice, so they wait. Not for
/// ever: if that checkpoint is given up, the next is behind them.
const WAIT_FOR_COMMIT: Duration = Duration::from_secs(1);
/// How often it asks whether its locks hold up another sink.
const LOOK_BACK: Duration = Duration::from_millis(250);

/// Each of the run's sinks that commit with checkpoints has a clone, so that they can be counted.
#[derive(Default)]
struct Sinks(Arc<()>);

impl RunResource for Sinks {}

type Bind<T> = Box<dyn for<'a> FnMut(&'a T, &mut Vec<Value<'a>>) + Send>;

#[derive(Stage)]
#[stage(on_open = open, on_start = start, on_finish = finish, on_close = close)]
#[stage(on_checkpoint = prepare, on_commit = commit, on_restore = restore, on_reset = reset)]
struct InsertRows<T: Send, E: Send> {
    #[input(on_batch)]
    input: Input<Vec<T>>,
    #[output(optional)]
    errors: Output<E>,
    #[timer(read_on)]
    patience: Timer,
    #[timer(make_way)]
    courtesy: Timer,
    #[context]
    cx: StageContext,
    bind: Bind<T>,
    writer: Writer,
    parts: Parts<T>,
    refusals: Refusals<T, E>,
    written: ResultSlot<u64>,
    /// The rows that only an open transaction has.
    unsaved: u64,
    sinks: Arc<()>,
}

impl<T: Send, E: Send> InsertRows<T, E> {
    async fn open(&mut self) -> StageResult {
        if self.cx.is_saved() {
            self.writer.commits = Commits::WithCheckpoints;
            self.sinks = Arc::clone(&self.cx.resource::<Sinks>().0);
        }
        let Writer { database, insertion, .. } = &self.writer;
        let table = insertion.target();
        if insertion.replaces() {
            let what = format!("replace the rows of {table}");
            if self.cx.is_added_by_edit() {
                return Err(format!("an edit cannot {what}, since some may have passed").into());
            }
            database.dry_run(&self.cx, &what, &format!("DELETE FROM {table}"), &[]).await?;
        }
        let sample = insertion.template().sample_sql();
        database.dry_run(&self.cx, &format!("insert into {table}"), &sample, &[]).await
    }

    /// Connects before any row has come, unless that wait could be endless and hold up a shutdown.
    async fn start(&mut self) -> StageResult {
        if self.writer.commits == Commits::Once && self.cx.is_fed_endlessly() {
            return Err(StageError::fatal("cannot replace a table's rows: its input has no end"));
        }
        if !self.writer.ledger.is_empty() {
            self.cx.request_checkpoint();
        }
        if self.writer.database.outage(&self.cx).is_waited_out() {
            return Ok(());
        }
        let what = format!("insert into {}", self.writer.insertion.target());
        self.writer.write(&self.cx, &what, &[], Ending::Keep).await.map(drop)
    }

    async fn on_batch(&mut self, batch: Vec<T>) -> StageResult {
        self.input.tally_items(batch.len());
        self.parts.begin(batch);
        while let Some(rows) = self.parts.next().map(Vec::len) {
            match self.write(rows, Ending::Keep).await? {
                Ok(written) => {
                    if self.writer.commits != Commits::WithCheckpoints {
                        self.written.update(|total| *total += written);
                    }
                    if self.writer.commits != Commits::EachBatch {
                        self.unsaved += rows as u64;
                    }
                    self.parts.delivered();
                }
                Err(failure) if rows > 1 && self.refusal_ends_the_run() => {
                    self.blame_a_row(rows, failure).await?;
                }
                Err(failure) => {
                    let what = self.describe(0, 1);
                    if let Some(item) = self.parts.refused() {
                        self.report(item, &what, &failure)?;
                    }
                }
            }
        }
        if self.writer.ledger.open_bytes() >= MOST_OPEN_BYTES {
            self.cx.request_checkpoint();
        }
        if !self.courtesy.is_set() {
            self.look_back_later();
        }
        Ok(())
    }

    fn look_back_later(&mut self) {
        if self.writer.can_make_way() {
            self.courtesy.after(LOOK_BACK);
        }
    }

    /// A sink that waits for this one's locks would hold up the checkpoint that frees them.
    async fn make_way(&mut self) -> StageResult {
        if self.may_be_in_the_way() && self.writer.is_in_the_way().await {
            self.writer.disconnect().await;
        }
        self.look_back_later();
        Ok(())
    }

    fn may_be_in_the_way(&self) -> bool {
        // The run has one clone.
        Arc::strong_count(&self.sinks) > 2 && self.writer.can_make_way()
    }

    /// Writes the first rows of the next part.
    async fn write(&mut self, rows: usize, ending: Ending) -> StageResult<Result<u64, Failure>> {
        let what = self.describe(0, rows);
        let mut values = Vec::with_capacity(rows * self.writer.insertion.width());
        let items = self.parts.next().into_iter().flatten().take(rows);
        items.for_each(|item| (self.bind)(item, &mut values));
        self.writer.write(&self.cx, &what, &values, ending).await
    }

    fn refusal_ends_the_run(&self) -> bool {
        let has_origin = self.parts.next().into_iter().flatten().any(self.refusals.has_origin);
        self.errors.is_closed() && !self.cx.skips_errors() && !has_origin
    }

    /// Fails with the first row at fault. It commits nothing, so the batch stays whole.
    async fn blame_a_row(&mut self, rows: usize, mut failure: Failure) -> StageResult {
        let (mut taken, mut refused) = (0, rows);
        while refused - taken > 1 {
            let tried = taken.midpoint(refused);
            match self.write(tried, Ending::RollBack).await? {
                Ok(_) => taken = tried,
                Err(cause) => (refused, failure) = (tried, cause),
            }
        }
        let (first, row) = (self.parts.position(), self.describe(taken, 1));
        let what = format!("{row}, of the batch of rows {first} to {},", first + rows as u64 - 1);
        let item = self.parts.remove(taken);
        item.map_or(Ok(()), |item| self.report(item, &what, &failure))
    }

    /// Names some rows of the next part, to go on from "cannot".
    fn describe(&self, skipped: usize, rows: usize) -> String {
        let (first, table) =
            (self.parts.position() + skipped as u64, self.writer.insertion.target());
        match rows as u64 {
            1 => format!("insert row {first} into {table}"),
            rows => format!("insert rows {first} to {} into {table}", first + rows - 1),
        }
    }

    fn report(&mut self, item: T, what: &str, failure: &Failure) -> StageResult {
        let why = format!("cannot insert it into {}: {failure}", self.writer.insertion.target());
        let in_full = self.writer.database.explain(what, failure);
        (self.refusals.report)(Refusal { item, why, in_full }, &mut self.errors, &self.cx)
    }

    async fn prepare(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        if !self.cx.is_saved() {
            return Ok(());
        }
        let ledger = &mut self.writer.ledger;
        if ledger.is_empty() && ledger.has_news() {
            // The server forgets old transactions, and no other note may come for long.
            self.cx.set_note(ledger.note()).await?;
        }
        if !ledger.is_empty() && !ledger.awaits_a_commit() {
            self.input.pause();
            self.patience.after(WAIT_FOR_COMMIT);
        }
        self.unsaved = 0;
        ledger.prepare(checkpoint)
    }

    async fn commit(&mut self, id: u64) -> StageResult {
        let written = self.writer.commit(&self.cx, id).await?;
        self.written.update(|total| *total += written);
        if self.writer.ledger.awaits_a_commit() { Ok(()) } else { self.read_on() }
    }

    fn read_on(&mut self) -> StageResult {
        self.patience.cancel();
        self.input.resume();
        Ok(())
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        self.writer.ledger.restore(saved, self.cx.note())
    }

    async fn reset(&mut self) -> StageResult {
        if self.cx.is_saved() {
            self.writer.close().await;
            self.unsaved = 0;
        }
        self.read_on()
    }

    async fn finish(&mut self) -> StageResult {
        // No timer fires while it waits for its last commit.
        if self.may_be_in_the_way() {
            self.writer.disconnect().await;
        }
        if self.writer.commits == Commits::Once && !self.cx.is_removed_by_edit() {
            let link = self.writer.take_replacement(&self.cx).await?;
            self.cx.resource::<Replacements>().add(self.writer.insertion.target(), link);
            self.unsaved = 0;
        }
        Ok(())
    }

    async fn close(&mut self) -> StageResult {
        self.cx.count_undelivered(self.parts.items_left() + self.unsaved);
        self.writer.close().await;
        Ok(())
    }
}

impl<T: Send + 'static> Flow<Vec<T>> {
    /// Inserts each [batch](Flow::batch), and counts the rows inserted or updated. `values` gives
    /// an item's value for each of `columns`. Needs the feature `postgres`.
    ///
    /// If the pipeline has a store, and its sources go on from the last commit, the rows commit with
    /// each checkpoint, exactly once. Name the stage, since its state is stored under its name.
    /// Otherwise each batch is one transaction, which a crash or a lost answer can repeat, unless
    /// the [`Table`] handles conflicts or is [replaced](Table::replace).
    ///
    /// Backpressures until the server has taken the batch. Finishes with its input. A lost
    /// connection, a deadlock and the like are [retried](Database::retry).
    ///
    /// A row with a bad value, or one that a constraint or a trigger refuses, is one error under
    /// the stage's policy. If that is to skip, the other rows are written. Otherwise none of its
    /// batch is. Any other error fails the run under any policy.
    ///
    /// ```no_run
    /// # use teejoin::prelude::*;
    /// # use std::time::Duration;
    /// use teejoin::connect::postgres::{Database, tokio_postgres::NoTls};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let database = Database::new("host=localhost user=app".parse()?, NoTls);
    /// let p = Pipeline::new();
    /// let users = p.iter([(1_i64, "Ada"), (2, "Alan")]).batch(1_000, Duration::from_secs(1));
    /// let rows =
    ///     users.insert_postgres(&database, "users", ["id", "name"], |(id, name)| [id, name]);
    /// p.run().await?;
    /// assert_eq!(rows.get()?, 2);
    /// # Ok(()) }
    /// ```
    pub fn insert_postgres<const N: usize>(
        self,
        database: &Database,
        table: impl Into<Table>,
        columns: [&str; N],
        mut values: impl FnMut(&T) -> [&(dyn ToSql + Sync); N] + Send + 'static,
    ) -> Outcome<u64> {
        let bind: Bind<T> = Box::new(move |item, bound| bound.extend(values(item)));
        self.insert_bound(database, table.into(), &columns, bind, Refusals::by_policy()).0
    }

    /// For columns that are known only at run time. `bind` must add one value for each. Also
    /// gives the sink's `errors`.
    pub(crate) fn insert_bound<E: Send + 'static>(
        self,
        database: &Database,
        table: Table,
        columns: &[&str],
        bind: Bind<T>,
        refusals: Refusals<T, E>,
    ) -> (Outcome<u64>, Flow<E>) {
        let insertion = Insertion::new(table, columns);
        let faults = database.faults().chain(insertion.faults());
        let (written, replaced) =
            (ResultSlot::from(0), insertion.replaces().then(|| insertion.target()));
        let stage = InsertRows {
            input: Input::default(),
            errors: Output::default(),
            patience: Timer::default(),
            courtesy: Timer::default(),
            cx: StageContext::default(),
            bind,
            writer: Writer::new(database.clone(), insertion),
            parts: Parts::new(),
            refusals,
            written: written.clone(),
            unsaved: 0,
            sinks: Arc::default(),
        };
        let ports = self.pipeline().add_unnamed("insert_postgres", stage);
        let stage = ports.stage_ref();
        faults.for_each(|fault| stage.fault(fault));
        if let Some(table) = replaced {
            stage.set_saving(Saving::InJobs);
            stage.refuse_checkpoints("it replaces a table's rows only when the run has ended");
            stage.claim(format!("replacing the rows of {table}"), database.name().to_owned());
        } else {
            stage.set_saving(Saving::UntilCommitted);
            stage.set_state_shape(format!("the database `{}`", database.name_on_server()));
        }
        let outcome = Outcome::new(written, stage);
        self.to(ports.input);
        (outcome, ports.errors)
    }
}
