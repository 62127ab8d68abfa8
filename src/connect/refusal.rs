//! One item that a broker's sink cannot store, or one message that its source cannot send, though
//! the broker is in order.

use crate::extend::ItemOrigin;
use crate::prelude::*;
use crate::stages::delivery::Fate;

/// How much a source keeps of messages that may yet become dead letters.
pub(super) const MOST_HELD_BYTES: usize = 64 << 20;

/// Finds an item's origin before it is encoded.
pub(crate) type OriginOf<T> = fn(&T) -> ItemOrigin;

/// Gives a decoded item its origin.
pub(crate) type GiveOrigin<T> = fn(&mut T, ItemOrigin);

pub(super) fn give_fate<T>(item: &mut T, give_origin: GiveOrigin<T>) -> Fate {
    let fate = Fate::default();
    give_origin(item, fate.origin());
    fate
}

#[cfg_attr(not(feature = "config"), allow(dead_code))]
pub(crate) struct Refusal {
    pub why: String,
    /// The item as it was encoded, if it could be.
    pub payload: Vec<u8>,
    pub origin: ItemOrigin,
}

impl Refusal {
    /// Reports a source's own message. It fails the fate unless `errors` or the policy takes it.
    pub(super) fn of_message(
        why: String,
        payload: Vec<u8>,
        out: &mut Output<Self>,
        cx: &StageContext,
    ) -> StageResult<Fate> {
        let fate = Fate::default();
        Self { why, payload, origin: fate.origin() }.report(out, cx).map(|()| fate)
    }

    /// Sends it to `out`, which a pipeline file reads. Otherwise it is up to the stage's policy.
    pub(super) fn report(self, out: &mut Output<Self>, cx: &StageContext) -> StageResult {
        if out.is_closed() {
            return cx.item_failed(self.why, &self.origin);
        }
        out.emit(self);
        Ok(())
    }
}
