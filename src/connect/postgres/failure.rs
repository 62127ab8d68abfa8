//! What went wrong with an attempt, and what would help.

use std::error::Error as _;
use std::time::Duration;
use std::{fmt, io};

use tokio_postgres::Error;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::WrongType;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Remedy {
    TryAgain,
    /// One statement may not update a row twice.
    RowByRow,
    /// The values are at fault, so other rows may succeed.
    OtherRows,
    None,
}

pub(super) struct Failure {
    text: String,
    remedy: Remedy,
    /// The client's own error, unless the attempt timed out.
    error: Option<Error>,
}

impl Failure {
    pub fn timed_out(limit: Duration) -> Self {
        let text = format!("no answer within `timeout`, {limit:?}");
        Self { text, remedy: Remedy::TryAgain, error: None }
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

    /// For the error of inserting into `columns`. Unless the server or the connection caused it, it
    /// comes from encoding a value.
    pub fn of_values(error: Error, columns: &[String]) -> Self {
        let is_value =
            error.code().is_none() && error.source().is_some_and(|cause| !cause.is::<WrongType>());
        let needed = error.as_db_error().filter(|it| *it.code() == SqlState::NOT_NULL_VIOLATION);
        let lacks_column = (needed.and_then(|error| error.column()))
            .is_some_and(|needed| !columns.iter().any(|column| column == needed));
        let mut failure = Self::from(error);
        if is_value {
            failure.remedy = Remedy::OtherRows;
        } else if lacks_column {
            // Every row would be refused.
            failure.text += ". Add it to the columns, or give it a default";
            failure.remedy = Remedy::None;
        }
        failure
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        // The client's own text is only the kind of error, such as "db error".
        let text = match (error.as_db_error(), error.source()) {
            (Some(cause), _) => format!("{cause} (SQLSTATE {})", cause.code().code()),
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
