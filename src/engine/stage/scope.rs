//! What the stages of one run have in common, and what outlives each of them until the run ends.

use std::any::Any;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use super::StageContext;
use crate::engine::error::{BoxError, Error, ErrorKind};
use crate::sync::{AtomicBool, AtomicU64, Mutex, Ordering};

/// A destination that takes this long keeps the run waiting.
const STALL: Duration = Duration::from_millis(250);

/// Something of which a run has one, such as its output files. All methods may block.
pub(crate) trait RunResource: Any + Send + Sync {
    /// The names of the results that wait for the run's success, each with whether it would take
    /// the place of an older one.
    fn prepared(&self) -> Vec<(String, bool)> {
        Vec::new()
    }

    /// Makes all those results appear, or none. The run has succeeded.
    fn publish(&self) -> Result<(), BoxError> {
        Ok(())
    }

    /// Discards what was not published, before the run's result appears.
    fn release(&self) {}
}

#[derive(Default)]
pub(crate) struct RunScope {
    resources: Mutex<Vec<Arc<dyn RunResource>>>,
    /// Why the run is no success, though it may drain.
    objection: Mutex<Option<Error>>,
    /// Grows while a destination keeps a stage waiting.
    pub stalls: AtomicU64,
    /// The parts of the graph in which a source has sent one message alone.
    #[cfg(feature = "messaging")]
    pub parts_on_trial: Mutex<std::collections::HashSet<usize>>,
    /// The stages that it began with have been opened.
    pub has_begun: AtomicBool,
}

impl RunScope {
    /// The run's one `R`, which the first call makes.
    pub fn resource<R: RunResource + Default>(&self) -> Arc<R> {
        let mut resources = self.resources.lock();
        let as_any = |resource| Arc::clone(resource) as Arc<dyn Any + Send + Sync>;
        let found = resources.iter().find_map(|resource| as_any(resource).downcast().ok());
        found.unwrap_or_else(|| {
            let resource = Arc::new(R::default());
            resources.push(Arc::clone(&resource) as _);
            resource
        })
    }

    /// Awaits a call to a destination. One that hangs counts as a stall, as one that fails does.
    #[cfg_attr(not(any(feature = "messaging", feature = "postgres")), allow(dead_code))]
    pub async fn call<T>(&self, call: impl Future<Output = T>) -> T {
        let mut call = pin!(call);
        loop {
            match tokio::time::timeout(STALL, &mut call).await {
                Ok(answer) => return answer,
                Err(_) => self.stalls.fetch_add(1, Ordering::Relaxed),
            };
        }
    }

    pub fn resources(&self) -> Vec<Arc<dyn RunResource>> {
        self.resources.lock().clone()
    }

    pub fn objection(&self) -> Option<Error> {
        self.objection.lock().clone()
    }

    pub fn release(&self) {
        let resources = std::mem::take(&mut *self.resources.lock());
        resources.iter().for_each(|resource| resource.release());
    }
}

#[cfg_attr(not(feature = "config"), allow(dead_code))]
impl StageContext {
    /// The run's one `R`. It is there from `on_validate` on, also for the stages of an edit.
    pub(crate) fn resource<R: RunResource + Default>(&self) -> Arc<R> {
        self.cell().scope.resource()
    }

    /// For `on_open`: whether an edit adds the stage. A peer that is down then refuses the edit,
    /// where at the start of a run it may be waited for.
    pub(crate) fn is_added_by_edit(&self) -> bool {
        self.cell().scope.has_begun.load(Ordering::Relaxed)
    }

    /// Lets the run go on, but makes it end as [`ErrorKind::Incomplete`], with no file replaced.
    /// The first reason is kept.
    pub(crate) fn fail_at_end(&self, why: impl std::fmt::Display) {
        self.fail_at_end_for(self.name(), why);
    }

    /// The same, in the name of another stage.
    pub(crate) fn fail_at_end_for(&self, stage: &str, why: impl std::fmt::Display) {
        let error = Error::new(ErrorKind::Incomplete, format!("stage `{stage}`: {why}"));
        self.cell().scope.objection.lock().get_or_insert(error.at(stage));
    }
}
