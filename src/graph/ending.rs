//! How a run ended. It exists from the start, for the handles that outlive the run.

use std::sync::OnceLock;

use tokio::sync::Notify;

use super::{NodeKind, Topology};
use crate::error::Error;

#[derive(Default)]
pub(crate) struct Ending {
    result: OnceLock<Result<(), Error>>,
    /// Known before the result, which waits for the tasks to go.
    cause: OnceLock<Error>,
    known: Notify,
}

impl Ending {
    pub fn get(&self) -> Option<Result<(), Error>> {
        self.result.get().cloned()
    }

    pub async fn wait(&self) -> Result<(), Error> {
        self.wait_for(Self::get).await
    }

    /// The root cause, as soon as the run has failed.
    pub fn failure(&self) -> Option<Error> {
        self.cause.get().cloned().or_else(|| self.get()?.err())
    }

    /// Never returns if the run succeeds.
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
        self.cause.get_or_init(|| cause.clone());
        self.known.notify_waiters();
    }

    /// Closes the senders, ends the receivers and publishes the result. The first call wins.
    pub fn conclude(&self, topology: &Topology, result: Result<(), Error>) {
        for (_, output) in topology.outputs() {
            match output.to {
                Some(to) if topology.nodes[&to.stage].kind == NodeKind::Receiver => {
                    output.pipe.end();
                }
                _ => output.pipe.close(),
            }
        }
        if self.result.set(result).is_ok() {
            self.known.notify_waiters();
        }
    }
}
