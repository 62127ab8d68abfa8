//! A file, and the run that follows it.
//!
//! The file takes every change. A stage with a problem is parked, unless it is running: then the run
//! stays as it is until the problem has been mended. Whatever has [`Effects`] waits for the user.

mod effects;
mod optimizing;
mod running;

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;
use teejoin::RunHandle;
use teejoin::config::{self, __Exploration as Exploration, Live, Outline, PipelineFile, Registry};
use teejoin::record::{Record, Value};
use tokio::sync::watch;

use crate::document::Document;
use crate::numbers::{keep_numbers, simplify};
use crate::pace::{self, Pace};
use crate::protocol::{Answer, Command, Failure, Link, Problem, Run, State, ToPage, Variable};
use crate::sample::Secrets;
use crate::service::ending;
use crate::session::{Outcome, Subject};
use crate::telemetry::Shown;
use effects::Effects;
use optimizing::Optimizing;

const FIRST_SPEED: f64 = 30.0;

pub(crate) struct Workbench {
    registry: Registry,
    document: Document,
    secrets: Secrets,
    exploration: Exploration,
    pace: watch::Sender<Pace>,
    outline: Outline,
    problems: Vec<Problem>,
    /// Without its parked stages, the file can run.
    is_sound: bool,
    /// The run lacks a change of the file.
    is_behind: bool,
    /// That change waits only for the user's word.
    can_apply: bool,
    /// Of the file as it is, and of the latest run.
    effects: Effects,
    run_effects: Effects,
    /// The [meaning](Self::meaning) of the file that the run has.
    run_meaning: Option<Value>,
    /// The old and the new name of each stage that has been renamed.
    renames: Vec<(String, String)>,
    /// Kept after its end, for its metrics.
    live: Option<Live>,
    run_number: u64,
    /// The user has started it and not stopped it, so a change may replay a run that has ended.
    is_on: bool,
    refusal: Option<Failure>,
    is_new: bool,
    optimizing: Optimizing,
}

fn outermost(name: &str) -> &str {
    name.split('/').next().unwrap_or(name)
}

