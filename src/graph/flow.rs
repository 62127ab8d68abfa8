//! The typed, move-only handles of ports.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::{Composite, Configure, Ends, Pipeline, PortId, StageRef};
use crate::error::Fault;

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
    port: PortId,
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

    pub(crate) fn pipeline(&self) -> Pipeline {
        self.stage.pipeline()
    }

    /// Connects this output to an input.
    pub fn to(self, target: Target<T>) {
        if Arc::ptr_eq(&self.stage.draft, &target.stage.draft) {
            return self.stage.draft.lock().link(self.port, target.port);
        }
        for stage in [&self.stage, &target.stage] {
            let mut draft = stage.draft.lock();
            let Some(node) = draft.topology.nodes.get(&stage.id) else { continue };
            let fault = Fault::of_stage(&node.name, "is connected to a stage of another pipeline");
            draft.faults.push(fault);
        }
    }

    /// Adds a stage or a composite with one input and one output, and returns that output.
    pub fn through<C, U>(self, name: impl AsRef<str>, stage: C) -> Flow<U>
    where
        C: Composite<Ports: Ends<T, U>>,
    {
        let ports = self.pipeline().add(name, stage);
        self.via(ports)
    }

    /// [`through`](Self::through) for a stock stage, which is named for its `kind`.
    pub(crate) fn then<C: Composite<Ports: Ends<T, U>>, U>(self, kind: &str, stage: C) -> Flow<U> {
        let ports = self.pipeline().add_unnamed(kind, stage);
        self.via(ports)
    }

    fn via<U>(self, ports: impl Ends<T, U>) -> Flow<U> {
        let (input, output) = ports.into_ends();
        self.to(input);
        output
    }

    /// Sets how many items this output's pipe holds, in place of the pipeline's capacity.
    pub fn capacity(self, items: usize) -> Self {
        if let Some(output) = self.stage.draft.lock().topology.output_mut(self.port) {
            output.capacity = Some(items);
            output.pipe.credit().set_capacity(items);
        }
        self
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
