//! Rebuilds the call traces in a [Kieker](https://kieker-monitoring.net) log, and prints each
//! distinct call tree with its count.
//!
//! `cargo run --release --example traces -- DIR`, or with no `DIR` for a small sample.
//!
//! ```text
//!                                   ┌─► executions ─┐
//! files ─► lines ─► parse ─► split ─┤               ├─► merge ─► group ─► print
//!                                   └─► events ─────┘
//! ```
//!
//! `parse`, `executions` and `events` each have a second output, for the lines that they reject.
//! Every handler is a plain `fn`, so the stages are fused and hand each other whole chunks.

mod damage;
mod events;
mod executions;
mod group;
mod lines;
mod log;
mod parse;
mod rebuild;
mod record;
mod split;
#[cfg(test)]
mod tests;
mod trace;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use teejoin::prelude::*;

use crate::events::Events;
use crate::executions::Executions;
use crate::group::{GroupTraces, Totals};
use crate::lines::ReadLines;
use crate::log::Log;
use crate::parse::Parse;
use crate::rebuild::Rebuild;
use crate::split::Split;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/traces/sample");

/// Writes the classes of the log in `folder` to `out`, and its damaged lines to `err`. Returns the
/// line that sums it up.
async fn analyse(
    folder: &Path,
    mut out: impl Write + Send + 'static,
    mut err: impl Write + Send + 'static,
) -> anyhow::Result<String> {
    let log = Log::open(folder, &mut err)?;

    let p = Pipeline::new();
    let parse = p.add("parse", Parse::new(log.kinds));
    let split = p.add("split", Split::default());
    let executions = p.add("executions", Rebuild::<Executions>::new());
    let events = p.add("events", Rebuild::<Events>::new());

    p.iter(log.files).named("files").through("lines", ReadLines::default()).to(parse.lines);
    parse.records.to(split.records);
    split.executions.to(executions.parts);
    split.events.to(events.parts);

    let totals = (executions.traces.merge(events.traces))
        .through("group", GroupTraces::default())
        .try_map(move |class| writeln!(out, "{class}").map(|()| class))
        .named("print")
        .fold(Totals::default(), Totals::with);

    let skipped = (parse.damaged.merge(executions.damaged).merge(events.damaged))
        .try_map(move |damage| writeln!(err, "{damage}"))
        .named("warn")
        .fold(0, |count, ()| count + 1);

    let summary = p.run().await?;
    let lines = summary.stage("parse").map_or(0, |parse| parse.items_in());
    Ok(format!("records={} {}", lines - skipped.get()?, totals.get()?))
}

async fn run() -> anyhow::Result<()> {
    let mut args = std::env::args_os().skip(1);
    let folder = PathBuf::from(args.next().unwrap_or(SAMPLE.into()));
    anyhow::ensure!(args.next().is_none(), "expected one argument: the folder of a Kieker log");
    let totals = analyse(&folder, io::stdout(), io::stderr()).await?;
    Ok(writeln!(io::stdout(), "{totals}")?)
}

/// Whether the reader has seen enough, as `head` does.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let cause = error.root_cause().downcast_ref::<io::Error>();
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

#[tokio::main]
async fn main() -> ExitCode {
    match run().await {
        Err(error) if !is_broken_pipe(&error) => {
            let _ = writeln!(io::stderr(), "traces: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
