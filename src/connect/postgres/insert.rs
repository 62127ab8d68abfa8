//! The sink that inserts batches.
//!
//! A batch is settled before its handler returns, so a checkpoint passes only what is committed.

use tokio_postgres::types::ToSql;

use super::failure::Failure;
use super::table::Insertion;
use super::writer::{Ending, Value, Writer};
use super::{Database, Table};
use crate::Outcome;
use crate::connect::batches::{Parts, Refusal, Refusals};
use crate::extend::ResultSlot;
use crate::prelude::*;

type Bind<T> = Box<dyn for<'a> FnMut(&'a T, &mut Vec<Value<'a>>) + Send>;

#[derive(Stage)]
#[stage(on_open = open, on_start = start, on_finish = finish, on_close = close)]
#[stage(checkpoints = holds)]
struct InsertRows<T: Send, E: Send> {
    #[input(on_batch)]
    input: Input<Vec<T>>,
    #[output(optional)]
    errors: Output<E>,
    #[context]
    cx: StageContext,
    bind: Bind<T>,
    writer: Writer,
    parts: Parts<T>,
    refusals: Refusals<T, E>,
    written: ResultSlot<u64>,
}

impl<T: Send, E: Send> InsertRows<T, E> {
    async fn open(&mut self) -> StageResult {
        let Writer { database, insertion, .. } = &self.writer;
        let what = format!("insert into {}", insertion.target());
        database.dry_run(&self.cx, &what, &insertion.sample_sql(), &[]).await
    }

    /// Connects before any row has come, unless that wait could be endless and hold up a shutdown.
    async fn start(&mut self) -> StageResult {
        if self.writer.database.outage(&self.cx).is_waited_out() {
            return Ok(());
        }
        let what = format!("insert into {}", self.writer.insertion.target());
        self.writer.write(&self.cx, &what, &[], Ending::Commit).await.map(drop)
    }

    async fn on_batch(&mut self, batch: Vec<T>) -> StageResult {
        self.input.tally_items(batch.len());
        self.parts.begin(batch);
        while let Some(rows) = self.parts.next().map(Vec::len) {
            match self.write(rows, Ending::Commit).await? {
                Ok(written) => {
                    self.written.update(|total| *total += written);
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
        Ok(())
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

    async fn finish(&mut self) -> StageResult {
        self.writer.close().await;
        Ok(())
    }

    fn close(&mut self) -> StageResult {
        self.cx.count_undelivered(self.parts.items_left());
        Ok(())
    }
}

impl<T: Send + 'static> Flow<Vec<T>> {
    /// Inserts each [batch](Flow::batch) in one transaction, and counts the rows inserted or
    /// updated. `values` gives an item's value for each of `columns`. Needs the feature `postgres`.
    ///
    /// Backpressures until the batch is committed, and no checkpoint passes before. Finishes with
    /// its input.
    ///
    /// A lost connection, a deadlock and the like are [retried](Database::retry). If the answer to
    /// a commit is lost the batch is written twice, unless the [`Table`] handles conflicts.
    ///
    /// A row with a bad value, or one that a constraint or a trigger refuses, is one error under
    /// the stage's policy. If that is to skip, the other rows are written, in several transactions.
    /// Otherwise none of its batch is. Any other error fails the run under any policy.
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
        let written = ResultSlot::from(0);
        let stage = InsertRows {
            input: Input::default(),
            errors: Output::default(),
            cx: StageContext::default(),
            bind,
            writer: Writer::new(database.clone(), insertion),
            parts: Parts::new(),
            refusals,
            written: written.clone(),
        };
        let ports = self.pipeline().add_unnamed("insert_postgres", stage);
        faults.for_each(|fault| ports.stage_ref().fault(fault));
        let outcome = Outcome::new(written, ports.stage_ref());
        self.to(ports.input);
        (outcome, ports.errors)
    }
}
