//! Metrics that a stage keeps beside those that every stage has.

use std::any::Any;
use std::fmt::Debug;
use std::panic::{RefUnwindSafe, UnwindSafe};

/// A stage's own metrics. It [records](super::StageHandle::record) them, and each
/// [`StageSummary`](crate::StageSummary::custom_metrics) has a copy. A stage has one such type.
pub trait CustomMetrics:
    Any + Clone + Debug + Default + Send + Sync + UnwindSafe + RefUnwindSafe
{
    /// Leaves what has happened since `earlier`, for [`Summary::since`](crate::Summary::since).
    fn subtract(&mut self, earlier: &Self);
}

pub(crate) trait AnyMetrics: Any + Debug + Send + Sync + UnwindSafe + RefUnwindSafe {
    fn duplicate(&self) -> Box<dyn AnyMetrics>;
    fn subtract_any(&mut self, earlier: &dyn Any);
}

impl<M: CustomMetrics> AnyMetrics for M {
    fn duplicate(&self) -> Box<dyn AnyMetrics> {
        Box::new(self.clone())
    }

    fn subtract_any(&mut self, earlier: &dyn Any) {
        earlier.downcast_ref().into_iter().for_each(|earlier| self.subtract(earlier));
    }
}

impl Clone for Box<dyn AnyMetrics> {
    fn clone(&self) -> Self {
        (**self).duplicate()
    }
}
