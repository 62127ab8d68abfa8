//! Ways to run a file other than as it is written.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use crate::Flow;
use crate::record::Record;

type Insert = dyn Fn(Flow<Record>) -> Flow<Record> + Send + Sync;

/// How an editor or a trial run departs from a file, by
/// [`with_load_options`](crate::config::PipelineFile::with_load_options).
///
/// ```
/// use teejoin::config::{LoadOptions, PipelineFile, Registry};
///
/// # #[tokio::main] async fn main() -> Result<(), teejoin::config::Error> {
/// let text = "version: 1
/// stages:
///   source: { type: values, records: [{ n: 1 }] }
///   unfed: { type: discard }";
/// let file = PipelineFile::parse("new.yaml", text)?;
/// let file = file.with_load_options(LoadOptions::new().unfinished());
/// assert_eq!(Registry::new().check(&file).await?.stages().len(), 1);
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct LoadOptions {
    pub(crate) is_unfinished: bool,
    pub(crate) fails_at_end: bool,
    pub(crate) is_trial: bool,
    pub(crate) left_out: BTreeSet<String>,
    pub(crate) left_out_types: BTreeSet<String>,
    pub(crate) muted: BTreeSet<String>,
    pub(crate) muted_types: BTreeSet<String>,
    pub(crate) after_sources: Option<Arc<Insert>>,
}

impl LoadOptions {
    /// The file as it is written.
    pub fn new() -> Self {
        Self::default()
    }

    /// For a file that is still being written, whose every stage is to be looked at.
    ///
    /// A stage that nothing feeds is left out. An output that nothing reads is drained, so that it
    /// can be tapped, and so is `errors`. No stage takes over the work of the next. An edit that
    /// would leave a part of the run in an output file needs a restart, even if the run is endless.
    pub fn unfinished(self) -> Self {
        Self { is_unfinished: true, ..self }
    }

    /// Whether an [`unfinished`](Self::unfinished) file's run fails for a drained error that would
    /// have ended any other. It does so at its end, or at once if a source would acknowledge the record.
    pub fn fail_at_end(self, fails_at_end: bool) -> Self {
        Self { fails_at_end, ..self }
    }

    /// Whether sources acknowledge and states are stored, as they do by default. It is read when
    /// the file is loaded.
    pub fn commit(self, commits: bool) -> Self {
        Self { is_trial: !commits, ..self }
    }

    /// Leaves out a stage of the section `stages`, unread, and the links from it.
    pub fn leave_out(mut self, stage: impl Into<String>) -> Self {
        self.left_out.insert(stage.into());
        self
    }

    /// Leaves out each stage that has this type, or whose composite has such a stage.
    pub fn leave_out_type(mut self, type_name: impl Into<String>) -> Self {
        self.left_out_types.insert(type_name.into());
        self
    }

    /// Has a sink drop its records, and connect to nothing. Any other stage is left as it is.
    pub fn mute(mut self, sink: impl Into<String>) -> Self {
        self.muted.insert(sink.into());
        self
    }

    /// Mutes each sink of this type.
    pub fn mute_type(mut self, type_name: impl Into<String>) -> Self {
        self.muted_types.insert(type_name.into());
        self
    }

    /// Has `insert` add stages to each output of each source. They count as a part of that source.
    pub fn after_sources(
        self,
        insert: impl Fn(Flow<Record>) -> Flow<Record> + Send + Sync + 'static,
    ) -> Self {
        Self { after_sources: Some(Arc::new(insert)), ..self }
    }
}

impl fmt::Debug for LoadOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoadOptions").finish_non_exhaustive()
    }
}
