//! Gathering what an async handler sends into chunks, with no lock.
//!
//! A handler that waits keeps its stage to itself, so the runtime could not empty a buffer there. The
//! items stay on the thread instead, for no longer than the poll in which they were sent.

use std::any::Any;
use std::cell::RefCell;

use super::packet::Packet;
use super::pipe::Pipe;
use crate::sync::Ordering;

thread_local! {
    /// The `Vec` of each pipe that is staging, by its address.
    static STAGED: RefCell<Vec<(usize, Box<dyn Any>)>> = const { RefCell::new(Vec::new()) };
}

impl<T: 'static> Pipe<T> {
    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// Returns false for a pipe that must see each item as it is sent.
    pub(super) fn begin_staging(&self, expected: usize) -> bool {
        if self.credit.may_overflow() || self.credit.byte_budget() != 0 {
            return false;
        }
        let mut items = std::mem::take(&mut *self.spare.lock());
        items.reserve(expected);
        STAGED.with_borrow_mut(|all| all.push((self.address(), Box::new(items))));
        self.credit.is_staging.store(true, Ordering::Relaxed);
        true
    }

    /// Gives the item back if this thread is not staging for the pipe.
    #[inline]
    pub(super) fn stage(&self, item: T) -> Result<(), T> {
        STAGED.with_borrow_mut(|all| {
            let own = all.iter_mut().find(|(pipe, _)| *pipe == self.address());
            let Some(items) = own.and_then(|own| own.1.downcast_mut::<Vec<T>>()) else {
                return Err(item);
            };
            items.push(item);
            Ok(())
        })
    }

    #[inline(never)]
    pub(super) fn send_staged(&self, goes_on: bool) {
        let staged = self.credit.is_staging().then(|| {
            STAGED.with_borrow_mut(|all| {
                let own = all.iter().position(|(pipe, _)| *pipe == self.address())?;
                all.swap_remove(own).1.downcast::<Vec<T>>().ok()
            })
        });
        let Some(mut items) = staged.flatten() else { return };
        self.credit.is_staging.store(false, Ordering::Relaxed);
        let expected = items.len();
        // A few items do not take a large allocation with them.
        if items.len() < items.capacity() / 4 {
            let few = items.drain(..).collect();
            *self.spare.lock() = std::mem::replace(&mut *items, few);
        }
        if !items.is_empty() {
            self.show(&items);
            let (admitted, chunk) = (self.credit.admit(items.len()), Packet::Chunk(items));
            if admitted { self.push(chunk) } else { self.refuse(chunk) }
        }
        if goes_on {
            self.begin_staging(expected);
        }
    }
}
