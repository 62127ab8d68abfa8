//! Finds the file's problems, and parks the stages that have them.

use teejoin::config;

use super::Editor;
use super::effects::Effects;
use crate::document::outermost;
use crate::protocol::Problem;

impl Editor {
    pub(super) fn note(&mut self, error: &config::Error) {
        let problems = error.problems().iter().map(|problem| {
            let is_its_own = problem.stage().is_none_or(|stage| !stage.contains('/'));
            let inner = problem
                .stage()
                .filter(|_| !is_its_own)
                .map_or_else(String::new, |stage| format!("`{stage}`: "));
            Problem {
                message: self.secrets.hide(&format!("{inner}{}", problem.message())),
                help: problem.help().map(|help| self.secrets.hide(help)),
                stage: problem.stage().map(|stage| outermost(stage).to_owned()),
                setting: problem.setting().filter(|_| is_its_own).map(str::to_owned),
                within: problem.position_in_setting().filter(|_| is_its_own),
            }
        });
        let problems: Vec<_> = problems.collect();
        self.problems.extend(problems);
    }

    /// Parks the stages that have problems, until the rest is sound or no more can be.
    pub(super) async fn check(&mut self) {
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
}
