//! Optimise and Export: the file as it would be saved, rewritten by the profile of its latest run.

use std::num::NonZero;
use std::path::Path;

use teejoin::config::{self, Outline, PipelineFile, Profile};
use teejoin::optimize::{Generator, Optimizer, Plan, Rust};
use teejoin::record::{Record, Value};

use super::Editor;
use crate::document::{Document, outermost};
use crate::protocol::{
    Answer, Basis, Change, Diagram, Export, Mark, MarkedStage, Proposal, Rewrite,
};
use crate::sample::Secrets;
use crate::session::Outcome;

const MOST_CORES: usize = 1024;

#[derive(Default)]
pub(super) struct Optimizing {
    /// The meaning of the file that the latest run began with, unless that run has been edited.
    profiled: Option<Value>,
    was_slowed: bool,
    was_muted: bool,
    offer: Option<Offer>,
    offers_made: u64,
}

/// The latest proposal.
struct Offer {
    made_from: String,
    file: PipelineFile,
}

impl Optimizing {
    /// Its profile is now a mixture of two pipelines.
    pub fn run_was_edited(&mut self) {
        self.profiled = None;
    }
}

impl Editor {
    pub(super) fn note_new_run(&mut self) {
        self.optimizing.profiled = self.meaning();
        self.optimizing.was_slowed = self.pace.borrow().per_second.is_some();
        self.optimizing.was_muted = !self.exploration.muted.is_empty();
    }

    pub(super) fn note_pace(&mut self) {
        let pace = *self.pace.borrow();
        self.optimizing.was_slowed |=
            self.running().is_some() && (pace.is_paused || pace.per_second.is_some());
    }

    /// The plan, with the profile if that has guided it.
    async fn plan(
        &self,
        configure: impl Fn(Optimizer) -> Optimizer,
    ) -> Outcome<(Plan, Basis, Option<Profile>)> {
        let file = &self.document.file;
        let optimizer = || configure(Optimizer::new(&self.registry));
        let Optimizing { profiled, was_slowed, was_muted, .. } = &self.optimizing;
        let basis = match &self.live {
            None => Basis::None,
            Some(_) if *profiled != self.meaning() => Basis::Stale,
            Some(live) => {
                let profile = live.profile();
                match optimizer().profile(profile.clone()).optimize(file).await {
                    Ok(plan) => {
                        let basis = Basis::Used { slowed: *was_slowed, muted: *was_muted };
                        return Ok((plan, basis, Some(profile)));
                    }
                    // If the fault is the file's, the attempt below reports it.
                    Err(error) => Basis::Refused { reason: self.secrets.hide(&describe(&error)) },
                }
            }
        };
        let plan = optimizer().optimize(file).await.map_err(|error| describe(&error))?;
        Ok((plan, basis, None))
    }

    pub(super) async fn propose(&mut self, cores: Option<usize>) -> Outcome<Answer> {
        let own = || std::thread::available_parallelism().map_or(1, NonZero::get).min(MOST_CORES);
        let cores = cores.unwrap_or_else(own);
        if !(1..=MOST_CORES).contains(&cores) {
            return Err(format!("the number of cores is from 1 to {MOST_CORES}"));
        }
        // A plan has stand-ins for these, with which the file must never run.
        let text = self.document.file.to_string();
        let mut unset = self.document.file.environment().into_iter().map(|(name, _)| name);
        if let Some(name) = unset.find(|name| text.contains(&format!("${{{name}}}"))) {
            return Err(format!("`{name}` is not set: open the studio with `--set {name}=..`"));
        }
        let (plan, basis, profile) = self.plan(|optimizer| optimizer.cores(cores)).await?;
        let changes = plan.changes().iter().map(|change| Rewrite {
            stages: change.stages().iter().map(|stage| outermost(stage).to_owned()).collect(),
            explanation: self.secrets.hide(change.explanation()),
            gain: self.secrets.hide(change.gain()),
        });
        let changes: Vec<_> = changes.collect();
        let (old, new) = (
            &self.document,
            &Document::new(plan.file().clone(), None).map_err(|error| error.to_string())?,
        );
        let proposal = Proposal {
            number: self.optimizing.offers_made + 1,
            cores,
            basis,
            profile: profile.map(|profile| without_secrets(profile.to_string(), &self.secrets)),
            before: self.diagram(old, &self.outline, new, Mark::Removed, &changes),
            after: self.diagram(new, plan.outline(), old, Mark::Added, &changes),
            changes,
        };
        self.optimizing.offers_made = proposal.number;
        self.optimizing.offer = Some(Offer { made_from: text, file: plan.file().clone() });
        Ok(Answer::Proposal(Box::new(proposal)))
    }

