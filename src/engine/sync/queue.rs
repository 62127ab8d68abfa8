//! The only module that names kanal. It stores packets and never waits; `clippy.toml` says why.

/// An unbounded queue. Every operation takes one mutex, and `channel` relies on that ordering.
pub(crate) struct Queue<T> {
    sender: kanal::Sender<T>,
    receiver: kanal::Receiver<T>,
}

impl<T> Queue<T> {
    pub(crate) fn new() -> Self {
        let (sender, receiver) = kanal::unbounded();
        Self { sender, receiver }
    }

    #[inline(always)]
    pub(crate) fn push(&self, value: T) {
        let stored = self.sender.try_send_option(&mut Some(value));
        debug_assert!(matches!(stored, Ok(true)), "the queue is unbounded and owns both ends");
    }

    #[inline]
    pub(crate) fn drain_into(&self, values: &mut Vec<T>) {
        let drained = self.receiver.drain_into(values);
        debug_assert!(drained.is_ok(), "the queue owns both ends");
    }
}
