//! The builder of a graph. `runtime` adds the methods that run it, and `stages` its sources.

use std::fmt;
use std::sync::Arc;

use super::Draft;
use super::Fusion;
use super::RunResult;
use crate::engine::error::{Error, ErrorKind};
use crate::engine::state::StateStore;
use crate::sync::Mutex;

/// A graph of stages, to be run once.
///
/// ```
/// use teejoin::prelude::*;
///
/// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
/// let p = Pipeline::new();
/// let sum = p.iter(1..=4).map(|n| n * n).fold(0, |sum, n| sum + n);
/// p.run().await?;
/// assert_eq!(sum.get()?, 30);
/// # Ok(()) }
/// ```
pub struct Pipeline {
    pub(crate) draft: Arc<Mutex<Draft>>,
    /// False for the views that handles make of their pipeline.
    owner: bool,
}

impl Pipeline {
    /// An empty pipeline with the default settings.
    pub fn new() -> Self {
        Self { draft: Arc::default(), owner: true }
    }

    pub(crate) fn view(draft: &Arc<Mutex<Draft>>) -> Self {
        Self { draft: Arc::clone(draft), owner: false }
    }

    /// Sets whether adjacent sync stages share a task. The default is [`Fusion::Auto`].
    #[must_use]
    pub fn fusion(self, fusion: Fusion) -> Self {
        self.draft.lock().settings.fusion = fusion;
        self
    }

    /// Sets how many items a pipe holds, unless it has [its own](crate::Flow::capacity) capacity.
    /// The default is 1,024.
    #[must_use]
    pub fn capacity(self, items: usize) -> Self {
        let mut draft = self.draft.lock();
        draft.settings.capacity = items;
        for (_, output) in draft.topology.outputs() {
            output.pipe.credit().set_capacity(output.capacity.unwrap_or(items));
        }
        drop(draft);
        self
    }

    /// Sets how many items the pipe that closes a loop may hold before the run fails. A pipe that
    /// is held back for a signal grows as far, and then blocks. The default is 100,000.
    #[must_use]
    pub fn loop_limit(self, items: usize) -> Self {
        self.draft.lock().settings.loop_limit = items;
        self
    }

    /// The time between routine checkpoints, if a source acknowledges or a stage saves state. The
    /// default is a second. Sources ask for more as they need them.
    #[must_use]
    pub fn checkpoint_interval(self, interval: std::time::Duration) -> Self {
        self.draft.lock().settings.checkpoint_interval = interval;
        self
    }

    /// Keeps the stages' saved states in a store of your own.
    pub fn keep_states_with(&self, store: impl StateStore + 'static) {
        self.draft.lock().store = Some(Arc::new(store));
    }

    /// How many items a pipe holds, unless it has a capacity of its own.
    pub fn default_capacity(&self) -> usize {
        self.draft.lock().settings.capacity
    }

    /// The prefix that the composites being built give to a stage's name, such as `outer/inner/`.
    pub fn name_prefix(&self) -> String {
        self.draft.lock().scope.clone()
    }

    /// Tells how the run ends, also once the pipeline has gone.
    pub fn run_result(&self) -> RunResult {
        RunResult(Arc::clone(&self.draft.lock().ending))
    }

    /// Connects an output to an input by name. Validation compares their item types.
    ///
    /// A port is written `stage.port`, or just `stage` if that has one port on the side in question.
    /// A stage inside a composite is `composite/stage`, and a member of a group `port[0]`.
    pub fn connect(&self, output: impl Into<String>, input: impl Into<String>) {
        let link = (output.into(), input.into());
        self.draft.lock().named_links.push(link);
    }

    /// Leaves the end of the run to whoever has taken the draft.
    pub(crate) fn disown(&mut self) {
        self.owner = false;
    }
}

impl Default for Pipeline {
    fn default() -> Self {
        Self::new()
    }
}

/// Nothing may wait for ever on a pipeline that will never run.
impl Drop for Pipeline {
    fn drop(&mut self) {
        if self.owner {
            let draft = self.draft.lock().take();
            let error = Error::new(ErrorKind::Aborted, "the pipeline was dropped before it ran");
            draft.ending.conclude(&draft.topology, Err(error));
        }
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let draft = self.draft.lock();
        let stages: Vec<_> = draft.topology.nodes.values().map(|node| &node.name).collect();
        f.debug_struct("Pipeline").field("stages", &stages).finish_non_exhaustive()
    }
}
