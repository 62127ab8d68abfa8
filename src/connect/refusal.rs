//! One item that a broker's sink cannot store, though the broker is in order.

use crate::prelude::*;
use crate::stage::ItemOrigin;

/// Finds an item's origin before it is encoded.
pub(crate) type OriginOf<T> = fn(&T) -> ItemOrigin;

#[cfg_attr(not(feature = "config"), allow(dead_code))]
pub(crate) struct Refusal {
    pub why: String,
    /// The item as it was encoded, if it could be.
    pub payload: Vec<u8>,
    pub origin: ItemOrigin,
}

impl Refusal {
    /// Sends it to `out`, which a pipeline file reads. Otherwise it is up to the stage's policy.
    pub(super) fn report(self, out: &mut Output<Self>, cx: &StageContext) -> StageResult {
        if out.is_closed() {
            return cx.item_failed(self.why, &self.origin);
        }
        out.emit(self);
        Ok(())
    }
}
