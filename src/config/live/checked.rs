//! Checking a file, and loading what the check has built.

use std::path::Path;

use crate::config::{Error, Loaded, Outline, PipelineFile, Registry};
use crate::stages::files::place::identity;

impl Registry {
    /// Finds all that is wrong with a file, short of running it. It opens no input, output or
    /// connection.
    pub async fn check(&self, file: &PipelineFile) -> Result<Outline, Error> {
        Ok(self.prepare(file).await?.0.assembly.outline)
    }

    /// Like [`check`](Self::check), but keeps what it has built, to be loaded.
    pub async fn prepare(&self, file: &PipelineFile) -> Result<Checked, Error> {
        Loaded::check(self, file).await.map(Checked)
    }

    /// Checks a file, makes its connections, and builds its pipeline.
    pub async fn load(&self, file: &PipelineFile) -> Result<Loaded, Error> {
        self.prepare(file).await?.load().await
    }
}

/// A file in which [`Registry::prepare`] has found nothing wrong. Nothing outside has been reached.
#[derive(Debug)]
#[must_use = "a pipeline does nothing until it is loaded and started"]
pub struct Checked(Loaded);

impl Checked {
    /// Its stages and links.
    pub fn outline(&self) -> &Outline {
        &self.0.assembly.outline
    }

    /// Refuses a `path` for some other output, such as a profile, if that is the pipeline file, a
    /// store, or a file that a stage reads or writes.
    pub fn check_output(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let (path, units) = (path.as_ref(), &self.0.assembly.units);
        let mut used = self.0.prepared.files_read(units);
        for (name, unit) in units {
            let written = unit.writes.iter().filter_map(|path| identity(path));
            used.extend(written.map(|file| (file, format!("`{name}` writes"))));
        }
        identity(path).and_then(|file| used.remove(&file)).map_or(Ok(()), |by| {
            Err(Error::new(format_args!("cannot write over `{}`, which {by}", path.display())))
        })
    }

    /// Refuses what a start would refuse in the state that it has saved in SQLite. It changes none.
    pub async fn check_state(&self) -> Result<(), Error> {
        #[cfg(feature = "messaging")]
        if let Some((store, name)) = self.0.prepared.resources.open_checkpoints(false).await? {
            let mut states = store.states(&name).await.map_err(Error::new)?;
            // Until it has connected, a stand-in takes the place of such a stage.
            for stage in self.0.prepared.spec.stages.iter().filter(|it| it.info.connects) {
                let is_its = |rest: &str| rest.is_empty() || rest.starts_with('/');
                states.retain(|key, _| !key.strip_prefix(stage.name.as_str()).is_some_and(is_its));
            }
            let checked = self.0.pipeline.check_states(&states);
            return checked.map_err(|error| self.0.prepared.spec.refusal(&error));
        }
        Ok(())
    }

    /// Makes its connections. Only the stages that depend on them are built again.
    pub async fn load(self) -> Result<Loaded, Error> {
        self.0.connect().await
    }
}
