//! What the editor knows of its file and of the run.

use std::io;
use std::path::PathBuf;

use teejoin::config::{Live, Outline, PipelineFile, Registry};
use teejoin::record::Value;
use tokio::sync::watch;

use super::effects::Effects;
use super::exploration::Exploration;
use super::optimizing::Optimizing;
use crate::document::Document;
use crate::pace::Pace;
use crate::protocol::{Failure, Problem};
use crate::sample::Secrets;

const FIRST_SPEED: f64 = 30.0;

pub(crate) struct Editor {
    pub(super) registry: Registry,
    pub(super) document: Document,
    pub(super) secrets: Secrets,
    pub(super) exploration: Exploration,
    pub(super) pace: watch::Sender<Pace>,
    pub(super) outline: Outline,
    pub(super) problems: Vec<Problem>,
    /// Without its parked stages, the file can run.
    pub(super) is_sound: bool,
    /// The run lacks a change of the file.
    pub(super) is_behind: bool,
    /// That change waits only for the user's word.
    pub(super) can_apply: bool,
    /// Of the file as it is, and of the latest run.
    pub(super) effects: Effects,
    pub(super) run_effects: Effects,
    /// The [meaning](Self::meaning) of the file that the run has.
    pub(super) run_meaning: Option<Value>,
    /// The old and the new name of each stage that has been renamed.
    pub(super) renames: Vec<(String, String)>,
    /// Kept after its end, for its metrics.
    pub(super) live: Option<Live>,
    pub(super) run_number: u64,
    /// The user has started it and not stopped it, so a change may replay a run that has ended.
    pub(super) is_on: bool,
    pub(super) refusal: Option<Failure>,
    pub(super) is_new: bool,
    pub(super) optimizing: Optimizing,
}

impl Editor {
    pub fn new(registry: Registry, file: &PipelineFile, path: Option<PathBuf>) -> io::Result<Self> {
        let pace = watch::Sender::new(Pace { per_second: Some(FIRST_SPEED), ..Pace::default() });
        Ok(Self {
            registry,
            // A file's stages may write, so it waits to be started.
            is_on: path.is_none(),
            document: Document::new(file.clone().sealed(), path)?,
            secrets: Secrets::new(file.environment()),
            exploration: Exploration::new(&pace),
            pace,
            outline: Outline::default(),
            problems: Vec::new(),
            is_sound: false,
            is_behind: false,
            can_apply: false,
            effects: Effects::default(),
            run_effects: Effects::default(),
            run_meaning: None,
            renames: Vec::new(),
            live: None,
            run_number: 0,
            refusal: None,
            is_new: true,
            optimizing: Optimizing::default(),
        })
    }

    pub(super) fn explored(&self) -> PipelineFile {
        let file = self.document.file.clone().with_load_options(self.exploration.options());
        self.document.path.iter().fold(file, PipelineFile::with_path)
    }

    pub(super) fn running(&self) -> Option<&Live> {
        self.live.as_ref().filter(|live| self.is_on && !live.has_ended())
    }

    /// All of the file that a run depends on.
    pub(super) fn meaning(&self) -> Option<Value> {
        let mut all = self.document.file.get(&[])?.as_record()?.clone();
        all.remove("layout");
        Some(all.into())
    }
}
