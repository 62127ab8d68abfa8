//! PostgreSQL's queries and tables.

mod decode;
mod encode;
mod rounding;
mod url;

use std::error::Error as _;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Error, Row};

use super::refusals::{OfRecord, to_errors};
use crate::Configure;
use crate::catalog::common::{IN_A_BATCH, emit_each, read_each};
use crate::config::reach::in_time;
use crate::config::{
    Build, Footprint, Interval, Problem, Recovery, Registry, Rejected, Resources, StageType,
    Verbatim,
};
use crate::connect::postgres::Table;
use crate::extend::{HashMap, Saving};
use crate::record::json::JsonParser;
use crate::record::{Field, Names, Record, Value};
use crate::stages::{BatchLimits, needs_network};
use decode::{Raw, decode};
use encode::{Cell, Target};
use url::database;

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "PostgreSQL";
    registry
        .register::<Query>(FAMILY, "query_postgres")
        .register::<Insert>(FAMILY, "insert_postgres");
}

/// The client's own text is only the kind of error.
fn explain(error: Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}

/// By column, the server's code for the numbers in `numeric(10, 2)` or `timestamp(3)`.
type Modifiers = HashMap<String, i32>;

/// A statement's parameters have types but no modifiers, so they come from the catalogue.
async fn modifiers_of(table: &Table, client: &Client) -> Result<Modifiers, Error> {
    const THROUGH_DOMAINS_AND_ARRAYS: &str = "WITH RECURSIVE step (name, type, modifier) AS (
        SELECT attname::text, atttypid, atttypmod FROM pg_attribute WHERE attrelid = to_regclass($1)
        UNION SELECT name, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END, typtypmod
        FROM step JOIN pg_type ON pg_type.oid = type)
        SELECT name, modifier FROM step WHERE modifier >= 0";
    let rows = client.query(THROUGH_DOMAINS_AND_ARRAYS, &[&table.quoted_name()]).await?;
    rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
}

/// Connects once, where the stages themselves would try for minutes.
async fn probe(url: &str, table: Option<Table>) -> Result<Modifiers, Problem> {
    let database = database(url)?;
    let what = format!("connect to PostgreSQL at {}", database.name());
    needs_network().map_err(|why| Problem::new(format_args!("cannot {what}: {why}")))?;
    let visit = async {
        let (client, connection) = database.visit().await.map_err(explain)?;
        // The connection ends when the client is dropped.
        let asking = async move {
            let client = client;
            let Some(table) = table else { return Ok(Modifiers::default()) };
            modifiers_of(&table, &client).await
        };
        let (modifiers, closed) = futures::future::join(asking, connection).await;
        closed.and(modifiers).map_err(explain)
    };
    in_time(&what, visit).await
}

/// Emits the rows of a PostgreSQL query.
#[derive(Deserialize, JsonSchema)]
struct Query {
    /// The database, as `postgres://user:password@host/name` or `host=.. user=..`. `sslmode`,
    /// `sslrootcert`, `sslcert` and `sslkey` mean what they do to libpq.
    url: String,
    /// The query. Values from outside go in `parameters`, since `${..}` is not filled in here.
    sql: Verbatim,
    /// The values of `$1`, `$2` and so on.
    #[serde(default)]
    parameters: Vec<Value>,
}

impl StageType for Query {
    const INPUTS: &[&str] = &[];
    const CONNECTS: bool = true;
    const BUILDS_UNCONNECTED: bool = true;
    const HAS_SECRETS: bool = true;

    async fn connect(&mut self, _: &Resources) -> Result<(), Problem> {
        probe(&self.url, None).await.map(drop)
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let database = database(&self.url)?;
        let parameters = self.parameters.iter().zip(1..).map(|(value, number)| {
            let name = format!("the parameter `${number}`");
            let target = Target { name, modifier: None, allow_rounding: true };
            Box::new(Cell(value.clone(), target.into())) as _
        });
        let rows = cx.pipeline().query_postgres(&database, &*self.sql, parameters.collect());
        rows.stage_ref().set_saving(Saving::Never);
        let (mut names, mut parsers) = (None, Vec::new());
        emit_each(cx, rows, move |row: Row| {
            let columns = || Names::new(row.columns().iter().map(|column| column.name()));
            let names = names.get_or_insert_with(columns).as_ref().map_err(|twice| {
                let name = twice.name();
                Rejected::new(format_args!("two columns are named `{name}`: use `as`"), Value::Null)
            })?;
            parsers.resize_with(row.len(), JsonParser::default);
            record_of(&row, names, &mut parsers)
        })
    }
}

