//! Showing a pipe's next item to a tap. A pipe that no tap has asked pays one load of a flag.

use std::sync::Weak;

use super::Pipe;
use crate::sync::Ordering;

pub type Sampler<T> = dyn Fn(&T) + Send + Sync;

impl<T> Pipe<T> {
    /// The writer calls `sampler` once, with its next item, unless it has been dropped by then.
    pub fn sample_next(&self, sampler: Weak<Sampler<T>>) {
        let mut samplers = self.samplers.lock();
        samplers.retain(|sampler| sampler.strong_count() > 0);
        samplers.push(sampler);
        self.credit.sampled.store(true, Ordering::Relaxed);
    }

    #[inline(always)]
    pub(super) fn show(&self, item: &T) {
        if self.credit.sampled.load(Ordering::Relaxed) {
            self.call_samplers(item);
        }
    }

    #[cold]
    fn call_samplers(&self, item: &T) {
        let mut samplers = self.samplers.lock();
        self.credit.sampled.store(false, Ordering::Relaxed);
        let due = std::mem::take(&mut *samplers);
        drop(samplers);
        due.iter().filter_map(Weak::upgrade).for_each(|sampler| sampler(item));
    }
}
