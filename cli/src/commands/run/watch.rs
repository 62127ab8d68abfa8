//! `--watch`: applying the file each time it is saved.
//!
//! It is the directory that is watched, since many editors save by renaming a new file over the old.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use notify::event::{AccessKind, AccessMode, ModifyKind, RenameMode};
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use teejoin::EditReport;
use teejoin::config::{Live, PipelineFile, printable};
use tokio::sync::watch;

use super::Arguments;
use crate::failure::Failure;
use crate::terminal::{say, say_lines};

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

    pub async fn follow(
        mut self,
        live: &Live,
        first: &PipelineFile,
        arguments: &Arguments,
    ) -> Infallible {
        let path = &arguments.file.path;
        // What the run has, or nothing after a refusal, so that the mended file is answered.
        let mut settled = Some(first.to_string());
        loop {
            let noticed = self.next_save().await;
            // Some editors remove or empty the file first.
            if !path.metadata().is_ok_and(|metadata| metadata.len() > 0) {
                continue;
            }
            let applied = match arguments.file.read() {
                Ok(file) if settled == Some(file.to_string()) => continue,
                Ok(file) => live.apply(&file, arguments.grace).await.map(|report| (file, report)),
                Err(error) => Err(error),
            };
            let (name, ms) = (printable(path.display()), noticed.elapsed().as_secs_f64() * 1e3);
            settled = applied.as_ref().ok().map(|(file, _)| file.to_string());
            match applied {
                Ok((_, report)) => {
                    arguments.note(format_args!("applied `{name}` in {ms:.1} ms"));
                    warn_of_undrained(&report, live.summary().lost_by_edit().is_some());
                }
                Err(error) => say_lines(format_args!(
                    "{error}\n`{name}` was not applied; the old graph stays"
                )),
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
        say(format_args!(
            "warning: `{name}` did not drain within `--grace`; records {fate}: {count}"
        ));
    }
    for name in report.unfinished().iter().map(|name| super::in_the_file(name)) {
        say(format_args!("warning: `{name}` is busy, and the edit has not reached it yet"));
    }
}
