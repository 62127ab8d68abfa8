//! The sink that inserts batches.
//!
//! A batch is committed before its handler returns, so the stage holds nothing and a checkpoint
//! passes only what is committed.

use std::sync::Arc;

use tokio_postgres::Statement;
use tokio_postgres::types::ToSql;

use super::failure::{Failure, Remedy};
use super::session::Session;
use super::table::Insertion;
use super::{Database, Table};
use crate::Outcome;
use crate::prelude::*;
use crate::sync::Mutex;

type Value<'a> = &'a (dyn ToSql + Sync);
type Bind<T> = Box<dyn for<'a> FnMut(&'a T, &mut Vec<Value<'a>>) + Send>;

#[derive(Stage)]
#[stage(on_start = start, on_finish = finish, checkpoints = holds)]
struct InsertRows<T> {
    #[input(on_batch)]
    input: Input<Vec<T>>,
    bind: Bind<T>,
    writer: Writer,
    /// The rows received, to name a batch in an error.
    received: u64,
    written: Arc<Mutex<Option<u64>>>,
}

impl<T> InsertRows<T> {
    /// An empty batch finds a missing table or column before any row has come.
    async fn start(&mut self) -> StageResult {
        let what = format!("insert into {}", self.writer.insertion.target());
        self.writer.write(&what, &[]).await.map(drop)
    }

    async fn on_batch(&mut self, batch: Vec<T>) -> StageResult {
        if batch.is_empty() {
            return Ok(());
        }
        let first = self.received + 1;
        self.received += batch.len() as u64;
        let (last, table) = (self.received, self.writer.insertion.target());
        let mut values = Vec::with_capacity(batch.len() * self.writer.insertion.width());
        batch.iter().for_each(|item| (self.bind)(item, &mut values));
        let what = format!("insert rows {first} to {last} into {table}");
        let written = self.writer.write(&what, &values).await?;
        *self.written.lock().get_or_insert_default() += written;
        Ok(())
    }

    async fn finish(&mut self) -> StageResult {
        if let Some(link) = self.writer.link.take() {
            // Every batch is committed, so a failure to close loses nothing.
            let _ = self.writer.database.in_time(link.session.close()).await;
        }
        Ok(())
    }
}

struct Writer {
    database: Database,
    insertion: Insertion,
    link: Option<Link>,
}

struct Link {
    session: Session,
    /// The last statement. Most batches are full, and so need the same.
    statement: Statement,
}

impl Writer {
    /// Returns how many rows the server inserted or updated.
    async fn write(&mut self, what: &str, values: &[Value<'_>]) -> StageResult<u64> {
        let (mut attempts, mut most_rows) = (0, self.insertion.most_rows());
        loop {
            match self.attempt(values, most_rows).await {
                Ok(written) => return Ok(written),
                Err(failure) if failure.remedy() == Remedy::RowByRow && most_rows > 1 => {
                    most_rows = 1;
                }
                Err(failure) => {
                    attempts += 1;
                    self.database.back_off(what, failure, attempts).await?;
                }
            }
        }
    }

    /// A failure drops the connection, which rolls back whatever state it was left in.
    async fn attempt(&mut self, values: &[Value<'_>], most_rows: usize) -> Result<u64, Failure> {
        let mut link = match self.link.take() {
            Some(link) => link,
            None => self.connect().await?,
        };
        let (Link { session: Session { client, wire }, statement }, insertion) =
            (&mut link, &self.insertion);
        // Even one statement gets a transaction: without, it could commit after its timeout.
        let transaction = async {
            let transaction = client.transaction().await?;
            let mut written = 0;
            for values in values.chunks(most_rows * insertion.width()) {
                if statement.params().len() != values.len() {
                    let sql = insertion.sql(values.len() / insertion.width());
                    *statement = transaction.prepare(&sql).await?;
                }
                let executed = transaction.execute(&*statement, values).await;
                written += executed.map_err(Failure::of_values)?;
            }
            transaction.commit().await?;
            Ok::<_, Failure>(written)
        };
        let written = self.database.in_time(wire.drive(transaction)).await?;
        self.link = Some(link);
        Ok(written)
    }

    async fn connect(&mut self) -> Result<Link, Failure> {
        let (mut session, sql) = (self.database.connect().await?, self.insertion.sql(1));
        let prepared = session.wire.drive(session.client.prepare(&sql));
        let statement = self.database.in_time(prepared).await?;
        Ok(Link { session, statement })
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
    /// A bad value or a broken constraint fails its whole batch, under the stage's error policy.
    /// Any other error fails the run.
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
        self.insert_bound(database, table.into(), &columns, bind)
    }

    /// For columns that are known only at run time. `bind` must add one value for each.
    pub(crate) fn insert_bound(
        self,
        database: &Database,
        table: Table,
        columns: &[&str],
        bind: Bind<T>,
    ) -> Outcome<u64> {
        let insertion = Insertion::new(table, columns);
        let faults = database.faults().chain(insertion.faults());
        let written = Arc::new(Mutex::new(Some(0)));
        let stage = InsertRows {
            input: Input::default(),
            bind,
            writer: Writer { database: database.clone(), insertion, link: None },
            received: 0,
            written: Arc::clone(&written),
        };
        let ports = self.pipeline().add_unnamed("insert_postgres", stage);
        faults.for_each(|fault| Configure::__stage(&ports).fault(fault));
        let outcome = Outcome::new(written, Configure::__stage(&ports));
        self.to(ports.input);
        outcome
    }
}