/// A rejected row has null for each column that cannot be read.
fn record_of(row: &Row, names: &Names, parsers: &mut [JsonParser]) -> Result<Record, Rejected> {
    let mut fault = None;
    let values = row.columns().iter().zip(parsers).enumerate().map(|(index, (column, json))| {
        let value = match row.try_get(index) {
            Ok(Some(Raw(raw))) => decode(column.type_(), raw, json),
            Ok(None) => Ok(Value::Null),
            Err(error) => Err(error.into()),
        };
        value.unwrap_or_else(|why| {
            fault.get_or_insert_with(|| format!("the column `{}`: {why}", column.name()));
            Value::Null
        })
    });
    let record = names.record(values.collect());
    match fault {
        Some(why) => Err(Rejected::new(why, record)),
        None => Ok(record),
    }
}

/// Inserts records into a PostgreSQL table.
#[derive(Deserialize, JsonSchema)]
struct Insert {
    /// The database, as `postgres://user:password@host/name` or `host=.. user=..`. `sslmode`,
    /// `sslrootcert`, `sslcert` and `sslkey` mean what they do to libpq.
    url: String,
    /// The table's exact name.
    table: String,
    /// The table's schema, if that is not on the search path.
    schema: Option<String>,
    /// The columns, each filled from the field of its name.
    columns: Vec<String>,
    /// Has a row replace the one that agrees with it in these columns, which need a unique index.
    upsert: Option<Vec<String>>,
    /// Leaves out a row that repeats a unique key.
    #[serde(default)]
    ignore_conflicts: bool,
    /// Has the new rows take the place of all the old ones, in one commit when the run has
    /// succeeded.
    #[serde(default)]
    replace: bool,
    /// The most rows in a batch. The default is 1,000.
    batch_size: Option<NonZeroUsize>,
    /// How long a row may wait for its batch to fill. The default is 100 ms.
    batch_timeout: Option<Interval>,
    /// Lets the server round a number or a time that has more digits than its column keeps. By
    /// default that is an error.
    #[serde(default)]
    allow_rounding: bool,
    #[serde(skip)]
    modifiers: Modifiers,
}

impl Insert {
    fn table(&self) -> Result<Table, Problem> {
        let table = self.schema.iter().fold(Table::new(&self.table), Table::schema);
        let table = if self.replace { table.replace() } else { table };
        match (&self.upsert, self.ignore_conflicts) {
            (None, false) => Ok(table),
            (None, true) => Ok(table.ignore_conflicts()),
            (Some(key), false) => Ok(table.upsert(key)),
            (Some(_), true) => {
                Err(Problem::of_setting("upsert", "give `upsert` or `ignore_conflicts`, not both"))
            }
        }
    }
}

struct NewRow {
    cells: Vec<Cell>,
    record: Record,
}

impl Footprint for NewRow {
    fn footprint(&self) -> usize {
        self.cells.footprint() + self.record.footprint()
    }
}

impl OfRecord for NewRow {
    fn record(&self) -> &Record {
        &self.record
    }
}

impl StageType for Insert {
    const OUTPUTS: &[&str] = &[];
    const CONNECTS: bool = true;
    const BUILDS_UNCONNECTED: bool = true;
    const HAS_SECRETS: bool = true;

    async fn connect(&mut self, _: &Resources) -> Result<(), Problem> {
        self.modifiers = probe(&self.url, Some(self.table()?)).await?;
        Ok(())
    }

    fn recovery(&self) -> Recovery {
        // A replacement is one transaction, which ends with the process, so its job starts over.
        if self.replace { Recovery::Unknown } else { Recovery::Exact }
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let (database, table) = (database(&self.url)?, self.table()?);
        let columns: Vec<_> = self.columns.iter().map(String::as_str).collect();
        let target = |column: &str| Target {
            name: format!("the column `{column}`"),
            modifier: self.modifiers.get(column).copied(),
            allow_rounding: self.allow_rounding,
        };
        let mut fields: Vec<_> =
            columns.iter().map(|&column| (Field::new(column), Arc::new(target(column)))).collect();
        let cells_of = move |record: &Record| {
            let cells = fields.iter_mut().map(|(field, target)| {
                field.require(record).map(|value| Cell(value.clone(), Arc::clone(target)))
            });
            cells.collect()
        };
        let rows = read_each(cx, "in", cells_of, |cells, record| NewRow { cells, record });
        let timeout = self.batch_timeout.map_or(Duration::from_millis(100), |timeout| timeout.0);
        let limits = BatchLimits::new(self.batch_size.map_or(1000, NonZeroUsize::get), timeout);
        let batches = rows.batch_with(limits.max_bytes(IN_A_BATCH, NewRow::footprint));
        let (_, errors) = batches.with_markers().insert_bound(
            &database,
            table,
            &columns,
            Box::new(|row, bound| {
                bound.extend(row.cells.iter().map(|cell| cell as &(dyn ToSql + Sync)));
            }),
            to_errors(cx),
        );
        cx.errors(errors);
        Ok(())
    }
}
