//! `teejoin run`.

mod watch;

use std::convert::Infallible;
use std::future::pending;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use teejoin::config::{Live, PipelineFile, Registry};

use crate::arguments::{FileArguments, duration};
use crate::failure::Failure;
use crate::metrics::Metrics;
use crate::output_file::OutputFile;
use crate::signals::Signals;
use crate::terminal::{self, say_lines};
use watch::Watch;

const TOO_EARLY: &str = "interrupted before the run began";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: FileArguments,
    /// Apply the file to the running pipeline each time it is saved
    #[arg(long)]
    watch: bool,
    /// Show only warnings and errors
    #[arg(long, short)]
    quiet: bool,
    /// How long stages may take to drain, after Ctrl-C or an edit
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    grace: Duration,
    /// Write each stage's cost, counts and fields to this file, for `optimize`
    #[arg(long, value_name = "OUT", value_hint = clap::ValueHint::FilePath)]
    profile: Option<PathBuf>,
}

impl Arguments {
    fn note(&self, message: impl std::fmt::Display) {
        if !self.quiet {
            say_lines(message);
        }
    }
}

pub async fn execute(arguments: Arguments, registry: &Registry) -> Result<(), Failure> {
    // Before the file is read, so that no change is missed.
    let watch = arguments.watch.then(|| Watch::new(&arguments.file.path)).transpose();
    let file = arguments.file.read()?;
    let watch = watch?;
    let checked = registry.prepare(&file).await?;
    let profile = arguments.profile.as_ref().map(|path| OutputFile::check(path, &checked));
    let profile = profile.transpose()?;
    let mut signals = Signals::new()
        .map_err(|error| Failure::failed(format_args!("cannot handle signals: {error}")))?;
    let loaded = tokio::select! {
        // The file is valid, so it is a connection that has failed.
        loaded = checked.load() => loaded.map_err(|error| Failure::Failed(error.to_string()))?,
        () = signals.next() => return Err(Failure::failed(TOO_EARLY)),
    };
    // Before the start, so that a run which has printed something can be found.
    #[cfg(unix)]
    let server = crate::control::Server::open(&arguments.file.path);
    let loaded = if profile.is_some() { loaded.profiled() } else { loaded };
    let live = tokio::select! {
        live = loaded.start() => live?,
        () = signals.next() => return Err(Failure::failed(TOO_EARLY)),
    };
    let edits = async {
        match watch {
            Some(watch) => watch.follow(&live, &file, &arguments).await,
            None => pending().await,
        }
    };
    #[cfg(unix)]
    let control = server.serve(&live);
    #[cfg(not(unix))]
    let control = pending::<Infallible>();
    let result = tokio::select! {
        result = run_to_its_end(&live, &mut signals, &arguments) => result,
        never = edits => match never {},
        never = control => match never {},
        never = show_progress(&live, &file), if !arguments.quiet => match never {},
    };
    terminal::clear_status();
    crate::warnings::count_the_hidden();
    if !terminal::is_output_closed() {
        let metrics = Metrics::of(&live);
        arguments.note(metrics.totals());
        if result.is_ok() {
            arguments.note(format_args!("finished in {:.2} s", metrics.elapsed.as_secs_f64()));
        }
    }
    // What a failed or aborted run has measured holds too.
    let written = profile.map_or(Ok(()), |file| file.write(&format!("{}\n", live.profile())));
    result.and(written)
}

async fn run_to_its_end(
    live: &Live,
    signals: &mut Signals,
    arguments: &Arguments,
) -> Result<(), Failure> {
    tokio::select! {
        result = live.wait() => return judge(&result.map_err(Failure::failed)?),
        () = signals.next() => {}
    }
    let aborting = async {
        signals.settle().await;
        arguments.note("draining; press Ctrl-C again to abort");
        signals.next().await;
        live.abort();
        pending::<Infallible>().await
    };
    let summary = tokio::select! {
        result = live.shutdown(arguments.grace) => result.map_err(Failure::failed)?,
        never = aborting => match never {},
    };
    judge(&summary)
}

/// The stage of the file that an inner one, such as `put/each#1`, is a part of.
fn in_the_file(name: &str) -> &str {
    let inner = name.split_once('#').and_then(|(before, _)| before.rsplit_once('/'));
    inner.map_or(name, |(outer, _)| outer)
}

/// A run that has drained may still have lost something.
fn judge(summary: &teejoin::Summary) -> Result<(), Failure> {
    if let Some(stage) = summary.lost_by_edit().map(in_the_file) {
        let why = "did not drain within `--grace`, and its records were lost";
        return Err(Failure::failed(format_args!("in an edit, `{stage}` {why}")));
    }
    summary.cut_short().first().map(|source| in_the_file(source)).map_or(Ok(()), |source| {
        let why = "so the results cover only a part of its input";
        Err(Failure::failed(format_args!("the run was stopped before `{source}` had ended, {why}")))
    })
}

async fn show_progress(live: &Live, file: &PipelineFile) -> Infallible {
    if !io::stderr().is_terminal() || (io::stdout().is_terminal() && may_print(live, file)) {
        return pending().await;
    }
    loop {
        tokio::time::sleep(Duration::from_millis(250)).await;
        terminal::status(&Metrics::of(live).progress());
    }
}

/// Whether it may write to standard output, where a status would get among the records.
fn may_print(live: &Live, file: &PipelineFile) -> bool {
    live.outline().stages().iter().filter(|stage| stage.outputs().is_empty()).any(|sink| {
        let path = file.get_as::<String>(&["stages", sink.name(), "path"]).ok().flatten();
        sink.name().contains('/') || path.is_some_and(|path| path == "-")
    })
}
