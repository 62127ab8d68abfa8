//! How a failure finds the request, message or connection that its item came from.
#![cfg_attr(not(feature = "config"), allow(dead_code))]

use std::fmt::Display;
use std::sync::Arc;

use super::{OnError, StageContext};
use crate::error::StageResult;
use crate::sync::Ordering;

/// What a source keeps for something that it can answer for, such as one request.
pub(crate) trait Accountable: Send + Sync {
    /// An item that came of it has failed. Returns false if it is too late to act on that.
    ///
    /// It is called on the failed stage's task, before any later checkpoint passes that stage.
    fn item_failed(&self, cause: &str) -> bool;
}

/// Where an item came from, if its source can answer for it. Records carry one.
#[derive(Clone, Default)]
pub(crate) struct ItemOrigin(Option<Arc<Box<dyn Accountable>>>);

impl ItemOrigin {
    #[allow(dead_code)]
    pub fn new(source: impl Accountable + 'static) -> Self {
        // Boxed, so that a record grows by one word and not by two.
        Self(Some(Arc::new(Box::new(source))))
    }

    #[inline]
    pub fn is_known(&self) -> bool {
        self.0.is_some()
    }
}

/// The fate of one request or message: its source acts on it when that is committed.
#[cfg(feature = "messaging")]
#[derive(Clone, Default)]
pub(crate) struct Fate(Arc<crate::sync::Mutex<(bool, Option<String>)>>);

#[cfg(feature = "messaging")]
#[allow(dead_code)]
impl Fate {
    /// For the items that come of it.
    pub fn origin(&self) -> ItemOrigin {
        ItemOrigin::new(self.clone())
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
        let cause = || format!("stage `{}` failed: {error}", self.name());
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
