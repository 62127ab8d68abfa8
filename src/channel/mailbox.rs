//! Letters to a running stage. One that is accepted is read before the stage finishes.

use std::collections::VecDeque;

use crate::sync::{AtomicBool, Mutex, Ordering};

pub struct Mailbox<M> {
    /// `None` once it is closed.
    pub(super) letters: Mutex<Option<VecDeque<M>>>,
    pub(super) has_mail: AtomicBool,
}

impl<M> Default for Mailbox<M> {
    fn default() -> Self {
        Self { letters: Mutex::new(Some(VecDeque::new())), has_mail: AtomicBool::new(false) }
    }
}

impl<M> Mailbox<M> {
    /// Gives the letter back if the mailbox is closed. The caller wakes the reader.
    pub fn post(&self, letter: M) -> Result<(), M> {
        let mut letters = self.letters.lock();
        let Some(letters) = &mut *letters else { return Err(letter) };
        letters.push_back(letter);
        self.has_mail.store(true, Ordering::Relaxed);
        Ok(())
    }

    #[inline]
    pub fn has_mail(&self) -> bool {
        self.has_mail.load(Ordering::Relaxed)
    }

    pub fn take(&self) -> Option<M> {
        let mut letters = self.letters.lock();
        let letters = letters.as_mut()?;
        self.has_mail.store(letters.len() > 1, Ordering::Relaxed);
        letters.pop_front()
    }

    /// Returns whether it is now closed.
    pub fn close_if_empty(&self) -> bool {
        let mut letters = self.letters.lock();
        letters.take_if(|letters| letters.is_empty());
        letters.is_none()
    }

    /// Gives the letters not read.
    pub fn close(&self) -> VecDeque<M> {
        let mut letters = self.letters.lock();
        self.has_mail.store(false, Ordering::Relaxed);
        letters.take().unwrap_or_default()
    }

    pub fn is_closed(&self) -> bool {
        self.letters.lock().is_none()
    }
}
