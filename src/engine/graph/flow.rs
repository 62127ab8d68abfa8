//! The typed, move-only handles of ports.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::{Configure, Pipeline, PortId, StageRef};
use crate::engine::channel::{ByteBudget, Overflow, Pipe};

/// An output of `T` that is yet to be connected.
///
/// Connect it with [`to`](Self::to), or with any of the methods that add a stage.
#[must_use = "an output that is not connected fails validation"]
pub struct Flow<T> {
    stage: StageRef,
    pub(crate) port: PortId,
    item: PhantomData<fn(T) -> T>,
}

/// An input of `T` that is yet to be connected. Pass it to [`Flow::to`].
#[must_use = "an input that is not connected fails validation"]
pub struct Target<T> {
    stage: StageRef,
    pub(crate) port: PortId,
    item: PhantomData<fn(T) -> T>,
}

impl<T> Target<T> {
    pub(crate) fn new(stage: StageRef, port: PortId) -> Self {
        Self { stage, port, item: PhantomData }
    }
}

impl<T> Flow<T> {
    pub(crate) fn new(stage: StageRef, port: PortId) -> Self {
        Self { stage, port, item: PhantomData }
    }

    /// The pipeline that it is in, to add stages to.
    pub fn pipeline(&self) -> Pipeline {
        self.stage.pipeline()
    }

    /// Connects this output to an input.
    pub fn to(self, target: Target<T>) {
        if Arc::ptr_eq(&self.stage.draft, &target.stage.draft) {
            return self.stage.draft.lock().link(self.port, target.port);
        }
        for stage in [&self.stage, &target.stage] {
            stage.fault("is connected to a stage of another pipeline");
        }
    }

    /// Sets how many items this output's pipe holds, in place of the pipeline's capacity.
    pub fn capacity(self, items: usize) -> Self {
        if let Some(output) = self.stage.draft.lock().topology.output_mut(self.port) {
            output.capacity = Some(items);
            // A pipe in use changes only when the edit is applied.
            if !output.live {
                output.pipe.credit().set_capacity(items);
            }
        }
        self
    }
}

impl<T: Send + 'static> Flow<T> {
    /// Sets what this output's pipe does when it is full. Unless that is to block, the producer
    /// never waits for it, and each item dropped counts in the producer's
    /// [`dropped`](crate::StageSummary::dropped).
    ///
    /// ```
    /// # use teejoin::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), teejoin::Error> {
    /// let p = Pipeline::new();
    /// let mut latest = p.iter(1..=100).capacity(1).overflow(Overflow::DropOldest).receiver();
    /// p.run().await?;
    /// assert_eq!(latest.recv().await, Some(100));
    /// # Ok(()) }
    /// ```
    pub fn overflow(self, overflow: Overflow) -> Self {
        self.pipe().inspect(|pipe| pipe.set_overflow(overflow));
        self
    }

    /// Bounds this output's pipe in bytes, as measured by `size_of`, as well as in items.
    ///
    /// The pipe is full once it holds `bytes`, so the last item may reach past the budget, and one
    /// larger than the budget still passes. Small items still travel in chunks, if they own memory.
    pub fn byte_budget(
        self,
        bytes: usize,
        size_of: impl Fn(&T) -> usize + Send + Sync + 'static,
    ) -> Self {
        if bytes == 0 {
            self.stage.fault("`byte_budget` must be at least 1");
        }
        let size_of =
            Arc::new(move |items: &[T]| items.iter().map(&size_of).fold(0, usize::saturating_add));
        let budget = ByteBudget { bytes: bytes.max(1), size_of, is_default: false };
        self.pipe().inspect(|pipe| pipe.set_byte_budget(budget));
        self
    }

    /// Keeps the stages at the two ends of the pipe in different tasks.
    pub fn unfused(self) -> Self {
        if let Some(output) = self.stage.draft.lock().topology.output_mut(self.port) {
            output.fuses = false;
        }
        self
    }

    /// For a pipe that carries markers or batches: has the metrics count what its two ends tally, by
    /// [`emit_tallied`](crate::Output::emit_tallied) and [`tally_item`](crate::Input::tally_item).
    pub fn with_markers(self) -> Self {
        self.pipe().inspect(|pipe| pipe.credit.expect_markers());
        self
    }

    fn pipe(&self) -> Option<Arc<Pipe<T>>> {
        let output = self.stage.draft.lock().topology.output_mut(self.port)?.clone();
        if output.live {
            self.stage.fault("is running, so of its pipe's options only the capacity can change");
        }
        Pipe::downcast(&output.pipe).filter(|_| !output.live)
    }
}

impl<T> Configure for Flow<T> {
    fn __stage(&self) -> &StageRef {
        &self.stage
    }
}

impl<T> fmt::Debug for Flow<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Flow<{}>", std::any::type_name::<T>())
    }
}

impl<T> fmt::Debug for Target<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Target<{}>", std::any::type_name::<T>())
    }
}
