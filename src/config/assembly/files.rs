//! Keeps a file that a pipeline uses from being written over.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::prepared::Prepared;
use super::spec::StageSpec;
use super::unit::Unit;
use crate::config::Problem;
use crate::extend::HashMap;
use crate::stages::files::place::{Identity, identity};

impl Prepared {
    /// The files that the run needs as they are, each with the words to follow a "which".
    pub fn files_read(&self, units: &BTreeMap<String, Unit>) -> HashMap<Identity, String> {
        let read = units.iter().flat_map(|(name, unit)| {
            unit.reads.iter().map(move |path| (path.clone(), format!("`{name}` reads")))
        });
        let own = self.path.clone().map(|path| (path, "is the pipeline file".to_owned()));
        let stores = self.resources.files().into_iter().map(|path| (path, "is a store".to_owned()));
        let all = read.chain(own).chain(stores);
        all.filter_map(|(path, by)| Some((identity(&path)?, by))).collect()
    }

    /// No file may be written that is also read, or written by another stage.
    pub(super) fn check_files(&self, units: &BTreeMap<String, Unit>) -> Vec<Problem> {
        if units.values().all(|unit| unit.writes.is_empty()) {
            return Vec::new();
        }
        let mut taken = self.files_read(units);
        let stages = self.spec.stages.iter();
        let written = stages
            .flat_map(|stage| units[&stage.name].writes.iter().map(move |path| (stage, path)));
        let clash = |(stage, path): (&StageSpec, &PathBuf)| {
            let by = taken.insert(identity(path)?, format!("`{}` writes too", stage.name))?;
            let why = format!("it would write over `{}`, which {by}", path.display());
            let problem = Problem::of_setting("path", why).with_help("give it a file of its own");
            Some(stage.blame(problem))
        };
        written.filter_map(clash).collect()
    }
}
