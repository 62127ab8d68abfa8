//! The bound of a pipe in bytes.
//!
//! Only the writer keeps accounts. It notes what each packet weighs, and turns the budget into a
//! number of items that the reader must have taken before there is room again. So chunks stay
//! whole, and the reader does nothing that it would not do anyway.

use std::collections::VecDeque;
use std::sync::Arc;

use super::pipe::Pipe;

/// The sum of the items' sizes.
pub type SizeOf<T> = Arc<dyn Fn(&[T]) -> usize + Send + Sync>;

/// A packet's bytes come back only with its last item, so none should be a large part of the budget.
const PACKETS_IN_BUDGET: usize = 8;

pub struct ByteBudget<T> {
    pub bytes: usize,
    pub size_of: SizeOf<T>,
    /// The user did not ask for it, so it gives way rather than cause a deadlock.
    pub is_default: bool,
}

impl<T> Clone for ByteBudget<T> {
    fn clone(&self) -> Self {
        Self { size_of: Arc::clone(&self.size_of), ..*self }
    }
}

/// The newest packets that are not yet taken, as many as weigh less than the budget together.
#[derive(Default)]
pub(super) struct Ledger {
    /// The items and the bytes of each, oldest first.
    packets: VecDeque<(u64, usize)>,
    /// How many items were sent before the first, and up to the last.
    start: u64,
    end: u64,
    bytes: u128,
    /// Of all that was ever weighed, for the metrics.
    total_items: u128,
    total_bytes: u128,
}

impl Ledger {
    pub fn mean(&self) -> Option<u64> {
        self.total_bytes.checked_div(self.total_items).map(|mean| mean as u64)
    }

    /// Lets go of the packets that have been taken, and of those that must be before there is room.
    #[inline(never)]
    fn trim(&mut self, taken: u64, budget: usize) {
        while let Some(&(items, bytes)) = self.packets.front()
            && (self.start + items <= taken || self.bytes >= budget as u128)
        {
            self.packets.pop_front();
            self.start += items;
            self.bytes -= bytes as u128;
        }
    }
}

impl<T> Pipe<T> {
    /// Must come before a stage first writes to the pipe. After that only `bytes` may change.
    #[inline(never)]
    pub fn set_byte_budget(&self, budget: ByteBudget<T>) {
        let (current, _) = &mut *self.accounts.lock();
        if !budget.is_default || current.as_ref().is_none_or(|current| current.is_default) {
            self.credit.set_byte_budget(budget.bytes);
            *current = Some(budget);
        }
    }

    #[inline(never)]
    pub(super) fn byte_budget(&self) -> Option<ByteBudget<T>> {
        self.accounts.lock().0.clone()
    }

    /// The most that a chunk should weigh.
    pub(super) fn largest_chunk(&self) -> usize {
        self.credit.byte_budget() / PACKETS_IN_BUDGET
    }

    /// Enters a packet that has just been admitted: `weighed.0` items that weigh `weighed.1`, and the
    /// `rest`. Returns how many more bytes fit once the pipe has room.
    pub(super) fn charge(&self, weighed: (usize, usize), rest: &[T]) -> usize {
        let (Some(budget), ledger) = &mut *self.accounts.lock() else { return usize::MAX };
        let (items, bytes) =
            (weighed.0 + rest.len(), weighed.1.saturating_add((budget.size_of)(rest)));
        let sent = self.credit.sent();
        ledger.packets.push_back((sent - std::mem::replace(&mut ledger.end, sent), bytes));
        ledger.bytes += bytes as u128;
        ledger.total_items += items as u128;
        ledger.total_bytes += bytes as u128;
        let taken = self.credit.taken();
        ledger.trim(taken, budget.bytes);
        if ledger.start > taken {
            self.credit.set_full_until(ledger.start);
        }
        budget.bytes - ledger.bytes as usize
    }

    /// Takes out the oldest item, which the writer has taken back.
    pub(super) fn refund_oldest(&self) {
        let (Some(budget), ledger) = &mut *self.accounts.lock() else { return };
        let taken = self.credit.taken();
        ledger.trim(taken, budget.bytes);
        if ledger.start > taken {
            (ledger.start, ledger.end) = (ledger.start - 1, ledger.end - 1);
            self.credit.set_full_until(ledger.start);
        } else if let Some((items, _)) = ledger.packets.front_mut() {
            *items = items.saturating_sub(1);
            ledger.end -= 1;
            ledger.trim(taken, budget.bytes);
        }
    }

    pub(super) fn waive_default_budget(&self) -> bool {
        if !self.credit.is_full_of_bytes_alone() {
            return false;
        }
        let mut accounts = self.accounts.lock();
        let (Some(ByteBudget { is_default: true, .. }), ledger) = &mut *accounts else {
            return false;
        };
        ledger.packets.clear();
        (ledger.start, ledger.end, ledger.bytes) = (0, 0, 0);
        self.credit.set_full_until(0);
        drop(accounts);
        self.credit.writer.wake();
        true
    }
}
