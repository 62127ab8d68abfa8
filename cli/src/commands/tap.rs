//! `teejoin tap`.

use std::path::PathBuf;
use std::time::Duration;

use crate::arguments::duration;
use crate::control::{Connection, Reply, Request};
use crate::failure::Failure;
use crate::terminal::{print, say};

#[derive(clap::Args)]
pub struct Arguments {
    /// The output to sample
    #[arg(value_name = "STAGE[.PORT]")]
    output: String,
    /// The run's process id or file, if several are running
    #[arg(value_name = "PID|FILE")]
    run: Option<PathBuf>,
    /// Stop after this many records
    #[arg(long, value_name = "COUNT")]
    limit: Option<u64>,
    /// The least time between samples
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = duration)]
    every: Duration,
}

pub async fn execute(Arguments { output, run, limit, every }: Arguments) -> Result<(), Failure> {
    let mut run = Connection::ask(run.as_deref(), &Request::Tap { output, every }).await?;
    for _ in 0..limit.unwrap_or(u64::MAX) {
        let Some(Reply::Record(record)) = run.next().await? else {
            say("the run has ended");
            break;
        };
        print(record)?;
    }
    Ok(())
}
