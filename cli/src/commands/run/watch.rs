//! Applying the file again: at SIGHUP, and with `--watch` each time it is saved.
//!
//! It is the directory that is watched, since many editors save by renaming a new file over the old.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use notify::event::{AccessKind, AccessMode, ModifyKind, RenameMode};
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use teejoin::EditReport;
use teejoin::config::{Live, PipelineFile, printable};
#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;

use super::Arguments;
use crate::failure::Failure;
use crate::log::{self, Level};

/// How long a file must be left alone, if nothing says that its writer has finished.
const SETTLING: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq)]
enum Change {
    Saved,
    /// A `Saved` will follow.
    BeingWritten,
    Unsure,
}

impl Change {
    fn of(kind: EventKind) -> Option<Self> {
        match kind {
            EventKind::Access(AccessKind::Close(AccessMode::Write))
            | EventKind::Modify(ModifyKind::Name(RenameMode::To | RenameMode::Both)) => {
                Some(Self::Saved)
            }
            EventKind::Access(_) | EventKind::Modify(ModifyKind::Metadata(_)) => None,
            EventKind::Modify(ModifyKind::Data(_)) if cfg!(target_os = "linux") => {
                Some(Self::BeingWritten)
            }
            _ => Some(Self::Unsure),
        }
    }
}

pub struct Watch {
    _watcher: RecommendedWatcher,
    /// The last change, and when it was noticed.
    changes: watch::Receiver<(Change, Instant)>,
}

impl Watch {
    pub fn new(path: &Path) -> Result<Self, Failure> {
        Self::start(path).map_err(|error| {
            Failure::failed(format_args!("cannot watch `{}`: {error}", path.display()))
        })
    }

    fn start(path: &Path) -> notify::Result<Self> {
        let paths = link_and_target(path)?;
        let (sender, changes) = watch::channel((Change::Saved, Instant::now()));
        let watched = paths.clone();
        let mut watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            let change = match event {
                Ok(event) if event.paths.iter().any(|path| watched.contains(path)) => {
                    Change::of(event.kind)
                }
                Ok(event) if !event.need_rescan() => None,
                _ => Some(Change::Unsure),
            };
            if let Some(change) = change {
                sender.send_replace((change, Instant::now()));
            }
        })?;
        for directory in paths.iter().filter_map(|path| path.parent()) {
            watcher.watch(directory, RecursiveMode::NonRecursive)?;
        }
        Ok(Self { _watcher: watcher, changes })
    }

    /// Waits for a save, and says when it was noticed.
    async fn next_save(&mut self) -> Instant {
        let mut unsure_since = None;
        loop {
            tokio::select! {
                Ok(()) = self.changes.changed() => match *self.changes.borrow_and_update() {
                    (Change::Saved, noticed) => return noticed,
                    (change, noticed) => unsure_since = (change == Change::Unsure).then_some(noticed),
                },
                () = tokio::time::sleep(SETTLING), if unsure_since.is_some() => {
                    return unsure_since.unwrap_or_else(Instant::now);
                }
                else => std::future::pending().await,
            }
        }
    }
}

/// Each SIGHUP from when it is made. A supervisor sends that to have the file read again.
pub struct Hangups(#[cfg(unix)] Signal);

impl Hangups {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self(
            #[cfg(unix)]
            signal(SignalKind::hangup())?,
        ))
    }

    pub async fn next(&mut self) {
        #[cfg(unix)]
        if self.0.recv().await.is_some() {
            return;
        }
        std::future::pending().await
    }
}

pub async fn follow(
    mut watch: Option<Watch>,
    mut hangups: Hangups,
    live: &Live,
    first: &PipelineFile,
    arguments: &Arguments,
) -> Infallible {
    let path = &arguments.file.path;
    // What the run has, or nothing after a refusal, so that the mended file is answered.
    let mut settled = Some(first.to_string());
    loop {
        let (noticed, is_asked) = tokio::select! {
            Some(noticed) = async { Some(watch.as_mut()?.next_save().await) } => (noticed, false),
            () = hangups.next() => (Instant::now(), true),
        };
        // Some editors remove or empty the file first.
        if !is_asked && !path.metadata().is_ok_and(|metadata| metadata.len() > 0) {
            continue;
        }
        if arguments.file.is_piped() || path.metadata().is_ok_and(|it| !it.is_file()) {
            log::line(Level::Warn, "the file has come through a pipe, and cannot be read again");
            continue;
        }
        let applied = match arguments.file.read() {
            Ok(file) if !is_asked && settled == Some(file.to_string()) => continue,
            Ok(file) => live.apply(&file, arguments.grace).await.map(|report| (file, report)),
            Err(error) => Err(error),
        };
        let (name, ms) = (printable(path.display()), noticed.elapsed().as_secs_f64() * 1e3);
        settled = applied.as_ref().ok().map(|(file, _)| file.to_string());
        match applied {
            Ok((_, report)) => {
                log::line(Level::Info, format_args!("applied `{name}` in {ms:.1} ms"));
                warn_of_undrained(&report, live.summary().lost_by_edit().is_some());
            }
            Err(error) => {
                let why = format!("{error}\n`{name}` was not applied; the old graph stays");
                log::line(Level::Error, why.strip_prefix("error: ").unwrap_or(&why));
            }
        }
    }
}

/// The two differ for a symbolic link. Either may be what an editor replaces.
fn link_and_target(path: &Path) -> std::io::Result<[PathBuf; 2]> {
    let (target, link) = (path.canonicalize()?, std::path::absolute(path)?);
    let directory = link.parent().unwrap_or(&link).canonicalize()?;
    Ok([directory.join(link.file_name().unwrap_or_default()), target])
}

fn warn_of_undrained(report: &EditReport, are_lost: bool) {
    let fate = if are_lost { "lost" } else { "to come again" };
    for stage in report.aborted() {
        let (name, count) =
            (super::in_the_file(stage.name()), stage.interrupted() + stage.undelivered());
        log::line(
            Level::Warn,
            printable(format_args!(
                "`{name}` did not drain within `--grace`; records {fate}: {count}"
            )),
        );
    }
    for name in report.unfinished().iter().map(|name| super::in_the_file(name)) {
        log::line(
            Level::Warn,
            printable(format_args!("`{name}` is busy, and the edit has not reached it yet")),
        );
    }
}
