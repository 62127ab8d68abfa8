//! How a failure finds the request, message or connection that its item came from.
#![cfg_attr(not(feature = "config"), allow(dead_code))]

use std::fmt::Display;
use std::sync::Arc;

use super::{OnError, StageContext};
use crate::engine::error::StageResult;
use crate::sync::Ordering;

/// What a source keeps for something that it can answer for, such as one request.
pub(crate) trait Accountable: Send + Sync {
    /// An item that came of it has failed. Returns false if it is too late to act on that.
    ///
    /// It is called on the failed stage's task, before any later checkpoint passes that stage.
    fn item_failed(&self, cause: &str) -> bool;

    /// The same for a batch that also had items of other origins. A source that can find the one at
    /// fault, by sending them again alone, returns false.
    fn batch_failed(&self) -> bool {
        false
    }
}

/// Where an item came from, if its source can answer for it. Records carry one.
#[derive(Clone, Default)]
pub(crate) struct ItemOrigin(Option<Source>);

/// Boxed, so that a record grows by one word and not by two.
type Source = Arc<Box<dyn Accountable>>;

// A record shows nothing of its origin, so no half-made change can be seen through one.
impl std::panic::UnwindSafe for ItemOrigin {}
impl std::panic::RefUnwindSafe for ItemOrigin {}

impl ItemOrigin {
    pub fn new(source: impl Accountable + 'static) -> Self {
        Self(Some(Arc::new(Box::new(source))))
    }

    #[inline]
    pub fn is_known(&self) -> bool {
        self.0.is_some()
    }

    /// The origin of a batch, if all of its items have one.
    pub fn of_batch<'a>(items: impl Iterator<Item = &'a Self>) -> Self {
        let known: Option<Vec<_>> = items.map(|item| item.0.clone()).collect();
        let mut all = known.unwrap_or_default();
        all.dedup_by(|a, b| Arc::ptr_eq(a, b));
        if all.len() > 1 { Self::new(Batch(all)) } else { Self(all.pop()) }
    }

    /// Has `listener` hear of the item's failure before its source does.
    pub fn on_failure(&mut self, listener: impl Fn() + Send + Sync + 'static) {
        *self =
            self.0.take().map_or_else(Self::default, |source| Self::new(Heard(source, listener)));
    }
}

struct Batch(Vec<Source>);

impl Accountable for Batch {
    fn item_failed(&self, _: &str) -> bool {
        self.batch_failed()
    }

    fn batch_failed(&self) -> bool {
        self.0.iter().all(|source| source.batch_failed())
    }
}

struct Heard<F>(Source, F);

impl<F: Fn() + Send + Sync> Accountable for Heard<F> {
    fn item_failed(&self, cause: &str) -> bool {
        self.1();
        self.0.item_failed(cause)
    }

    fn batch_failed(&self) -> bool {
        self.1();
        self.0.batch_failed()
    }
}

/// The fate of one request or message: its source acts on it when that is committed.
#[cfg(feature = "messaging")]
#[derive(Clone, Default)]
pub(crate) struct Fate(Arc<crate::sync::Mutex<(bool, Option<String>)>>);

#[cfg(feature = "messaging")]
impl Fate {
    /// For the items that come of it.
    pub fn origin(&self) -> ItemOrigin {
        ItemOrigin::new(self.clone())
    }

    #[cfg(feature = "http")]
    pub fn is_settled(&self) -> bool {
        self.0.lock().0
    }

    /// The first failure of those items, if any. A later one is its own stage's error.
    pub fn settle(&self) -> Option<String> {
        std::mem::replace(&mut *self.0.lock(), (true, None)).1
    }
}

#[cfg(feature = "messaging")]
impl Accountable for Fate {
    fn item_failed(&self, cause: &str) -> bool {
        let (is_settled, first_cause) = &mut *self.0.lock();
        first_cause.get_or_insert_with(|| cause.to_owned());
        !*is_settled
    }
}

impl StageContext {
    /// Deals with the failure of one item, from any handler: it is skipped if the stage's policy
    /// says so, or else left to its origin. If neither takes it, this gives the error to return.
    #[cold]
    pub(crate) fn item_failed(&self, error: impl Display, origin: &ItemOrigin) -> StageResult {
        let cause = || format!("stage `{}` failed: {error}", self.cell().label);
        if self.cell().on_error == OnError::Skip {
            tracing::warn!(%error, "item skipped");
        } else if origin.0.as_ref().is_some_and(|source| source.item_failed(&cause())) {
            tracing::warn!(%error, "item given back to its source");
        } else {
            self.cell().item_has_failed.store(true, Ordering::Relaxed);
            return Err(error.to_string().into());
        }
        self.cell().errors.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
}
