//! `teejoin test`: the cases under a file's `tests`.

mod case;
mod compare;
mod seeds;
mod stand_ins;
mod trial;

use std::num::NonZero;
use std::time::Duration;

use teejoin::config::{Registry, printable};

use crate::arguments::{FileArguments, duration};
use crate::failure::Failure;
use crate::terminal::print;
use case::Case;
pub use case::read_cases;
use stand_ins::Fixture;
use trial::Trial;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: FileArguments,
    /// How long a case may run
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    timeout: Duration,
    /// Run each case under so many seeds of the simulator, which varies the schedule and crashes it
    #[arg(long, value_name = "N", conflicts_with = "timeout")]
    seeds: Option<NonZero<u64>>,
}

pub async fn execute(arguments: Arguments, registry: &Registry) -> Result<(), Failure> {
    let cases = read_cases(&arguments.file.read()?)?;
    if cases.is_empty() {
        let name = arguments.file.path.display();
        return Err(Failure::refused(format_args!("`{name}` has no cases under `tests`")));
    }
    let mut failed = 0;
    for case in &cases {
        let faults = run(case, &arguments, registry).await.map_err(|failure| match failure {
            Failure::Refused(why) => {
                Failure::Refused(format!("{why}\nin the case `{}`", printable(&case.name)))
            }
            other => other,
        })?;
        failed += usize::from(!faults.is_empty());
        let verdict = if faults.is_empty() { "ok    " } else { "FAILED" };
        let lines = faults.iter().flat_map(|fault| fault.lines());
        let details: String = lines.map(|line| format!("\n    {line}")).collect();
        match print(format_args!("{verdict} {}{details}", printable(&case.name))) {
            // Losing the reader must not turn a failure into a success.
            Ok(()) | Err(Failure::OutputClosed) => {}
            Err(failure) => return Err(failure),
        }
    }
    match failed {
        0 => Ok(()),
        _ => Err(Failure::failed(format_args!("{failed} of {} cases failed", cases.len()))),
    }
}

/// Gives the ways in which the case has failed.
async fn run(
    case: &Case,
    arguments: &Arguments,
    registry: &Registry,
) -> Result<Vec<String>, Failure> {
    let fixture = Fixture::new(&arguments.file, case, registry, arguments.seeds.is_some())?;
    let trial = Trial { case, fixture, registry };
    match arguments.seeds {
        Some(count) => seeds::run(&trial, count.get()),
        None => trial.run_within(arguments.timeout).await,
    }
}
