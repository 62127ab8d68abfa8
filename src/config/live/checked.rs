//! Checking a file, and loading what the check has built.

use std::path::Path;

use crate::config::assembly::files::files_read;
use crate::config::assembly::prepared::Prepared;
use crate::config::{Error, Loaded, Outline, PipelineFile, Registry};
use crate::stages::files::place::identity;

impl Registry {
    /// Finds all that is wrong with a file, short of running it. It opens no input, output or
    /// connection.
    pub async fn check(&self, file: &PipelineFile) -> Result<Outline, Error> {
        Ok(self.prepare(file).await?.built.state.assembly.outline)
    }

    /// Like [`check`](Self::check), but keeps what it has built, to be loaded.
    pub async fn prepare(&self, file: &PipelineFile) -> Result<Checked, Error> {
        let prepared = Prepared::read(file, self, None)?;
        let connects = prepared.connects();
        let built = Loaded::build(self.clone(), file.clone(), prepared)?;
        Ok(Checked { built: built.validate().await?, connects })
    }

    /// Checks a file, makes its connections, and builds its pipeline.
    pub async fn load(&self, file: &PipelineFile) -> Result<Loaded, Error> {
        self.prepare(file).await?.load().await
    }
}

/// A file in which [`Registry::prepare`] has found nothing wrong. Nothing outside has been reached.
#[derive(Debug)]
#[must_use = "a pipeline does nothing until it is loaded and started"]
pub struct Checked {
    built: Loaded,
    /// What has been built has stand-ins, and cannot be run.
    connects: bool,
}

impl Checked {
    /// Its stages and links.
    pub fn outline(&self) -> &Outline {
        &self.built.state.assembly.outline
    }

    /// Refuses a `path` for some other output, such as a profile, if that is the pipeline file, a
    /// store, or a file that a stage reads or writes.
    pub fn check_output(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let (path, state) = (path.as_ref(), &self.built.state);
        let units = &state.assembly.units;
        let mut used = files_read(state.file.path.as_deref(), &state.resources, units);
        for (name, unit) in units {
            let written = unit.writes.iter().filter_map(|path| identity(path));
            used.extend(written.map(|file| (file, format!("`{name}` writes"))));
        }
        identity(path).and_then(|file| used.remove(&file)).map_or(Ok(()), |by| {
            Err(Error::new(format_args!("cannot write over `{}`, which {by}", path.display())))
        })
    }

    /// Makes its connections. Only if it has any is it built again, with those for the stand-ins.
    pub async fn load(self) -> Result<Loaded, Error> {
        if !self.connects {
            return Ok(self.built);
        }
        let (registry, file) = (self.built.registry.clone(), self.built.state.file.clone());
        drop(self);
        let prepared = Prepared::read(&file, &registry, None)?.connect().await?;
        Loaded::build(registry, file, prepared)
    }
}
