//! An item that has been set aside.

use std::error::Error;
use std::sync::Arc;

/// An item that has been set aside, and why. See
/// [`Calls::dead_letters`](crate::stages::Calls::dead_letters) and
/// [`PerKey::dead_letters`](crate::PerKey::dead_letters).
#[derive(Clone, Debug)]
pub struct DeadLetter<T> {
    input: T,
    cause: Arc<dyn Error + Send + Sync>,
    attempts: u32,
}

impl<T> DeadLetter<T> {
    /// For a stage that has given up on `input`.
    pub fn new(input: T, cause: Box<dyn Error + Send + Sync>, attempts: u32) -> Self {
        Self { input, cause: cause.into(), attempts }
    }

    /// The item as it was before the first attempt.
    pub fn input(&self) -> &T {
        &self.input
    }

    /// The error of the last attempt, or the text of its panic.
    pub fn cause(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.cause
    }

    /// How many attempts were made.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Takes the item out, to store it or to try it elsewhere.
    pub fn into_input(self) -> T {
        self.input
    }
}
