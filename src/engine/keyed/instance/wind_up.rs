//! What becomes of a key's stage that has finished, has failed or has been aborted.

use std::future::{pending, poll_fn};
use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures::FutureExt;

use super::{Instance, Phase};
use crate::engine::error::{Error, StageError, StageResult, Undelivered};
use crate::engine::keyed::outbox::Report;
use crate::engine::keyed::queue::KeyQueue;
use crate::engine::keyed::set::{Key, Keyable, Notice};
use crate::engine::seam;
use crate::engine::stage::{AnyOutput, Background, Hook, Leftovers, RestartBudget};
use crate::sync::Ordering;

pub(super) enum Failure {
    Handler(StageError),
    Panic(Box<dyn std::any::Any + Send>),
}

impl<K: Key, S: Keyable<T, U>, T: Send + 'static, U: Send + 'static> Instance<K, S, T, U> {
    /// Closes the stage however it has ended. Returns whether the key is to have no other.
    pub(super) async fn wind_up(
        &mut self,
        worked: Option<Result<(), Failure>>,
        budget: &mut Option<Box<RestartBudget>>,
    ) -> bool {
        let (shared, is_aborted) = (Arc::clone(&self.shared), worked.is_none());
        let failure = worked.and_then(Result::err).map(|failure| self.explain(failure));
        self.stage.iter_mut().filter_map(|it| it.__output()).for_each(AnyOutput::flush);
        let closed = AssertUnwindSafe(self.hook(Hook::Close)).catch_unwind().await;
        let closed = closed.map_err(Failure::Panic).and_then(|it| it.map_err(Failure::Handler));
        let failure = failure.or_else(|| closed.err().map(|failure| self.explain(failure)));
        let mut left = self.drop_stage();

        let Some((cause, is_fatal)) = failure.filter(|_| !is_aborted) else {
            if is_aborted {
                self.refuse_messages(shared.router.failure(), &mut left);
            }
            shared.leftovers.lock().append(left);
            self.release_all();
            return is_aborted;
        };
        let budget = budget.get_or_insert_with(|| Box::new(shared.recipe.budget.clone()));
        if let Some(pause) = budget.spend().filter(|_| !is_fatal && !self.has_finished) {
            self.restart(cause, left, pause).await;
            return false;
        }
        if let Some(notice) = shared.recipe.notice.as_ref().filter(|_| !is_fatal) {
            self.stop(cause, left, notice);
            return true;
        }
        self.refuse_messages(Some(cause.clone()), &mut left);
        shared.leftovers.lock().append(left);
        self.report(Report::Failed(StageError::fatal(cause)));
        // No checkpoint may pass its items before the router has failed.
        unless_aborted(&self.queue, pin!(pending())).await;
        true
    }

    async fn restart(&mut self, cause: Error, mut left: Leftovers, pause: Duration) {
        tracing::warn!(error = %cause, ?pause, "a key's stage will restart");
        let (cell, has_dead_letters) =
            (self.shared.router.cell(), self.shared.recipe.copy.is_some());
        let held = left.items.iter_mut().filter_map(|items| items.downcast_mut::<Vec<T>>());
        for item in held.filter(|_| has_dead_letters).flat_map(std::mem::take) {
            left.count -= 1;
            self.set_aside(item, cause.clone().into());
        }
        if left.count > 0 || !(self.trailing.is_empty() || has_dead_letters) {
            self.report(Report::Lost(cause));
        }
        cell.restarts.fetch_add(1, Ordering::Relaxed);
        cell.dropped.fetch_add(left.count, Ordering::Relaxed);
        self.release_all();
        self.phase = Phase::Serving;
        unless_aborted(&self.queue, pin!(seam::pause(pause).map(Ok))).await;
    }

    fn stop(&mut self, cause: Error, mut left: Leftovers, notice: &Notice<K>) {
        tracing::warn!(error = %cause, "a key's stage stopped");
        let _own_task = self.shared.live.lock().remove(&self.queue.key);
        let (queued, holds) = self.queue.take_all();
        left.count += queued.len() as u64;
        left.items.push_back(Box::new(queued));
        self.refuse_messages(Some(cause.clone()), &mut left);
        self.shared.router.cell().note_stop();
        self.shared.router.cell().dropped.fetch_add(left.count, Ordering::Relaxed);
        let items = Undelivered::default();
        left.items.into_iter().for_each(|batch| items.add(0, false, batch));
        notice(self.queue.key.clone(), cause.with_undelivered(left.count).with_items(items));
        self.release_all();
        holds.into_iter().for_each(|hold| self.report(Report::Release(hold)));
    }

    fn refuse_messages(&mut self, failure: Option<Error>, left: &mut Leftovers) {
        left.add_told(self.inbox.as_mut().map(|inbox| inbox.refuse_all(failure)));
    }

    fn release_all(&mut self) {
        while let Some((_, hold)) = self.trailing.pop_front() {
            self.report(Report::Release(hold));
        }
    }

    /// Tells those whose item or message was in hand. Returns the cause, and whether it is fatal.
    fn explain(&mut self, failure: Failure) -> (Error, bool) {
        let name = self.shared.router.name();
        let (cause, is_fatal) = match failure {
            Failure::Panic(panic) => (Error::panicked(name, &*panic), false),
            Failure::Handler(error) => {
                let is_fatal = error.is_fatal();
                (Error::failed(name, error.into_inner()), is_fatal)
            }
        };
        let cause = cause.of_key(&self.queue.key);
        self.inbox.iter_mut().for_each(|inbox| inbox.fail_in_hand(&cause));
        if let Some(item) = self.copy.take() {
            self.has_item_in_hand = false;
            self.set_aside(item, cause.clone().into());
        }
        (cause, is_fatal)
    }

    fn drop_stage(&mut self) -> Leftovers {
        let layout = &self.shared.layout;
        let left = self.stage.take().map(|mut stage| Background::abandon(&mut *stage, layout));
        let mut left = left.unwrap_or_default();
        left.count += u64::from(std::mem::take(&mut self.has_item_in_hand));
        self.background = Background::new(layout, self.shared.router.cell());
        self.idle.cancel();
        left
    }
}

/// `None` once the router has gone. The caller pins the work, so that it is not kept twice.
pub(super) fn unless_aborted<K, T, U>(
    queue: &KeyQueue<K, T, U>,
    work: Pin<&mut impl Future<Output = StageResult>>,
) -> impl Future<Output = Option<Result<(), Failure>>> {
    let mut work = AssertUnwindSafe(work).catch_unwind();
    poll_fn(move |cx| {
        queue.listen(cx.waker());
        if queue.common.is_aborted.load(Ordering::Acquire) {
            return Poll::Ready(None);
        }
        let polled = work.poll_unpin(cx);
        polled
            .map(|it| Some(it.map_err(Failure::Panic).and_then(|it| it.map_err(Failure::Handler))))
    })
}
