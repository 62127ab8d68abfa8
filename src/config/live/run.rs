//! A file's run.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use super::editor::Editor;
use crate::config::{Error, Outline, PipelineFile, Problem, Profile, StageMetrics};
use crate::extend::spawn;
use crate::{EditReport, Running, Summary};

/// A file's pipeline that has started. It derefs to its [`Running`], and dropping it aborts the run.
#[must_use = "dropping this aborts the run"]
pub struct Live {
    pub(super) running: Running,
    pub(super) editor: Arc<Editor>,
}

impl Live {
    /// Makes the run follow a changed file, as one [edit](crate::Edit::apply) with that `deadline`.
    ///
    /// Stages whose settings are the same go on, with their state. The others drain and are replaced.
    ///
    /// # Errors
    ///
    /// If the file is invalid, or the change is one that a run cannot take. Nothing has then
    /// changed, unless the run itself has failed.
    ///
    /// # Cancel safety
    ///
    /// Once it has been polled, the change goes on without it.
    pub async fn apply(
        &self,
        file: &PipelineFile,
        deadline: Duration,
    ) -> Result<EditReport, Error> {
        let (editor, run, file) = (Arc::clone(&self.editor), self.running.handle(), file.clone());
        let applying = spawn(async move { editor.apply(&run, &file, deadline).await });
        applying.await.map_err(Problem::new)?
    }

    /// What its stages with `device: gpu` run on.
    pub fn device(&self) -> crate::kernel::Device {
        self.editor.state.lock().resources.gpu()
    }

    /// The stages and links of the file that it last took.
    pub fn outline(&self) -> Outline {
        self.editor.state.lock().assembly.outline.clone()
    }

    /// Adds up a [`summary`](crate::RunHandle::summary) of this run for each stage of its
    /// [`outline`](Self::outline), in that order.
    pub fn stage_metrics(&self, summary: &Summary) -> Vec<StageMetrics> {
        StageMetrics::measure(&self.editor.state.lock().assembly, summary)
    }

    /// The same, but it also asks each source for its [lag](StageMetrics::lag), and waits up to 2 s.
    pub async fn stage_metrics_with_lag(&self, summary: &Summary) -> Vec<StageMetrics> {
        let mut stages = self.stage_metrics(summary);
        let asking = stages.iter_mut().filter(|stage| stage.is_source()).map(async |stage| {
            let is_its = |node: &str| {
                node.strip_prefix(stage.name())
                    .is_some_and(|it| it.is_empty() || it.starts_with('/'))
            };
            let mut nodes = summary.stages().iter().filter(|node| is_its(node.name()));
            let lag = nodes.find_map(|node| node.custom_metrics::<crate::stages::Lag>())?;
            let (amount, unit) =
                tokio::time::timeout(Duration::from_secs(2), lag.measure()).await.ok()??;
            stage.lag = Some((amount, unit.to_owned()));
            Some(())
        });
        futures::future::join_all(asking).await;
        stages
    }

    /// What has been measured so far. Sizes and fields need [`Loaded::profiled`](crate::config::Loaded::profiled).
    pub fn profile(&self) -> Profile {
        let summary = self.running.summary();
        Profile::measure(
            &self.editor.state.lock().assembly,
            &summary,
            self.editor.probes.as_deref(),
        )
    }

    /// What a [tap](crate::RunHandle::tap) or a [`Summary`] calls the pipes of a
    /// stage's output. Only `errors` can have none, or several.
    pub fn pipes_of(&self, stage: &str, output: &str) -> Vec<String> {
        let state = self.editor.state.lock();
        state
            .assembly
            .units
            .get(stage)
            .into_iter()
            .flat_map(|it| it.ports_of(output))
            .cloned()
            .collect()
    }
}

impl Deref for Live {
    type Target = Running;

    fn deref(&self) -> &Running {
        &self.running
    }
}

impl fmt::Debug for Live {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Live").field(&self.running).finish()
    }
}
