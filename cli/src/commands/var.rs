//! `teejoin var`.

use teejoin::config::VariableState;
use teejoin::record::{Record, Value};

use crate::arguments::FileArguments;
#[cfg(unix)]
use crate::control::{Connection, Reply, Request};
use crate::failure::{Failure, unknown};
use crate::terminal::print_document;

#[derive(clap::Subcommand)]
pub enum Arguments {
    /// Print a variable as JSON, or all of them. FILE may be a run's process id
    Get {
        #[command(flatten)]
        file: FileArguments,
        /// The variable
        name: Option<String>,
    },
    /// Give a mutable variable a new state. FILE may be a run's process id
    Set {
        #[command(flatten)]
        file: FileArguments,
        /// The variable
        name: String,
        /// JSON, or a word that begins with a letter
        #[arg(allow_negative_numbers = true, value_parser = value)]
        value: Value,
    },
}

/// Anything that looks like JSON must be JSON, so that a slip stores no text in place of a number.
fn value(text: &str) -> Result<Value, String> {
    serde_json::from_str(text).or_else(|error| match text.starts_with(char::is_alphabetic) {
        true => Ok(text.into()),
        false => {
            Err(format!("it is no JSON: {error}. For text, write '\"{}\"'", text.escape_debug()))
        }
    })
}

pub async fn execute(arguments: Arguments) -> Result<(), Failure> {
    match arguments {
        Arguments::Get { file, name } => {
            let all = get(&file, name.as_deref()).await?;
            let Some(name) = name else { return print_document(&all.to_string()) };
            let known = all.iter().map(|(name, _)| name);
            let value = all
                .get(&name)
                .ok_or_else(|| Failure::refused(unknown("variable", &name, known)))?;
            print_document(&value.to_string())
        }
        Arguments::Set { file, name, value } => {
            #[cfg(unix)]
            if Connection::exists(&file.path).await {
                let value = value.to_string();
                return ask(&file, Request::SetVariable { name, value }).await.map(drop);
            }
            Ok(VariableState::store(&file.read()?, &name, value).await?)
        }
    }
}

async fn get(file: &FileArguments, name: Option<&str>) -> Result<Record, Failure> {
    #[cfg(unix)]
    if Connection::exists(&file.path).await {
        return serde_json::from_str(&ask(file, Request::Variables).await?)
            .map_err(Failure::failed);
    }
    let stored = VariableState::stored(&file.read()?, name).await?;
    Ok(stored.iter().map(|it| (it.name(), it.value().clone())).collect())
}

#[cfg(unix)]
async fn ask(file: &FileArguments, request: Request) -> Result<String, Failure> {
    match Connection::ask(Some(&file.path), &request).await?.next().await? {
        Some(Reply::Record(json)) => Ok(json),
        _ => Err(Failure::failed("the run ended before it answered")),
    }
}
