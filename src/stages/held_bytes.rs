//! A limit in bytes on the items that a stage keeps back.

pub(crate) struct HeldBytes<T> {
    held: usize,
    most: usize,
    size_of: fn(&T) -> usize,
}

impl<T> HeldBytes<T> {
    pub fn at_most(most: usize, size_of: fn(&T) -> usize) -> Self {
        Self { held: 0, most, size_of }
    }

    pub fn of(&self, item: &T) -> usize {
        (self.size_of)(item)
    }

    /// Returns the item's size, which is to be released.
    pub fn add(&mut self, item: &T) -> usize {
        let bytes = self.of(item);
        self.held += bytes;
        bytes
    }

    pub fn release(&mut self, bytes: usize) {
        self.held -= bytes;
    }

    pub fn is_full(&self) -> bool {
        self.held >= self.most
    }
}

/// No limit.
impl<T> Default for HeldBytes<T> {
    fn default() -> Self {
        Self::at_most(usize::MAX, |_| 0)
    }
}
