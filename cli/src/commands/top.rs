//! `teejoin top`.

use std::path::PathBuf;
use std::time::Duration;

use teejoin::config::printable;

use crate::arguments::duration;
use crate::control::{Connection, Greeting, Reply, Request};
use crate::failure::Failure;
use crate::metrics::Metrics;
use crate::terminal::{print, print_document, print_screen, say};

#[derive(clap::Args)]
pub struct Arguments {
    /// The run's process id or file, if several are running
    #[arg(value_name = "PID|FILE")]
    run: Option<PathBuf>,
    /// Print one table, with the pace since the start
    #[arg(long)]
    once: bool,
    /// Print a line of JSON in place of each table
    #[arg(long)]
    json: bool,
    /// The time between tables
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = duration)]
    every: Duration,
}

pub async fn execute(Arguments { run, once, json, every }: Arguments) -> Result<(), Failure> {
    let mut run = Connection::ask(run.as_deref(), &Request::Metrics { every }).await?;
    let mut earlier = Metrics::default();
    while let Some(Reply::Metrics(metrics)) = run.next().await? {
        let Greeting { pid, file, .. } = &run.greeting;
        let (seconds, table) = (metrics.elapsed.as_secs(), metrics.pace(&earlier));
        let text = format!("{}: process {pid}, running for {seconds} s\n{table}", printable(file));
        if json {
            let all = [("file", file.as_str().into()), ("pid", (*pid).into())].into_iter();
            print_document(
                &serde_json::Value::from_iter(all.chain(metrics.to_json())).to_string(),
            )?;
        } else if once {
            print(text)?;
        } else {
            print_screen(text)?;
        }
        if once {
            return Ok(());
        }
        earlier = metrics;
    }
    say("the run has ended");
    Ok(())
}
