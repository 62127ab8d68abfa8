//! Handling a chunk of items in one go.

use super::{Feed, Input, Output, Slice, Supplier};
use crate::engine::channel::Packed;

impl Slice<'_> {
    /// If [packed](Packed) items are next in `input`, has `take` handle them. Those that it gives
    /// back must be the last of them, and go to the item handler.
    #[inline]
    pub fn take_packed<T>(
        &mut self,
        input: &mut Input<T>,
        take: impl FnOnce(Box<dyn Packed<T>>) -> Vec<T>,
    ) -> Option<()> {
        let reader = input.reader()?;
        let taken = reader.with_packed(take)?;
        reader.settle();
        self.left = self.left.saturating_sub(taken);
        (taken > 0).then_some(())
    }

    /// Maps the next chunk of an input or a feed onto `out`, in place if the types allow. It gives
    /// `None` and does nothing if the chunk is small or does not fit.
    #[inline]
    pub fn map_whole<P: Supplier, U>(
        &mut self,
        supplier: &mut P,
        out: &mut Output<U>,
        map: impl FnMut(P::Item) -> U,
    ) -> Option<()> {
        let chunk = &mut supplier.ready(self.slot.member)?.chunk;
        let most = self.left.min(out.slice_room());
        // Small chunks go item by item, which joins them into large ones again.
        if chunk.len() <= most / 2 || chunk.len() > most {
            return None;
        }
        self.left -= chunk.len();
        // Going through a vector shows the compiler that reads and writes line up, so it vectorises.
        let items: Vec<_> = std::mem::take(chunk).collect();
        out.emit_chunk(items.into_iter().map(map).collect());
        supplier.settle(self.slot.member);
        Some(())
    }

    /// Like [`map_whole`](Self::map_whole), for a feed whose items go on as they are.
    #[inline]
    pub fn pass_whole<T>(&mut self, feed: &mut Feed<T>, out: &mut Output<T>) -> Option<()> {
        self.map_whole(feed, out, |item| item)?;
        // glibc sorts all its small free blocks at each large allocation, which slows the items' own.
        feed.reuse(out.spare_memory());
        Some(())
    }
}
