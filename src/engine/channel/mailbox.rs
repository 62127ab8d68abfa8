//! Letters to a running stage. One that is accepted is read before the stage finishes.

use std::collections::VecDeque;

use crate::sync::{AtomicBool, Mutex, Ordering};

pub struct Mailbox<M> {
    /// `None` once it is closed.
    pub(super) messages: Mutex<Option<VecDeque<M>>>,
    pub(super) has_mail: AtomicBool,
}

impl<M> Default for Mailbox<M> {
    fn default() -> Self {
        Self { messages: Mutex::new(Some(VecDeque::new())), has_mail: AtomicBool::new(false) }
    }
}

impl<M> Mailbox<M> {
    /// Gives the message back if the mailbox is closed. The caller wakes the reader.
    pub fn post(&self, message: M) -> Result<(), M> {
        let mut messages = self.messages.lock();
        let Some(messages) = &mut *messages else { return Err(message) };
        messages.push_back(message);
        self.has_mail.store(true, Ordering::Relaxed);
        Ok(())
    }

    #[inline]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(Ordering::Relaxed)
    }

    pub fn take(&self) -> Option<M> {
        let mut messages = self.messages.lock();
        let messages = messages.as_mut()?;
        self.has_mail.store(messages.len() > 1, Ordering::Relaxed);
        messages.pop_front()
    }

    /// Takes the first message that is `wanted`, ahead of the others.
    pub fn take_first(&self, wanted: impl Fn(&M) -> bool) -> Option<M> {
        let mut messages = self.messages.lock();
        let messages = messages.as_mut()?;
        let message = messages.remove(messages.iter().position(wanted)?);
        self.has_mail.store(!messages.is_empty(), Ordering::Relaxed);
        message
    }

    /// Returns whether it is now closed.
    pub fn close_if_empty(&self) -> bool {
        let mut messages = self.messages.lock();
        messages.take_if(|messages| messages.is_empty());
        messages.is_none()
    }

    /// Gives the messages not read.
    pub fn close(&self) -> VecDeque<M> {
        let mut messages = self.messages.lock();
        self.has_mail.store(false, Ordering::Relaxed);
        messages.take().unwrap_or_default()
    }

    pub fn is_closed(&self) -> bool {
        self.messages.lock().is_none()
    }
}
