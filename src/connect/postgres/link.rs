//! A sink's connection, and the statements that it runs.

use tokio_postgres::Statement;
use tokio_postgres::types::Type;

use super::Database;
use super::failure::Failure;
use super::rows::{Rows, Value};
use super::session::Session;
use super::table::{Insertion, Template};

pub(super) struct Link {
    database: Database,
    session: Session,
    /// The last statement. Most batches are full, and so need the same.
    statement: (Template, Statement),
    /// It is in a transaction that outlasts a batch.
    pub is_open: bool,
}

impl Link {
    pub async fn new(database: &Database, template: Template) -> Result<Self, Failure> {
        let (mut session, sql) = (database.connect().await?, template.sql(1));
        let prepared = session.wire.drive(session.client.prepare(&sql));
        let statement = (template, database.in_time(prepared).await?);
        Ok(Self { database: database.clone(), session, statement, is_open: false })
    }

    pub async fn run(&mut self, sql: &str) -> Result<(), Failure> {
        let Session { client, wire } = &mut self.session;
        self.database.in_time(wire.drive(client.batch_execute(sql))).await
    }

    /// For a statement whose time grows with the table.
    pub async fn run_without_timeout(&mut self, sql: &str) -> Result<(), Failure> {
        self.session.wire.drive(self.session.client.batch_execute(sql)).await
    }

    /// Gives how many rows the server inserted or updated.
    pub async fn insert(
        &mut self,
        template: &Template,
        values: &[Value<'_>],
        most_rows: usize,
    ) -> Result<u64, Failure> {
        let (Session { client, wire }, last) = (&mut self.session, &mut self.statement);
        let statements = async {
            let mut written = 0;
            for values in values.chunks(most_rows * template.width()) {
                if last.1.params().len() != values.len() || last.0 != *template {
                    let sql = template.sql(values.len() / template.width());
                    *last = (template.clone(), client.prepare(&sql).await?);
                }
                written += client.execute(&last.1, values).await.map_err(Failure::of_values)?;
            }
            Ok::<_, Failure>(written)
        };
        self.database.in_time(wire.drive(statements)).await
    }

    /// Those of the last insertion's values.
    pub fn types(&self) -> &[Type] {
        self.statement.1.params()
    }

    pub async fn insert_again(&mut self, rows: &Rows) -> Result<(), Failure> {
        let values = rows.decode().ok_or_else(|| Failure::fatal("the saved rows are damaged"))?;
        let values: Vec<_> = values.iter().map(|value| value as Value<'_>).collect();
        let inserted = self.insert(&rows.template, &values, rows.most_rows).await;
        inserted.map(drop).map_err(Failure::of_accepted_rows)
    }

    pub async fn examine(
        &mut self,
        failure: &mut Failure,
        insertion: &Insertion,
    ) -> Result<(), Failure> {
        let Session { client, wire } = &mut self.session;
        self.database.in_time(wire.drive(failure.examine(client, insertion))).await
    }

    /// The id of the open transaction.
    pub async fn transaction(&mut self) -> Result<i64, Failure> {
        let Session { client, wire } = &mut self.session;
        let asked = wire.drive(client.query_one("SELECT txid_current()", &[]));
        Ok(self.database.in_time(asked).await?.try_get(0)?)
    }

    pub async fn has_committed(&mut self, transaction: i64) -> Result<bool, Failure> {
        let (Session { client, wire }, id) = (&mut self.session, [&transaction as Value<'_>]);
        let asked = wire.drive(client.query_one("SELECT txid_status($1)", &id));
        let unknown = format!(
            "the server cannot tell whether its transaction {transaction} has committed. If the \
             table has the last rows, reset the stage's state"
        );
        let status = self.database.in_time(asked).await.map_err(|it| it.explained(&unknown))?;
        match status.try_get(0)? {
            Some("committed") => Ok(true),
            Some("aborted") => Ok(false),
            Some(_) => {
                Err(Failure::passing(format!("its transaction {transaction} is still open")))
            }
            None => Err(Failure::fatal(unknown)),
        }
    }

    pub async fn is_in_the_way(&mut self) -> Result<bool, Failure> {
        const HAS_WAITERS: &str = "SELECT EXISTS (SELECT FROM pg_locks
            WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)))";
        let Session { client, wire } = &mut self.session;
        let asked = wire.drive(client.query_one(HAS_WAITERS, &[]));
        Ok(self.database.in_time(asked).await?.try_get(0)?)
    }

    pub async fn close(self) {
        // A failure to close loses nothing that is committed.
        let _ = self.database.in_time(self.session.close()).await;
    }
}
