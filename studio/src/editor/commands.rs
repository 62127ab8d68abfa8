//! Carries out the page's commands.

use teejoin::record::Record;

use super::Editor;
use crate::numbers::keep_numbers;
use crate::protocol::{Answer, Command};
use crate::session::Outcome;

impl Editor {
    pub(super) async fn carry_out(&mut self, command: Command) -> Outcome<Option<Answer>> {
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
}
