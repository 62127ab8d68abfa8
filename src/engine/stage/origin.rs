//! How a failure finds the request, message or connection that its item came from.

use std::sync::Arc;

/// What a source keeps for something that it can answer for, such as one request.
pub trait Accountable: Send + Sync {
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
pub struct ItemOrigin(Option<Source>, u64);

/// Boxed, so that a record grows by one word and not by two.
type Source = Arc<Box<dyn Accountable>>;

// A record shows nothing of its origin, so no half-made change can be seen through one.
impl std::panic::UnwindSafe for ItemOrigin {}
impl std::panic::RefUnwindSafe for ItemOrigin {}

impl ItemOrigin {
    /// The origin of the items that `source` answers for.
    pub fn new(source: impl Accountable + 'static) -> Self {
        Self(Some(Arc::new(Box::new(source))), 0)
    }

    /// False for the default, for which no source answers.
    #[inline]
    pub fn is_known(&self) -> bool {
        self.0.is_some()
    }

    /// Whether it says anything, so that what is made of the item must inherit it.
    #[inline]
    pub(crate) fn is_traced(&self) -> bool {
        self.0.is_some() || self.1 != 0
    }

    /// Returns whether its source has taken the failure upon itself.
    pub(super) fn report(&self, cause: impl FnOnce() -> String) -> bool {
        self.0.as_ref().is_some_and(|source| source.item_failed(&cause()))
    }

    /// The origin of a batch, if all of its items have one.
    pub fn of_batch<'a>(items: impl Iterator<Item = &'a Self>) -> Self {
        let known: Option<Vec<_>> = items.map(|item| item.0.clone()).collect();
        let mut all = known.unwrap_or_default();
        all.dedup_by(|a, b| Arc::ptr_eq(a, b));
        if all.len() > 1 { Self::new(Batch(all)) } else { Self(all.pop(), 0) }
    }

    /// Has `listener` hear of the item's failure before its source does.
    pub fn on_failure(&mut self, listener: impl Fn() + Send + Sync + 'static) {
        self.0 = self.0.take().and_then(|source| Self::new(Heard(source, listener)).0);
    }
}

#[allow(dead_code, reason = "only records are marked")]
impl ItemOrigin {
    const PARTIAL: u64 = 1 << 63;

    /// Tells a stage that goes by event time which stream the item is of, or is 0. It has 63 bits.
    #[inline]
    pub(crate) fn mark(&self) -> u64 {
        self.1 & !Self::PARTIAL
    }

    #[inline]
    pub(crate) fn set_mark(&mut self, mark: u64) {
        self.1 = mark | (self.1 & Self::PARTIAL);
    }

    /// Whether the item comes of a result that was cut short.
    #[inline]
    pub(crate) fn is_partial(&self) -> bool {
        self.1 & Self::PARTIAL != 0
    }

    pub(crate) fn set_partial(&mut self) {
        self.1 |= Self::PARTIAL;
    }

    /// Takes on the mark of `other`, and whether it is partial.
    pub(crate) fn mark_like(&mut self, other: &Self) {
        self.1 = other.1;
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
