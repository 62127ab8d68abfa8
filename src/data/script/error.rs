//! What went wrong in a script, and where.

use rhai::{EvalAltResult, ParseError, ParseErrorType, Position};

use super::limits::MAX_STEPS;

/// Lines and columns count from 1, within the script. Columns count characters.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub(crate) struct ScriptError {
    pub message: String,
    pub line: usize,
    pub column: usize,
}

impl ScriptError {
    pub(super) fn new(message: impl Into<String>, at: Position) -> Self {
        let (line, column) = (at.line().unwrap_or(1), at.position().unwrap_or(1));
        Self { message: message.into(), line, column }
    }

    pub(super) fn of_parsing(ParseError(cause, at): ParseError) -> Self {
        let message = match *cause {
            ParseErrorType::VariableUndefined(name) => {
                format!(
                    "there is no variable `{name}`; a field is `r.{name}`, and text is in quotes"
                )
            }
            ParseErrorType::Reserved(word) if word.starts_with(char::is_alphabetic) => {
                format!("`{word}` is a reserved word; a field of that name is `r[\"{word}\"]`")
            }
            cause => cause.to_string(),
        };
        Self::new(message, at)
    }

    /// The place is the innermost that is known, or else `at`.
    pub(super) fn of_running(mut error: EvalAltResult, at: Position) -> Self {
        let at = error.take_position().or_else(at);
        let message = match error {
            EvalAltResult::ErrorInFunctionCall(_, _, inner, _) => {
                return Self::of_running(*inner, at);
            }
            EvalAltResult::ErrorRuntime(thrown, _) if !thrown.is_unit() => thrown.to_string(),
            EvalAltResult::ErrorTerminated(why, _) => why.to_string(),
            EvalAltResult::ErrorTooManyOperations(_) => {
                format!("the script took more than {MAX_STEPS} steps for one record")
            }
            EvalAltResult::ErrorFunctionNotFound(call, _) => {
                let call = call.replace("&str | ImmutableString | String", "string");
                format!("there is no function or operator `{call}`")
            }
            EvalAltResult::ErrorDataRace(..) => {
                let why =
                    "a closure uses a variable that changes, within a method of that variable";
                format!("{why}; use a `for` loop")
            }
            other => other.to_string(),
        };
        Self::new(message, at)
    }
}
