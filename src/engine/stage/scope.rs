//! What the stages of one run have in common, and what outlives each of them until the run ends.

use std::any::Any;
use std::sync::{Arc, OnceLock, Weak};

use crate::engine::error::{BoxError, Error, Taker};
use crate::engine::state::Storage;
use crate::sync::{AtomicBool, AtomicU64, Mutex};

/// Something of which a run has one, such as its output files. A stage gets it by
/// [`resource`](super::StageHandle::resource). All methods may block.
pub trait RunResource: Any + Send + Sync {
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

type Search = Box<dyn Fn(&str) -> Vec<String> + Send + Sync>;

#[derive(Default)]
pub(crate) struct RunScope {
    resources: Mutex<Vec<Arc<dyn RunResource>>>,
    /// Why the run is no success, though it may drain.
    pub objection: Mutex<Option<Error>>,
    /// Grows while a destination keeps a stage waiting.
    pub stalls: AtomicU64,
    /// The stages that it began with have been opened.
    pub has_begun: AtomicBool,
    pub undelivered: Arc<Taker>,
    pub storage: OnceLock<Weak<Storage>>,
    /// A stage of a job with an end that has failed, and has stopped alone.
    pub stopped_in_a_job: OnceLock<String>,
    /// For a stage's name, the sources whose items have come to it without a watermark.
    pub unmarked_sources: OnceLock<Search>,
    /// The same for the sources of its tables that a stop has cut short.
    pub cut_tables: OnceLock<Search>,
    /// Known before the result, which waits for the tasks to go.
    pub failure: OnceLock<Error>,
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