impl Workbench {
    pub fn new(registry: Registry, file: &PipelineFile, path: Option<PathBuf>) -> io::Result<Self> {
        let pace = watch::Sender::new(Pace { per_second: Some(FIRST_SPEED), ..Pace::default() });
        Ok(Self {
            registry,
            // A file's stages may write, so it waits to be started.
            is_on: path.is_none(),
            document: Document::new(file.__sealed(), path)?,
            secrets: Secrets::new(file.__environment()),
            exploration: Exploration {
                parked: BTreeSet::new(),
                muted: BTreeSet::new(),
                writes: false,
                commits: false,
                pace: pace::gates(&pace),
            },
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

    fn explored(&self) -> PipelineFile {
        self.document.file.__explored(self.exploration.clone(), self.document.path.clone())
    }

    fn running(&self) -> Option<&Live> {
        self.live.as_ref().filter(|live| self.is_on && !live.has_ended())
    }

    fn note(&mut self, error: &config::Error) {
        let problems = error.problems().iter().map(|problem| {
            let (setting, within) = problem.__setting();
            let is_its_own = problem.stage().is_none_or(|stage| !stage.contains('/'));
            let inner = problem
                .stage()
                .filter(|_| !is_its_own)
                .map_or_else(String::new, |stage| format!("`{stage}`: "));
            Problem {
                message: self.secrets.hide(&format!("{inner}{}", problem.message())),
                help: problem.help().map(|help| self.secrets.hide(help)),
                stage: problem.stage().map(|stage| outermost(stage).to_owned()),
                setting: setting.filter(|_| is_its_own).map(str::to_owned),
                within: within.filter(|_| is_its_own),
            }
        });
        let problems: Vec<_> = problems.collect();
        self.problems.extend(problems);
    }

    /// Parks the stages that have problems, until the rest is sound or no more can be.
    async fn check(&mut self) {
        self.problems.clear();
        self.exploration.parked.clear();
        self.is_sound = loop {
            match self.registry.check(&self.explored()).await {
                Ok(outline) => {
                    self.outline = outline;
                    break true;
                }
                Err(error) => self.note(&error),
            }
            let before = self.exploration.parked.len();
            self.exploration
                .parked
                .extend(self.problems.iter().filter_map(|problem| problem.stage.clone()));
            if self.exploration.parked.len() == before
                || self.problems.iter().any(|problem| problem.stage.is_none())
            {
                break false;
            }
        };
        let Self { document, outline, registry, exploration, .. } = self;
        self.effects = Effects::of(document, outline, registry, &exploration.muted);
        (exploration.writes, exploration.commits) = (self.effects.writes, self.effects.commits());
    }

    /// A mute follows its sink through a rename, and through the undoing of one.
    fn follow_renames(&mut self, before: &Record) {
        let (now, muted) = (self.document.section("stages"), &mut self.exploration.muted);
        let has_gone = |name| before.get(name).is_some() && now.get(name).is_none();
        let has_come = |name| before.get(name).is_none() && now.get(name).is_some();
        for (from, to) in self.renames.iter().flat_map(|(old, new)| [(old, new), (new, old)]) {
            if has_gone(from) && has_come(to) && muted.remove(from) {
                muted.insert(to.clone());
            }
        }
    }

    /// All of the file that a run depends on.
    fn meaning(&self) -> Option<Value> {
        let mut all = self.document.file.get(&[])?.as_record()?.clone();
        all.remove("layout");
        Some(all.into())
    }

    fn status(&self) -> (Run, Option<Failure>) {
        match (&self.refusal, self.live.as_ref().filter(|_| self.is_on).map(|live| ending(live))) {
            (Some(refusal), _) if self.is_on => (Run::Failed, Some(refusal.clone())),
            // It was ended to make way for one that cannot begin yet.
            (_, Some(Some(_))) if !self.is_sound || self.outline.stages().is_empty() => {
                (Run::Stopped, None)
            }
            (_, Some(Some(ending))) => ending,
            (_, Some(None)) => {
                (if self.pace.borrow().is_paused { Run::Paused } else { Run::Running }, None)
            }
            (_, None) => (Run::Stopped, None),
        }
    }
}

impl Subject for Workbench {
    fn hello(&self) -> Arc<str> {
        let types = self
            .registry
            .types()
            .filter(|info| !["input", "output"].contains(&info.name()))
            .map(|info| {
                json!({
                    "name": info.name(), "family": info.family(), "description": info.description(),
                    "inputs": info.inputs(), "outputs": info.outputs(), "schema": info.schema(),
                })
            });
        ToPage::Hello {
            mode: "file",
            editable: true,
            types: types.collect(),
            options: self.registry.options_schema(),
        }
        .encode()
    }

    fn state(&self) -> State {
        let (document, (run, mut failure)) = (&self.document, self.status());
        let (mut stages, links) = document.draw(&self.registry, &self.outline);
        stages
            .iter_mut()
            .for_each(|stage| stage.muted = self.exploration.muted.contains(&stage.name));
        if let Some(Failure { stage, message }) = &mut failure {
            (*stage, *message) = (
                stage.as_deref().map(|stage| outermost(stage).to_owned()),
                self.secrets.hide(message),
            );
        }
        let flat_links = self.outline.links().iter().map(|link| Link {
            from: link.producer().to_owned(),
            output: link.output().to_owned(),
            to: link.consumer().to_owned(),
            input: link.input().to_owned(),
        });
        State {
            file: document.path.as_ref().map(|path| path.display().to_string()),
            unsaved: document.is_unsaved(),
            can_undo: !document.earlier.is_empty(),
            can_redo: !document.undone.is_empty(),
            stages,
            links,
            flat_links: flat_links.collect(),
            layout: document.section("layout"),
            problems: self.problems.clone(),
            behind: self.is_behind && self.running().is_some(),
            can_apply: self.can_apply && self.is_behind && self.running().is_some(),
            is_trial: self.running().is_some()
                && self.run_effects.has_contacts()
                && !self.run_effects.commits(),
            run,
            failure,
            run_number: self.run_number,
            speed: self.pace.borrow().per_second,
        }
    }

    fn run(&self) -> Option<(RunHandle, u64, Vec<Shown>)> {
        let live = self.live.as_ref()?;
        let outline = live.outline();
        let stages = outline.stages().iter().map(|stage| {
            let ports = stage.outputs().iter().map(String::as_str).chain(["errors"]);
            Shown {
                outputs: ports
                    .map(|port| (port.to_owned(), live.pipes_of(stage.name(), port)))
                    .collect(),
                name: stage.name().to_owned(),
            }
        });
        Some((live.handle(), self.run_number, stages.collect()))
    }

    async fn obey(&mut self, command: Command) -> Outcome<Option<Answer>> {
        let stages = self.document.section("stages");
        let is_mute = matches!(command, Command::Mute { .. });
        let before = (self.meaning(), self.exploration.muted.clone());
        match command {
            Command::Edit { changes } => {
                let renamed = changes.iter().filter_map(|change| match &change.path[..] {
                    [section, old] if section == "stages" => {
                        Some((old.clone(), change.rename.clone()?))
                    }
                    _ => None,
                });
                let renamed: Vec<_> = renamed.collect();
                self.document.edit(changes)?;
                self.renames.extend(renamed);
            }
            Command::Apply => self.reconcile(true).await,
            Command::Undo => self.document.undo(),
            Command::Redo => self.document.redo(),
            Command::Start => self.go(|pace| pace.is_paused = false).await?,
            Command::Pause => self.pace.send_modify(|pace| pace.is_paused = true),
            Command::Step => self.step().await?,
            Command::Stop => self.stop().await,
            Command::Speed { per_second }
                if per_second.is_none_or(|rate| (0.01..=1e9).contains(&rate)) =>
            {
                self.pace.send_modify(|pace| pace.per_second = per_second);
            }
            Command::Speed { .. } => {
                return Err("the speed is from 0.01 to a billion records a second".into());
            }
            Command::Mute { stage, muted: false } => drop(self.exploration.muted.remove(&stage)),
            Command::Mute { stage, muted: true } => {
                let (stages, _) = self.document.draw(&self.registry, &self.outline);
                if !stages.iter().any(|sink| sink.name == stage && sink.outputs.len() == 1) {
                    return Err(format!("there is no sink `{stage}`"));
                }
                self.exploration.muted.insert(stage);
            }
            Command::Save { name } => self.document.save(name)?,
            Command::Optimize { cores } => return self.propose(cores).await.map(Some),
            Command::Adopt { proposal, changes } => self.adopt(proposal, changes).await?,
            Command::Export(export) => return self.export(export).await.map(Some),
            Command::Variable { name, mut value } => {
                let live = self.running().ok_or("variables can be set only while it runs")?;
                let old = live.variables().into_iter().find(|variable| variable.name() == name);
                old.iter().for_each(|old| keep_numbers(old.value(), &mut value));
                live.set_variable(&name, value)
                    .await
                    .map_err(|error| error.problems()[0].message().to_owned())?;
            }
            Command::Steer { .. } | Command::Capacity { .. } => {
                return Err("change the file instead".into());
            }
        }
        self.note_pace();
        self.follow_renames(&stages);
        if (self.meaning(), self.exploration.muted.clone()) != before {
            self.reconcile(false).await;
        }
        if is_mute && self.is_behind && self.exploration.muted != before.1 {
            self.exploration.muted = before.1;
            self.reconcile(false).await;
            return Err("the run cannot take that now: stop it first".into());
        }
        Ok(None)
    }

    async fn refresh(&mut self) {
        if std::mem::take(&mut self.is_new) {
            self.reconcile(false).await;
        }
    }

    fn release(&self) {
        self.pace.send_if_modified(|pace| std::mem::take(&mut pace.is_held));
    }

    fn variables(&self) -> Vec<Variable> {
        let shown = self.live.iter().flat_map(Live::variables).map(|variable| {
            let mut whole = variable.value().clone();
            simplify(&mut whole);
            let value = self.secrets.shown(&whole);
            // What has been cut or hidden must not be written back.
            let mutable = variable.is_mutable() && value == whole;
            Variable {
                name: variable.name().to_owned(),
                kind: variable.kind().to_owned(),
                mutable,
                value,
            }
        });
        shown.collect()
    }

    fn secrets(&self) -> Secrets {
        self.secrets.clone()
    }
}
