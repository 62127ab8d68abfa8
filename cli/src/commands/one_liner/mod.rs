//! `teejoin do`.

mod syntax;
mod table;

use std::io::{self, IsTerminal};
use std::time::Duration;

use teejoin::config::{PipelineFile, Registry};

use super::run::{TOO_EARLY, no_signals, run_to_its_end};
use crate::arguments::Variables;
use crate::failure::Failure;
use crate::signals::Signals;
use crate::terminal::print_document;

const GRACE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Arguments {
    /// Stages joined by `|`, as in 'read_csv c.csv | aggregate by=region n=count()'
    #[arg(value_name = "STAGES")]
    line: String,
    /// Print it as a pipeline file, and run nothing
    #[arg(long)]
    print: bool,
    #[command(flatten)]
    variables: Variables,
}

pub async fn execute(arguments: Arguments, registry: &Registry) -> Result<(), Failure> {
    let shows_a_table = io::stdout().is_terminal() && !arguments.print;
    let ending = if shows_a_table { "output" } else { "write_jsonl -" };
    let (text, last) =
        syntax::to_file(&arguments.line, ending, registry).map_err(Failure::refused)?;
    let file = arguments.variables.give_to(PipelineFile::parse("the line as a file", &text)?);
    let checked = registry.prepare(&file).await?;
    if arguments.print {
        return print_document(text.trim_end());
    }
    let mut signals = Signals::new().map_err(no_signals)?;
    let starting = async {
        let mut loaded =
            checked.load().await.map_err(|error| Failure::Failed(error.to_string()))?;
        let records = loaded.receiver(&last).ok();
        Ok::<_, Failure>((loaded.start().await?, records))
    };
    let (live, records) = tokio::select! {
        started = starting => started?,
        () = signals.next() => return Err(Failure::failed(TOO_EARLY)),
    };
    let (result, shown) = tokio::join!(run_to_its_end(&live, &mut signals, GRACE, || ()), async {
        let Some(records) = records else { return Ok(()) };
        table::show(records).await
    });
    result.and(shown)
}