    /// The stages of `document`, with `if_absent` on those that `other` lacks.
    fn diagram(
        &self,
        document: &Document,
        outline: &Outline,
        other: &Document,
        if_absent: Mark,
        changes: &[Rewrite],
    ) -> Diagram {
        let ((stages, links), others) =
            (document.draw(&self.registry, outline), other.section("stages"));
        let stages = stages.into_iter().filter_map(|stage| {
            let own = stage.settings?;
            let is_named = changes.iter().any(|change| change.stages.contains(&stage.name));
            let mark = match others.get(&stage.name) {
                None => Some(if_absent),
                Some(other) if but_inputs(other) != but_inputs(&own) => Some(Mark::Changed),
                // A stage whose neighbour has moved has new inputs too.
                Some(other) => (is_named && *other != own).then_some(Mark::Moved),
            };
            Some(MarkedStage { name: stage.name, type_name: stage.type_name, mark })
        });
        Diagram { stages: stages.collect(), links }
    }

    pub(super) async fn adopt(&mut self, proposal: u64, changes: Vec<Change>) -> Outcome {
        let offer = self.optimizing.offer.as_ref();
        let offer = offer
            .filter(|_| proposal == self.optimizing.offers_made)
            .ok_or("that is not the latest proposal: optimise again")?;
        if offer.made_from != self.document.file.to_string() {
            return Err("the file has changed since this was proposed: optimise again".into());
        }
        let before = self.meaning();
        self.document.replace(offer.file.clone(), changes)?;
        // As a live edit, it would send the records under way through a part of each graph.
        if self.running().is_some() && self.meaning() != before {
            self.stop().await;
            self.is_on = self.effects.are_harmless();
        }
        Ok(())
    }

    pub(super) async fn export(&self, Export { folder, teejoin_path }: Export) -> Outcome<Answer> {
        let folder = std::path::absolute(folder).map_err(|_| "give the folder a name")?;
        let mut rust = Rust::new(&folder.file_name().unwrap_or_default().to_string_lossy());
        if let Some(path) = teejoin_path {
            rust = rust.teejoin_path(path);
        }
        let (plan, basis, _) = self.plan(|optimizer| optimizer.for_compiling()).await?;
        let project = rust.generate(&plan).map_err(|error| describe(&error))?;
        project.write_to(&folder).map_err(|error| describe(&error))?;
        let shown = |path: &Path| self.secrets.hide(&path.display().to_string());
        Ok(Answer::Exported {
            folder: shown(&folder),
            files: project.files().map(|(path, _)| shown(path)).collect(),
            notices: project.notices().iter().map(|notice| self.secrets.hide(notice)).collect(),
            basis,
        })
    }
}

/// One problem a line.
fn describe(error: &config::Error) -> String {
    let lines = error.problems().iter().map(|problem| match problem.stage() {
        Some(stage) => format!("`{stage}`: {}", problem.message()),
        None => problem.message().to_owned(),
    });
    lines.collect::<Vec<_>>().join("\n")
}

fn but_inputs(settings: &Value) -> Option<Record> {
    let mut settings = settings.as_record()?.clone();
    settings.remove("inputs");
    Some(settings)
}

/// Only texts are searched, so that a secret of digits does not break a number.
fn without_secrets(json: String, secrets: &Secrets) -> String {
    fn hide(json: serde_json::Value, secrets: &Secrets) -> serde_json::Value {
        use serde_json::Value::{Array, Object, String};
        match json {
            String(text) => secrets.hide(&text).into(),
            Array(items) => items.into_iter().map(|item| hide(item, secrets)).collect(),
            Object(fields) => fields
                .into_iter()
                .map(|(name, value)| (secrets.hide(&name), hide(value, secrets)))
                .collect(),
            other => other,
        }
    }
    match serde_json::from_str(&json) {
        Ok(parsed) => format!("{:#}\n", hide(parsed, secrets)),
        Err(_) => secrets.hide(&json),
    }
}
