//! From a pipeline to a run. It is the first edit, of a run that has no stages.

use std::sync::Arc;

use super::commit::{Orders, Prepared};
use super::run::Run;
use super::supervisor::Supervisor;
use crate::error::{Error, ErrorKind, Fault};
use crate::graph::{Draft, Pipeline, Topology};

/// Concludes a draft that never gets to run, also when `start` is cancelled.
struct Unlaunched {
    draft: Draft,
    error: Option<Error>,
}

impl Drop for Unlaunched {
    fn drop(&mut self) {
        if let Some(error) = self.error.take() {
            self.draft.ending.conclude(&self.draft.topology, Err(error));
        }
    }
}

pub(super) async fn launch(mut pipeline: Pipeline) -> Result<Arc<Run>, Error> {
    pipeline.disown();
    let cancelled = Error::new(ErrorKind::Aborted, "the pipeline was dropped while it started");
    let mut guard = Unlaunched { draft: pipeline.draft.lock().take(), error: Some(cancelled) };
    let draft = &mut guard.draft;
    let mut faults = draft.check();
    let prepared = Prepared::validate(draft, &mut faults).await;
    let runtime = tokio::runtime::Handle::try_current();
    faults.extend(runtime.is_err().then(|| Fault::of_pipeline("it must start in a tokio runtime")));
    let (Ok(runtime), true) = (runtime, faults.is_empty()) else {
        return Err(guard.error.insert(Error::invalid(faults)).clone());
    };
    let run = Arc::new(Run::new(draft.settings, draft.ending.clone(), runtime));
    let committed = prepared.commit(&run, &Topology::default(), draft, Orders::default());
    guard.error = committed.as_ref().err().cloned();
    committed?;
    tokio::spawn(Supervisor::new(Arc::clone(&run)).supervise());
    Ok(run)
}
