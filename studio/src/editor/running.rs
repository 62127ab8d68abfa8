//! Starting and stopping the run, and making it follow the file.

use teejoin::config;

use super::Editor;
use crate::document::outermost;
use crate::pace::Pace;
use crate::protocol::{Failure, Problem};
use crate::service::EDIT_DEADLINE;
use crate::session::Outcome;

impl Editor {
    /// Makes the run follow the file, as far as that is harmless or `is_asked` for.
    pub(super) async fn reconcile(&mut self, is_asked: bool) {
        self.check().await;
        (self.is_behind, self.can_apply) = (false, false);
        let Some(running) = self.running().map(|live| live.outline()) else {
            if self.is_on && self.effects.are_harmless() {
                self.start().await;
            }
            return;
        };
        let is_parked = |name: &str| self.exploration.parked.contains(outermost(name));
        let is_whole = self.is_sound && !running.stages().iter().any(|it| is_parked(it.name()));
        let has_changed = self.run_meaning != self.meaning();
        let (now, before) = (&self.effects, &self.run_effects);
        if !is_whole {
            // What is marked says why.
        } else if (now.writes, now.commits()) != (before.writes, before.commits()) {
            self.hold_back("it changes whether records are written: press Stop, and then Start");
        } else if !is_asked && !now.are_harmless_after(before) {
            if !has_changed && now.muted == before.muted {
                return;
            }
            self.can_apply = self.problems.is_empty();
        } else if let Err(why) = self.check_for_writing().await {
            self.hold_back(&why);
        } else if self.edit_run().await {
            return;
        }
        (self.is_behind, self.outline) = (true, running);
    }

    /// Returns whether the run now has the file's graph.
    async fn edit_run(&mut self) -> bool {
        let applied = match self.running().filter(|_| !self.outline.stages().is_empty()) {
            Some(live) => Some(live.apply(&self.explored(), EDIT_DEADLINE).await),
            None => None,
        };
        let may_restart = |error: &config::Error| {
            self.effects.are_harmless()
                && error.problems().iter().all(config::Problem::needs_restart)
        };
        match applied {
            Some(Ok(_)) => {
                (self.run_effects, self.run_meaning) = (self.effects.clone(), self.meaning());
                self.optimizing.run_was_edited();
            }
            Some(Err(error)) if !may_restart(&error) => {
                self.note(&error);
                return false;
            }
            _ if self.effects.are_harmless() => self.start().await,
            _ => self.stop().await,
        }
        true
    }

    fn hold_back(&mut self, why: &str) {
        self.problems.push(Problem { message: self.secrets.hide(why), ..Problem::default() });
    }

    /// With a real sink, only a file that `teejoin run` would take may run.
    async fn check_for_writing(&self) -> Outcome {
        if !self.effects.writes {
            return Ok(());
        }
        let refusal = |why: &str| {
            format!("the output would be incomplete: {why}. Mend that, or mute the sinks")
        };
        if !self.problems.is_empty() {
            return Err(refusal("something is marked"));
        }
        self.registry.check(&self.document.file).await.map(drop).map_err(|error| {
            let first = &error.problems()[0];
            let place = first.stage().map(|stage| format!("`{stage}`: ")).unwrap_or_default();
            refusal(&format!("{place}{}", first.message()))
        })
    }

    /// Ends the run that there is, and begins another if the file can.
    async fn start(&mut self) {
        self.stop().await;
        (self.is_on, self.is_behind, self.refusal) = (true, false, None);
        if !self.is_sound || self.outline.stages().is_empty() {
            return;
        }
        self.pace.send_modify(|pace| pace.is_held = true);
        let file = self.explored();
        match async { self.registry.load(&file).await?.profiled().start().await }.await {
            Ok(live) => {
                (self.live, self.run_number) = (Some(live), self.run_number + 1);
                (self.run_effects, self.run_meaning) = (self.effects.clone(), self.meaning());
                self.note_new_run();
            }
            Err(error) => {
                self.note(&error);
                let first = &error.problems()[0];
                self.refusal = Some(Failure {
                    stage: first.stage().map(str::to_owned),
                    message: first.message().to_owned(),
                });
            }
        }
    }

    /// It aborts, so that no output file is replaced by a part of what it should hold.
    pub(super) async fn stop(&mut self) {
        self.is_on = false;
        if let Some(live) = &self.live {
            live.abort();
            drop(live.wait().await);
        }
    }

    /// Changes the pace, and starts a run if there is none.
    pub(super) async fn go(&mut self, change: impl FnOnce(&mut Pace)) -> Outcome {
        if self.running().is_none() {
            self.check().await;
            self.check_for_writing().await?;
            self.start().await;
        }
        self.pace.send_modify(change);
        match self.refusal.is_some() || (self.is_sound && !self.outline.stages().is_empty()) {
            true => Ok(()),
            false => Err("nothing can run yet: add a source, and mend what is marked".into()),
        }
    }

    /// One step too many must not write everything again.
    pub(super) async fn step(&mut self) -> Outcome {
        if self.is_on && self.live.as_ref().is_some_and(|live| live.has_ended()) {
            return Err("the run has ended: press Start for another, or Stop to step anew".into());
        }
        self.go(|pace| (pace.is_paused, pace.steps) = (true, pace.steps + 1)).await
    }
}
