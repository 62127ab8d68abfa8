//! How a run ended. It exists from the start, for the handles that outlive the run.

use std::sync::{Arc, OnceLock};

use tokio::sync::Notify;

use super::{Node, NodeKind, StageId, Topology};
use crate::engine::error::Error;
use crate::engine::stage::RunScope;

#[derive(Default)]
pub(crate) struct Ending {
    result: OnceLock<Result<(), Error>>,

    known: Notify,
    pub scope: Arc<RunScope>,
}

impl Ending {
    pub fn get(&self) -> Option<Result<(), Error>> {
        self.result.get().cloned()
    }

    pub async fn wait(&self) -> Result<(), Error> {
        self.wait_for(Self::get).await
    }

    pub fn failure(&self) -> Option<Error> {
        self.scope.failure.get().cloned().or_else(|| self.get()?.err())
    }

    pub async fn wait_for_failure(&self) -> Error {
        self.wait_for(Self::failure).await
    }

    async fn wait_for<T>(&self, look: fn(&Self) -> Option<T>) -> T {
        loop {
            let known = self.known.notified();
            if let Some(found) = look(self) {
                return found;
            }
            known.await;
        }
    }

    pub fn announce_failure(&self, cause: &Error) {
        self.scope.failure.get_or_init(|| cause.clone());
        self.known.notify_waiters();
    }

    /// Closes the senders, ends the receivers and publishes the result. The first call wins.
    pub fn conclude(&self, topology: &Topology, result: Result<(), Error>) {
        // First, for the callers of the requests that are dropped with the pipes.
        if let (None, Err(cause)) = (self.result.get(), &result) {
            self.announce_failure(cause);
        }
        topology.tear_down(0);
        self.scope.release();
        if self.result.set(result).is_ok() {
            self.known.notify_waiters();
        }
    }
}

/// How a run has ended, or will. See [`Pipeline::run_result`](crate::Pipeline::run_result).
#[derive(Clone)]
pub struct RunResult(pub(super) Arc<Ending>);

impl RunResult {
    /// Waits for the run to end.
    pub async fn wait(&self) -> Result<(), Error> {
        self.0.wait().await
    }

    /// The root cause, as soon as the run has failed.
    pub fn failure(&self) -> Option<Error> {
        self.0.failure()
    }

    /// Waits for that. It never returns if the run succeeds.
    pub async fn wait_for_failure(&self) -> Error {
        self.0.wait_for_failure().await
    }
}

impl Topology {
    /// From the node `first` on, ends the input of each receiver, and closes all other pipes.
    pub fn tear_down(&self, first: StageId) {
        let is_receiver = |node: &Node| node.kind == NodeKind::Receiver;
        for (_, node) in self.nodes.range(first..) {
            for input in &node.inputs {
                if is_receiver(node) { input.queue.end() } else { input.queue.close() }
            }
            for output in &node.outputs {
                // A receiver's items outlive the run.
                if !(output.live && output.to.is_some_and(|to| is_receiver(&self.nodes[&to.stage])))
                {
                    output.pipe.close();
                }
            }
        }
    }
}
