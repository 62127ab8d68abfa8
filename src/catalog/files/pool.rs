//! Running a reader's jobs on the blocking pool, with no more threads than there are cores.
//!
//! More would take turns with the stage that waits for their results, and each hold memory of its own.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::channel::oneshot;

use crate::config::blocks::{Job, Part};
use crate::extend::{StageHandle, Task, cores};
use crate::sync::Mutex;

/// More than this would only wait for the stages.
const MOST_THREADS: usize = 8;

#[derive(Default)]
struct Queue {
    jobs: VecDeque<(Job, oneshot::Sender<Vec<Part>>)>,
    threads: usize,
}

pub(super) struct Pool {
    stage: StageHandle,
    pub threads: usize,
    queue: Arc<Mutex<Queue>>,
    /// Dropping one would cancel it, if it has yet to begin.
    tasks: Vec<Task<()>>,
    /// Jobs give up when it has gone.
    alive: Arc<()>,
}

impl Pool {
    pub fn new(stage: StageHandle) -> Self {
        let (queue, tasks, alive) = Default::default();
        Self { stage, threads: cores().min(MOST_THREADS), queue, tasks, alive }
    }

    /// A job that panics fails the stage, and never ends.
    pub fn run(&mut self, job: Job) -> impl Future<Output = Vec<Part>> + use<> {
        let ((sender, result), mut queue) = (oneshot::channel(), self.queue.lock());
        queue.jobs.push_back((job, sender));
        if queue.threads < self.threads {
            queue.threads += 1;
            drop(queue);
            let (queue, alive) = (Arc::clone(&self.queue), Arc::downgrade(&self.alive));
            let next = move || {
                let mut queue = queue.lock();
                let next = queue.jobs.pop_front();
                queue.threads -= usize::from(next.is_none());
                next
            };
            self.tasks.retain_mut(|task| futures::FutureExt::now_or_never(task).is_none());
            self.tasks.push(self.stage.spawn_blocking(move || {
                std::iter::from_fn(next)
                    .for_each(|(job, result)| drop(result.send(job.run(Some(&alive)))));
            }));
        }
        async {
            match result.await {
                Ok(parts) => parts,
                Err(_) => std::future::pending().await,
            }
        }
    }
}
