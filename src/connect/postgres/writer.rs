//! Writing rows in one transaction, and trying again until the server takes or refuses them.

use tokio_postgres::Statement;
use tokio_postgres::types::ToSql;

use super::Database;
use super::failure::{Failure, Remedy};
use super::session::Session;
use super::table::Insertion;
use crate::{StageContext, StageResult};

pub(super) type Value<'a> = &'a (dyn ToSql + Sync);

/// How a transaction ends whose rows the server takes.
#[derive(Clone, Copy)]
pub(super) enum Ending {
    Commit,
    RollBack,
}

pub(super) struct Writer {
    pub database: Database,
    pub insertion: Insertion,
    link: Option<Link>,
}

struct Link {
    session: Session,
    /// The last statement. Most batches are full, and so need the same.
    statement: Statement,
}

impl Writer {
    pub fn new(database: Database, insertion: Insertion) -> Self {
        Self { database, insertion, link: None }
    }

    /// Gives how many rows the server inserted or updated, or why it refuses one of them.
    pub async fn write(
        &mut self,
        cx: &StageContext,
        what: &str,
        values: &[Value<'_>],
        ending: Ending,
    ) -> StageResult<Result<u64, Failure>> {
        let (mut outage, mut most_rows) = (self.database.outage(cx), self.insertion.most_rows());
        let verdict = loop {
            let failure = match cx.noting_stalls(self.attempt(values, most_rows, ending)).await {
                Ok(written) => break Ok(written),
                Err(failure) => failure,
            };
            match failure.remedy() {
                Remedy::RowByRow if most_rows > 1 => most_rows = 1,
                Remedy::RowByRow | Remedy::OtherRows if self.link.is_some() => break Err(failure),
                _ => self.database.back_off(what, failure, &mut outage).await?,
            }
        };
        outage.ended();
        Ok(verdict)
    }

    /// Unless the rows are at fault, a failure drops the connection, which rolls back whatever
    /// state it was left in.
    async fn attempt(
        &mut self,
        values: &[Value<'_>],
        most_rows: usize,
        ending: Ending,
    ) -> Result<u64, Failure> {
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
                written +=
                    transaction.execute(&*statement, values).await.map_err(Failure::of_values)?;
            }
            match ending {
                Ending::Commit => transaction.commit().await?,
                Ending::RollBack => {
                    transaction.batch_execute("SET CONSTRAINTS ALL IMMEDIATE").await?;
                    transaction.rollback().await?;
                }
            }
            Ok::<_, Failure>(written)
        };
        let mut result = self.database.in_time(wire.drive(transaction)).await;
        if let Err(failure) = &mut result {
            if matches!(failure.remedy(), Remedy::TryAgain | Remedy::None) {
                return result;
            }
            // A dropped transaction only queues its rollback.
            self.database.in_time(wire.drive(client.batch_execute(""))).await?;
            self.database.in_time(wire.drive(failure.examine(client, insertion))).await?;
        }
        self.link = Some(link);
        result
    }

    async fn connect(&mut self) -> Result<Link, Failure> {
        let (mut session, sql) = (self.database.connect().await?, self.insertion.sql(1));
        let prepared = session.wire.drive(session.client.prepare(&sql));
        let statement = self.database.in_time(prepared).await?;
        Ok(Link { session, statement })
    }

    pub async fn close(&mut self) {
        if let Some(link) = self.link.take() {
            // Every batch is committed, so a failure to close loses nothing.
            let _ = self.database.in_time(link.session.close()).await;
        }
    }
}
