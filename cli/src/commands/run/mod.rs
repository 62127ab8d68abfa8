//! `teejoin run`.

mod listen;
mod watch;

use std::convert::Infallible;
use std::future::pending;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use teejoin::config::{Live, PipelineFile, Registry};

use crate::arguments::{FileArguments, duration};
use crate::failure::Failure;
use crate::log::{self, Entry, Level};
use crate::metrics::Metrics;
use crate::output_file::OutputFile;
use crate::signals::Signals;
use crate::terminal::{self, write_lines};
use listen::{Listen, Status};
use watch::{Hangups, Watch, follow};

pub const TOO_EARLY: &str = "interrupted before the run began";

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
    /// What to log
    #[arg(long, value_name = "LEVEL", default_value = "info", conflicts_with = "quiet")]
    log_level: Level,
    /// With `json`, each line of standard error is an object
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: log::Format,
    #[command(flatten)]
    listen: Listen,
    /// How long stages may take to drain, after Ctrl-C or an edit
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    grace: Duration,
    /// Write each stage's cost, counts and fields to this file, for `optimize`
    #[arg(long, value_name = "OUT", value_hint = clap::ValueHint::FilePath)]
    profile: Option<PathBuf>,
}

impl Arguments {
    pub fn choose_the_log(&self) {
        log::choose(self.log_format, if self.quiet { Level::Warn } else { self.log_level });
    }
}

pub async fn execute(arguments: Arguments, registry: &Registry) -> Result<(), Failure> {
    let (server, status) = (arguments.listen.open().await?, Status::default());
    tokio::select! {
        result = run(&arguments, registry, &status) => result,
        never = server.serve(&status) => match never {},
    }
}

async fn run(arguments: &Arguments, registry: &Registry, status: &Status) -> Result<(), Failure> {
    if arguments.watch && arguments.file.is_piped() {
        return Err(Failure::refused("`--watch` needs a file"));
    }
    // Before the file is read, so that no change is missed.
    let hangups = Hangups::new().map_err(no_signals)?;
    let watch = arguments.watch.then(|| Watch::new(&arguments.file.path)).transpose();
    let file = arguments.file.read()?;
    let watch = watch?;
    if arguments.file.is_piped() && reads_standard_input(&file) {
        return Err(Failure::refused(
            "the file has come on standard input, so no stage can read that",
        ));
    }
    let checked = registry.prepare(&file).await?;
    let profile = arguments.profile.as_ref().map(|path| OutputFile::check(path, &checked));
    let profile = profile.transpose()?;
    let mut signals = Signals::new().map_err(no_signals)?;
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
        live = loaded.start() => Rc::new(live?),
        () = signals.next() => return Err(Failure::failed(TOO_EARLY)),
    };
    status.began(&live);
    #[cfg(unix)]
    let control = server.serve(&live);
    #[cfg(not(unix))]
    let control = pending::<Infallible>();
    let result = tokio::select! {
        result = run_to_its_end(&live, &mut signals, arguments.grace, || status.drains()) => result,
        never = follow(watch, hangups, &live, &file, arguments) => match never {},
        never = control => match never {},
        never = show_progress(&live, &file), if log::shows(Level::Info) && !log::is_json() => match never {},
    };
    terminal::clear_status();
    crate::warnings::count_the_hidden();
    if !terminal::is_output_closed() && log::shows(Level::Info) {
        let (metrics, level) = (Metrics::of(&live), Level::Info);
        match log::is_json() {
            true => {
                Entry { level, stage: None, message: "totals".into(), fields: metrics.to_json() }
                    .write()
            }
            false => write_lines(metrics.totals()),
        }
        if result.is_ok() {
            log::line(level, format_args!("finished in {:.2} s", metrics.elapsed.as_secs_f64()));
        }
    }
    // What a failed or aborted run has measured holds too.
    let written = profile.map_or(Ok(()), |file| file.write(&format!("{}\n", live.profile())));
    result.and(written)
}

pub fn no_signals(error: io::Error) -> Failure {
    Failure::failed(format_args!("cannot handle signals: {error}"))
}

/// It would find the end at once, and the run would seem to have succeeded.
fn reads_standard_input(file: &PipelineFile) -> bool {
    let keys = |path: &[&str]| -> Vec<String> {
        let section = file.get(path).unwrap_or_default();
        section.as_record().iter().flat_map(|it| it.iter()).map(|it| it.0.to_owned()).collect()
    };
    let has_a_reader = |stages: &[&str]| {
        keys(stages).iter().any(|stage| {
            let text =
                |key| file.get_as::<String>(&[stages, &[stage, key]].concat()).ok().flatten();
            text("path").is_some_and(|it| it == "-")
                && text("type").is_some_and(|it| it.starts_with("read_"))
        })
    };
    has_a_reader(&["stages"])
        || keys(&["composites"]).iter().any(|it| has_a_reader(&["composites", it, "stages"]))
}

pub async fn run_to_its_end(
    live: &Live,
    signals: &mut Signals,
    grace: Duration,
    on_stop: impl FnOnce(),
) -> Result<(), Failure> {
    tokio::select! {
        result = live.wait() => return judge(&result.map_err(Failure::failed)?),
        () = signals.next() => on_stop(),
    }
    let aborting = async {
        signals.settle().await;
        log::line(Level::Info, "draining; press Ctrl-C again to abort");
        signals.next().await;
        live.abort();
        pending::<Infallible>().await
    };
    let summary = tokio::select! {
        result = live.shutdown(grace) => result.map_err(Failure::failed)?,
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
