//! Why a command stops early, and the exit code for that.

use std::fmt::Display;
use std::process::ExitCode;

use teejoin::config::printable;

use crate::log::{self, Level};
use crate::terminal::write_lines;

#[derive(Debug)]
pub enum Failure {
    /// The work was begun, and went wrong.
    Failed(String),
    /// The file or the call is bad.
    Refused(String),
    /// Nothing reads standard output any more, as after `head`. That is no error.
    OutputClosed,
}

impl Failure {
    pub fn failed(why: impl Display) -> Self {
        Self::Failed(format!("error: {}", printable(why)))
    }

    pub fn refused(why: impl Display) -> Self {
        Self::Refused(format!("error: {}", printable(why)))
    }

    pub fn report(self) -> ExitCode {
        let (code, message) = match self {
            Self::Failed(message) => (1, message),
            Self::Refused(message) => (2, message),
            Self::OutputClosed => return ExitCode::SUCCESS,
        };
        match log::is_json() {
            true => log::line(Level::Error, message.strip_prefix("error: ").unwrap_or(&message)),
            false => write_lines(message),
        }
        ExitCode::from(code)
    }
}

impl From<teejoin::config::Error> for Failure {
    fn from(error: teejoin::config::Error) -> Self {
        Self::Refused(error.to_string())
    }
}

/// Says that `name` is no `what`, and suggests the nearest that is, or else lists them.
pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let problem = teejoin::config::Problem::unknown(what, name, known);
    let help = problem.help().map(|help| format!("; {help}"));
    format!("{}{}", problem.message(), help.unwrap_or_default())
}
