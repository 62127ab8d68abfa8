//! What a page is shown of the file and of its run.

use std::sync::Arc;

use serde_json::json;
use teejoin::RunHandle;
use teejoin::config::Live;

use super::Editor;
use crate::document::outermost;
use crate::numbers::simplify;
use crate::protocol::{Answer, Command, Failure, Link, Run, State, ToPage, Variable};
use crate::sample::Secrets;
use crate::service::ending;
use crate::session::{Outcome, Subject};
use crate::telemetry::Shown;

impl Editor {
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

impl Subject for Editor {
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
        self.carry_out(command).await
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
