//! Writing rows and committing them, and trying again until the server takes or refuses them.

use super::Database;
use super::failure::{Failure, Remedy};
use super::ledger::Ledger;
use super::link::Link;
use super::rows::{Rows, Value};
use super::session::Session;
use super::table::Insertion;
use crate::{StageContext, StageResult};

/// A server that crashes gives out again the ids that its log on disk does not have. A later
/// transaction that commits a record puts them there.
const FLUSH_THE_LOG: &str = "SELECT pg_logical_emit_message(true, 'teejoin', '')";

/// What becomes of rows that the server takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Keep,
    RollBack,
}

/// When rows are committed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Commits {
    EachBatch,
    WithCheckpoints,
    /// At the run's successful end, in place of the table's old rows.
    Once,
}

/// Unless the rows are at fault, a failure drops the connection, which rolls back whatever state it
/// was left in. A link that is open has all the rows of the ledger.
pub(super) struct Writer {
    pub database: Database,
    pub insertion: Insertion,
    pub commits: Commits,
    pub ledger: Ledger,
    link: Option<Link>,
    /// For [`FLUSH_THE_LOG`].
    witness: Option<Session>,
    /// The open transaction has rows of which there is no copy.
    is_irreplaceable: bool,
}

impl Writer {
    pub fn new(database: Database, insertion: Insertion) -> Self {
        let commits = if insertion.replaces() { Commits::Once } else { Commits::EachBatch };
        let (ledger, link, witness) = Default::default();
        Self { database, insertion, commits, ledger, link, witness, is_irreplaceable: false }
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
                Err(failure) if self.is_irreplaceable && self.link.is_none() => {
                    Failure::fatal(format!("{failure}; the table keeps its old rows"))
                }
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

    async fn attempt(
        &mut self,
        values: &[Value<'_>],
        most_rows: usize,
        ending: Ending,
    ) -> Result<u64, Failure> {
        let mut link = self.take_link().await?;
        if self.commits != Commits::EachBatch && !values.is_empty() {
            self.open(&mut link, None).await?;
        }
        // Even one statement gets a transaction: without, it could commit after its timeout. In one
        // that stays open, what is deferred is checked now, while the rows can still be refused.
        let (begin, keep, undo) = match link.is_open {
            false => ("BEGIN", "COMMIT", "ROLLBACK"),
            true => (
                "SAVEPOINT part; SET CONSTRAINTS ALL DEFERRED",
                "SET CONSTRAINTS ALL IMMEDIATE; RELEASE part",
                "ROLLBACK TO part; RELEASE part",
            ),
        };
        let template = self.insertion.template();
        let statements = async {
            link.run(begin).await?;
            let written = link.insert(&template, values, most_rows).await?;
            match ending {
                Ending::Keep => link.run(keep).await?,
                Ending::RollBack => {
                    link.run(&format!("SET CONSTRAINTS ALL IMMEDIATE; {undo}")).await?
                }
            }
            Ok::<_, Failure>(written)
        };
        let mut result = statements.await;
        match &mut result {
            Err(failure) if matches!(failure.remedy(), Remedy::TryAgain | Remedy::None) => {
                return result;
            }
            Err(failure) => {
                link.run(undo).await?;
                link.examine(failure, &self.insertion).await?;
            }
            Ok(_) if ending == Ending::RollBack || !link.is_open => {}
            Ok(_) if self.commits == Commits::Once => self.is_irreplaceable = true,
            Ok(written) => {
                let rows = Rows::encode(template, most_rows, link.types(), values);
                self.ledger.add(rows.map_err(Failure::fatal)?, *written);
            }
        }
        self.link = Some(link);
        result
    }

    /// Also finds out what has become of a commit that had no answer.
    async fn take_link(&mut self) -> Result<Link, Failure> {
        let mut link = match self.link.take() {
            Some(link) => link,
            None => Link::new(&self.database, self.insertion.template()).await?,
        };
        if let Some(transaction) = self.ledger.doubt() {
            self.ledger.settle(link.has_committed(transaction).await?);
        }
        Ok(link)
    }

    /// Begins a transaction with the rows that `commit` covers, or else all, unless one is open.
    async fn open(&mut self, link: &mut Link, commit: Option<u64>) -> Result<(), Failure> {
        if std::mem::replace(&mut link.is_open, true) {
            return Ok(());
        }
        link.run("BEGIN; SET CONSTRAINTS ALL DEFERRED").await?;
        if self.commits == Commits::Once {
            // The lock keeps out only writers, whose rows would stay. Unlike `TRUNCATE`, this
            // leaves the old rows to the readers.
            let table = self.insertion.target();
            link.run(&format!("LOCK TABLE {table} IN SHARE ROW EXCLUSIVE MODE")).await?;
            let delete = format!("DELETE FROM {table}; SET CONSTRAINTS ALL IMMEDIATE");
            return link.run_without_timeout(&delete).await;
        }
        for rows in self.ledger.rows(commit) {
            link.insert_again(rows).await?;
        }
        link.run("SET CONSTRAINTS ALL IMMEDIATE").await.map_err(Failure::of_accepted_rows)
    }

    /// Commits the rows of the checkpoints up to `commit`, and gives their count.
    pub async fn commit(&mut self, cx: &StageContext, commit: u64) -> StageResult<u64> {
        let what = format!("commit the rows for {}", self.insertion.target());
        let (mut outage, mut written) = (self.database.outage(cx), 0);
        while self.ledger.has_due(commit) {
            let failure = match cx.noting_stalls(self.make_ready(commit)).await {
                Ok(None) => break,
                Ok(Some((mut link, transaction))) => {
                    written = self.ledger.entrust(commit, transaction);
                    cx.set_note(self.ledger.note()).await?;
                    let Err(failure) = cx.noting_stalls(link.run("COMMIT")).await else {
                        link.is_open = false;
                        self.link = Some(link);
                        self.ledger.settle(true);
                        break;
                    };
                    failure
                }
                Err(failure) => failure,
            };
            // Whatever broke the one has likely broken the other.
            self.witness = None;
            self.database.back_off(&what, failure, &mut outage).await?;
        }
        outage.ended();
        Ok(written)
    }

    /// Gives a transaction with just the rows that are due, unless they turn out to be committed.
    async fn make_ready(&mut self, commit: u64) -> Result<Option<(Link, i64)>, Failure> {
        let mut link = self.take_link().await?;
        if !self.ledger.has_due(commit) {
            self.link = Some(link);
            return Ok(None);
        }
        if link.is_open && !self.ledger.is_all_due(commit) {
            link.run("ROLLBACK").await?;
            link.is_open = false;
        }
        self.open(&mut link, Some(commit)).await?;
        let transaction = link.transaction().await?;
        let mut witness = match self.witness.take() {
            Some(witness) => witness,
            None => self.database.connect().await?,
        };
        let flushed = witness.wire.drive(witness.client.batch_execute(FLUSH_THE_LOG));
        self.database.in_time(flushed).await?;
        self.witness = Some(witness);
        Ok(Some((link, transaction)))
    }

    /// Whether it has locks, and its rows would still be taken after another's with the same keys.
    pub fn can_make_way(&self) -> bool {
        let has_locks = self.link.as_ref().is_some_and(|link| link.is_open);
        has_locks && self.commits == Commits::WithCheckpoints && self.insertion.handles_conflicts()
    }

    /// Whether anyone waits for its locks, or the connection has failed.
    pub async fn is_in_the_way(&mut self) -> bool {
        let Some(link) = &mut self.link else { return false };
        link.is_in_the_way().await.unwrap_or(true)
    }

    /// Rolls back. The ledger's rows are inserted again when they are needed.
    pub async fn disconnect(&mut self) {
        if let Some(link) = self.link.take() {
            link.close().await;
        }
    }

    /// Gives the transaction that replaces the table's rows, even if by none.
    pub async fn take_replacement(&mut self, cx: &StageContext) -> StageResult<Link> {
        let what = format!("replace the rows of {}", self.insertion.target());
        let mut outage = self.database.outage(cx);
        loop {
            let opened = async {
                let mut link = self.take_link().await?;
                self.open(&mut link, None).await.map(|()| link)
            };
            match cx.noting_stalls(opened).await {
                Ok(link) => {
                    outage.ended();
                    return Ok(link);
                }
                Err(failure) => self.database.back_off(&what, failure, &mut outage).await?,
            }
        }
    }

    /// Lets go of all that is not committed.
    pub async fn close(&mut self) {
        self.ledger = Ledger::default();
        self.disconnect().await;
        if let Some(witness) = self.witness.take() {
            let _ = self.database.in_time(witness.close()).await;
        }
    }
}
