//! What has become of one request or message.

use std::sync::Arc;

use crate::extend::{Accountable, ItemOrigin};
use crate::sync::Mutex;

/// The fate of one request or message: its source acts on it when that is committed.
#[derive(Clone, Default)]
pub(crate) struct Fate(Arc<Mutex<(bool, Option<String>)>>);

impl Fate {
    /// That of a message which cannot be sent.
    pub fn failed(cause: &str) -> Self {
        Self(Arc::new(Mutex::new((false, Some(cause.to_owned())))))
    }

    /// For the items that come of it.
    #[allow(dead_code, reason = "only sources of records give one, and they need `config`")]
    pub fn origin(&self) -> ItemOrigin {
        ItemOrigin::new(self.clone())
    }

    #[cfg(feature = "http")]
    pub fn is_settled(&self) -> bool {
        self.0.lock().0
    }

    /// The first failure of those items so far.
    pub fn cause(&self) -> Option<String> {
        self.0.lock().1.clone()
    }

    /// Gives the [cause](Self::cause). A later failure is its own stage's error.
    pub fn settle(&self) -> Option<String> {
        let (is_settled, first_cause) = &mut *self.0.lock();
        *is_settled = true;
        first_cause.clone()
    }
}

impl Accountable for Fate {
    fn item_failed(&self, cause: &str) -> bool {
        let (is_settled, first_cause) = &mut *self.0.lock();
        if !*is_settled {
            first_cause.get_or_insert_with(|| cause.to_owned());
        }
        !*is_settled
    }
}
