//! Showing a pipe's next items to a tap. A pipe that no tap has asked pays one load of a flag.

use std::sync::Weak;

use super::{Pipe, Sampler};
use crate::sync::Ordering;

impl<T> Pipe<T> {
    /// The writer shows `sampler` its next items, until that has enough or has been dropped.
    pub fn sample_next(&self, sampler: Weak<Sampler<T>>) {
        let mut samplers = self.samplers.lock();
        samplers.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&sampler));
        samplers.push(sampler);
        self.credit.sampled.store(true, Ordering::Relaxed);
    }

    #[inline(always)]
    pub(super) fn show(&self, items: &[T]) {
        if self.credit.sampled.load(Ordering::Relaxed) {
            self.call_samplers(items);
        }
    }

    #[cold]
    fn call_samplers(&self, items: &[T]) {
        let mut samplers = self.samplers.lock();
        self.credit.sampled.store(false, Ordering::Relaxed);
        let mut due = std::mem::take(&mut *samplers);
        drop(samplers);
        due.retain(|sampler| sampler.upgrade().is_some_and(|sampler| sampler(items)));
        due.into_iter().for_each(|sampler| self.sample_next(sampler));
    }
}
