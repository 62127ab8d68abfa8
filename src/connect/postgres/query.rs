//! The source of a query's rows.

use std::mem::take;
use std::pin::Pin;
use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Row, RowStream};

use super::Database;
use super::session::Session;
use crate::extend::{HashMap, RunResource, Saving};
use crate::prelude::*;
use crate::stages::delivery::outage::Outage;
use crate::sync::Mutex;
use crate::{Checkpoint, SavedState};

const START: &str = "start a query";

type Parameter = Box<dyn ToSql + Send + Sync>;

fn borrowed(parameters: &[Parameter]) -> Vec<&(dyn ToSql + Sync)> {
    parameters.iter().map(|value| &**value as _).collect()
}

/// All waiting is in the feed, so a shutdown ends it at once.
#[derive(Stage)]
#[stage(on_open = open, on_start = start, on_close = close)]
#[stage(on_checkpoint = save, on_restore = restore)]
struct QueryRows {
    #[feed(on_row)]
    rows: Feed<StageResult<Row>>,
    #[output]
    out: Output<Row>,
    #[context]
    cx: StageContext,
    database: Database,
    sql: String,
    parameters: Vec<Parameter>,
    /// It replaces a stage that has begun the same query.
    goes_on: bool,
}

type Rows = Arc<Mutex<BoxStream<'static, StageResult<Row>>>>;

/// The queries under way, by stage. Rows have no position, so a replacement takes the query itself.
#[derive(Default)]
struct Queries(Mutex<HashMap<String, Rows>>);

impl RunResource for Queries {}

impl QueryRows {
    async fn open(&mut self) -> StageResult {
        self.database.dry_run(&self.cx, START, &self.sql, &borrowed(&self.parameters)).await
    }

    fn start(&mut self) -> StageResult {
        let (database, outage) = (self.database.clone(), self.database.outage(&self.cx));
        let (sql, parameters) = (take(&mut self.sql), take(&mut self.parameters));
        let query = Query { database, outage, sql, parameters, running: None, rows: 0 };
        let queries = self.cx.resource::<Queries>();
        let mut queries = queries.0.lock();
        if !self.goes_on {
            let rows = stream::try_unfold(query, Query::next).fuse().boxed();
            queries.insert(self.cx.name().into(), Arc::new(Mutex::new(rows)));
        }
        if let Some(rows) = queries.get(self.cx.name()).cloned() {
            self.rows = Feed::stream(stream::poll_fn(move |cx| rows.lock().poll_next_unpin(cx)));
        }
        Ok(())
    }

    fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        checkpoint.save(&())
    }

    fn restore(&mut self, _: &SavedState) -> StageResult {
        self.goes_on = true;
        Ok(())
    }

    fn close(&mut self) -> StageResult {
        if !(self.cx.is_removed_by_edit() && self.cx.is_suspending()) {
            self.cx.resource::<Queries>().0.lock().remove(self.cx.name());
        }
        Ok(())
    }

    fn on_row(&mut self, row: StageResult<Row>) -> StageResult {
        self.out.emit(row?);
        Ok(())
    }
}

struct Query {
    database: Database,
    outage: Outage,
    sql: String,
    parameters: Vec<Parameter>,
    running: Option<(Session, Pin<Box<RowStream>>)>,
    rows: u64,
}

impl Query {
    async fn next(mut self) -> StageResult<Option<(Row, Self)>> {
        let (mut session, mut rows) = match self.running.take() {
            Some(running) => running,
            None => Box::pin(self.begin()).await?,
        };
        let row = session.wire.drive(rows.try_next()).await;
        let Some(row) = row.map_err(|failure| self.failed(failure))? else {
            // Every row has come, so a failure to close loses nothing.
            let _ = self.database.in_time(session.close()).await;
            return Ok(None);
        };
        (self.running, self.rows) = (Some((session, rows)), self.rows + 1);
        Ok(Some((row, self)))
    }

    /// Only connecting is retried: a query may have effects, and its rows have no position.
    async fn begin(&mut self) -> StageResult<(Session, Pin<Box<RowStream>>)> {
        let mut session = loop {
            match self.database.connect().await {
                Ok(session) => break session,
                Err(failure) => self.database.back_off(START, failure, &mut self.outage).await?,
            }
        };
        self.outage.ended();
        let parameters = borrowed(&self.parameters);
        let rows = session.wire.drive(session.client.query_raw(&self.sql, parameters)).await;
        Ok((session, Box::pin(rows.map_err(|failure| self.failed(failure))?)))
    }

    fn failed(&self, cause: impl std::fmt::Display) -> StageError {
        let (name, rows) = (self.database.name(), self.rows);
        StageError::fatal(format!("the query in {name} failed after {rows} rows: {cause}"))
    }
}

impl Pipeline {
    /// Adds a source of the rows of one query, with `parameters` bound to `$1`, `$2` and so on.
    /// Needs the feature `postgres`.
    ///
    /// Emits each row as it arrives. Backpressure reaches the server, so memory does not grow with
    /// the result. Finishes after the last row, or at shutdown.
    ///
    /// A query that the server cannot plan refuses the start, or the edit. Connecting is
    /// [retried](Database::retry). Once the query has been sent, any error fails the run and says
    /// how many rows had come.
    ///
    /// ```no_run
    /// # use teejoin::prelude::*;
    /// use teejoin::connect::postgres::{Database, tokio_postgres::NoTls};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let database = Database::new("host=localhost user=app".parse()?, NoTls);
    /// let p = Pipeline::new();
    /// let sql = "select name from users where age >= $1";
    /// let rows = p.query_postgres(&database, sql, vec![Box::new(18_i32)]);
    /// let names = rows.try_map(|row| row.try_get::<_, String>("name")).collect::<Vec<_>>();
    /// p.run().await?;
    /// println!("{:?}", names.get()?);
    /// # Ok(()) }
    /// ```
    pub fn query_postgres(
        &self,
        database: &Database,
        sql: impl Into<String>,
        parameters: Vec<Box<dyn ToSql + Send + Sync>>,
    ) -> Flow<Row> {
        let ((rows, out, cx), sql) = (Default::default(), sql.into());
        let stage = QueryRows {
            rows,
            out,
            cx,
            database: database.clone(),
            sql,
            parameters,
            goes_on: false,
        };
        let rows = self.add_unnamed("query_postgres", stage).out.endless(false);
        // In Rust, a replacement is a new query.
        rows.stage_ref().set_saving(Saving::Nothing);
        database.faults().for_each(|fault| rows.stage_ref().fault(fault));
        rows
    }
}
