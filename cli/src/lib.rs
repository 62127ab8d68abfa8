//! The `teejoin` command line, for the stock stage types or for your own.
//!
//! ```no_run
//! fn main() -> std::process::ExitCode {
//!     teejoin_cli::main(teejoin::config::Registry::new())
//! }
//! ```
//!
//! Add types with [`Registry::with`]. `docs/command-line.md` is the manual.

mod arguments;
mod commands;
#[cfg(unix)]
mod control;
mod failure;
mod log;
mod metrics;
mod output_file;
mod signals;
mod terminal;
mod warnings;

use std::process::ExitCode;

use clap::Parser;
use teejoin::config::{Registry, printable};

use commands::Cli;
use failure::Failure;

/// Does what the process's arguments ask, with the stage types of `registry`.
///
/// It makes its own tokio runtime, so call it from a plain `main`. While a pipeline runs it handles
/// Ctrl-C, SIGTERM and SIGHUP. It shows `tracing`'s warnings, unless a subscriber has been set.
///
/// The code is 0 for success, 1 if a run or a test fails, and 2 for a bad file or call.
pub fn main(registry: Registry) -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(help_or_error) => {
            // It may quote an argument, which a shell's glob has made of a file's name.
            let escaped = std::env::args_os().map(|argument| printable(argument.display()));
            let _ = Cli::try_parse_from(escaped).err().as_ref().unwrap_or(&help_or_error).print();
            return ExitCode::from(if help_or_error.use_stderr() { 2 } else { 0 });
        }
    };
    execute(cli, &registry).map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

fn execute(cli: Cli, registry: &Registry) -> Result<(), Failure> {
    let runtime = tokio::runtime::Runtime::new()
        .map_err(|error| Failure::failed(format_args!("cannot start the runtime: {error}")))?;
    cli.choose_the_log();
    warnings::show();
    let result = runtime.block_on(cli.execute(registry));
    warnings::count_the_hidden();
    // A stage that blocks its thread must not keep the process from ending.
    runtime.shutdown_background();
    result
}

/// Runs the manual's examples as tests.
#[cfg(doctest)]
#[doc = include_str!("../MANUAL.md")]
struct Manual;
