//! What has become of one request or message.

use std::sync::Arc;

use crate::extend::{Accountable, ItemOrigin};
use crate::sync::Mutex;

/// The fate of one request or message: its source acts on it when that is committed.
#[derive(Clone, Default)]
pub(crate) struct Fate(Arc<Mutex<(bool, Option<String>)>>);

impl Fate {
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
    #[allow(dead_code, reason = "only sources that save their position ask")]
    pub fn cause(&self) -> Option<String> {
        self.0.lock().1.clone()
    }

    /// The first failure of those items, if any. A later one is its own stage's error.
    pub fn settle(&self) -> Option<String> {
        std::mem::replace(&mut *self.0.lock(), (true, None)).1
    }
}

impl Accountable for Fate {
    fn item_failed(&self, cause: &str) -> bool {
        let (is_settled, first_cause) = &mut *self.0.lock();
        first_cause.get_or_insert_with(|| cause.to_owned());
        !*is_settled
    }
}
