//! What went wrong with an attempt, and what would help.

use std::error::Error as _;
use std::time::Duration;
use std::{fmt, io};

use tokio_postgres::error::{DbError, SqlState};
use tokio_postgres::types::WrongType;
use tokio_postgres::{Client, Error};

use super::table::Insertion;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Remedy {
    TryAgain,
    /// One statement may not update a row twice.
    RowByRow,
    /// The values are at fault, so other rows may succeed.
    OtherRows,
    None,
}

/// Why a value is not sent, in words that name its column.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
#[cfg_attr(not(feature = "config"), allow(dead_code))]
pub(crate) struct Misfit(pub String);

pub(super) struct Failure {
    text: String,
    remedy: Remedy,
    /// The client's own error, if it gave one.
    error: Option<Error>,
}

impl Failure {
    pub fn timed_out(limit: Duration) -> Self {
        Self::passing(format!("no answer within {limit:?}"))
    }

    pub fn passing(text: String) -> Self {
        Self { text, remedy: Remedy::TryAgain, error: None }
    }

    pub fn fatal(why: impl fmt::Display) -> Self {
        Self { text: why.to_string(), remedy: Remedy::None, error: None }
    }

    /// Makes it fatal, and says what it means, unless it may pass.
    pub fn explained(self, meaning: &str) -> Self {
        match self.remedy {
            Remedy::TryAgain => self,
            _ => Self::fatal(format_args!("{meaning}: {self}")),
        }
    }

    /// For rows that are inserted again. Their items are gone, so they cannot be set aside.
    pub fn of_accepted_rows(self) -> Self {
        self.explained("it now refuses rows that it had taken. Remove the cause and run again")
    }

    /// Whatever broke a connection, a new one may work.
    pub fn of_connection(error: Error) -> Self {
        Self { remedy: Remedy::TryAgain, ..error.into() }
    }

    /// Whether it says only that the connection has closed, and not why.
    pub fn is_bare_close(&self) -> bool {
        self.error.as_ref().is_some_and(Error::is_closed)
    }

    pub fn is_bad_syntax(&self) -> bool {
        self.error.as_ref().and_then(Error::code) == Some(&SqlState::SYNTAX_ERROR)
    }

    pub fn remedy(&self) -> Remedy {
        self.remedy
    }

    /// For the error of an insertion. Unless the server or the connection caused it, it comes from
    /// encoding a value.
    pub fn of_values(error: Error) -> Self {
        let is_value =
            error.code().is_none() && error.source().is_some_and(|cause| !cause.is::<WrongType>());
        let failure = Self::from(error);
        if is_value { Self { remedy: Remedy::OtherRows, ..failure } } else { failure }
    }

    /// Asks the catalogue about a refusal that any other row might get too.
    pub async fn examine(&mut self, client: &Client, insertion: &Insertion) -> Result<(), Error> {
        let Some(error) = self.error.as_ref().and_then(Error::as_db_error) else { return Ok(()) };
        let is_sent = |needed| insertion.columns().iter().any(|column| column == needed);
        let (target, is_null) = (insertion.target(), *error.code() == SqlState::NOT_NULL_VIOLATION);
        let (answer, advice) = if is_null && error.column().is_some_and(|it| !is_sent(it)) {
            let (schema, table, column) = (error.schema(), error.table(), error.column());
            let answer =
                client.query_one(IS_NEVER_FILLED, &[&target, &schema, &table, &column]).await?;
            (answer, ". Add it to the columns, or give it a default")
        } else if breaks_a_policy(error) {
            (
                client.query_one(HAS_NO_POLICY, &[&target]).await?,
                ". No policy lets this role insert",
            )
        } else {
            return Ok(());
        };
        if answer.try_get(0)? {
            self.text += advice;
            self.remedy = Remedy::None;
        }
        Ok(())
    }
}

const IS_NEVER_FILLED: &str = "SELECT EXISTS (
    SELECT FROM pg_attribute
    WHERE attrelid = to_regclass(quote_ident($2) || '.' || quote_ident($3))
      AND attname = $4::text AND NOT atthasdef AND NOT EXISTS (
        SELECT FROM pg_trigger WHERE tgconstraint = 0 AND tgrelid IN (attrelid, to_regclass($1))))";

const HAS_NO_POLICY: &str = "SELECT relrowsecurity AND NOT EXISTS (
    SELECT FROM pg_policy, unnest(polroles) AS role
    WHERE polrelid = pg_class.oid AND polpermissive AND polcmd IN ('a', '*')
      AND CASE role WHEN 0 THEN true ELSE pg_has_role(role, 'usage') END)
    FROM pg_class WHERE oid = to_regclass($1)";

/// Row-level security has the code of a missing permission, and its text is translated.
fn breaks_a_policy(error: &DbError) -> bool {
    *error.code() == SqlState::INSUFFICIENT_PRIVILEGE
        && error.routine() == Some("ExecWithCheckOptions")
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        // The client's own text is only the kind of error, such as "db error".
        let text = match (error.as_db_error(), error.source()) {
            (Some(cause), _) => format!("{cause} (SQLSTATE {})", cause.code().code()),
            (None, Some(cause)) if cause.is::<Misfit>() => cause.to_string(),
            (None, Some(cause)) => format!("{error}: {cause}"),
            (None, None) => error.to_string(),
        };
        let text = text.replace('\n', "; ");
        Self { text, remedy: remedy_for(&error), error: Some(error) }
    }
}

fn remedy_for(error: &Error) -> Remedy {
    if let Some(state) = error.code() {
        return match (state.code().get(..2).unwrap_or_default(), state.code()) {
            // The connection, the server's resources, or a server that is stopping or starting.
            ("08" | "53", _) | (_, "57P01" | "57P02" | "57P03" | "57P05") => Remedy::TryAgain,
            // A conflict between transactions, a lock that was not had in time, or a failover.
            (_, "40001" | "40P01" | "55P03" | "57014" | "25P03" | "25006") => Remedy::TryAgain,
            ("21", _) => Remedy::RowByRow,
            // A sequence has run out, which no row is to blame for.
            (_, "2200H") => Remedy::None,
            // A bad value, a constraint, a view's check, a trigger's objection, or a value too large.
            ("22" | "23" | "44" | "P0", _) | (_, "54000" | "54001") => Remedy::OtherRows,
            _ if error.as_db_error().is_some_and(breaks_a_policy) => Remedy::OtherRows,
            _ => Remedy::None,
        };
    }
    // These two kinds stand for what cannot be encoded or parsed, and for a bad certificate.
    let is_network = |cause: &io::Error| {
        !matches!(cause.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData)
    };
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    if error.is_closed() || causes.any(|cause| cause.downcast_ref().is_some_and(is_network)) {
        Remedy::TryAgain
    } else {
        Remedy::None
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
