//! Fields that are bound to something outside their stage, such as a shared variable. Not public API.
#![allow(missing_docs)]

use std::any::Any;
use std::sync::Arc;

use futures::future::BoxFuture;

use crate::engine::error::{BoxError, Fault};

/// What a field is bound to. Writes to it are effects of items, so a checkpoint flushes it first.
pub trait Binding: Any + Send + Sync {
    /// So many writes wait that no more should be made.
    fn is_congested(&self) -> bool;

    /// Waits until the writes made so far are durable.
    fn flush(&self) -> BoxFuture<'_, Result<(), BoxError>>;
}

pub type BindingRef = Arc<dyn Binding>;

pub trait BoundField {
    /// What it asks of the binder. The stage's declaration calls it `name`.
    fn need(&self, name: &str) -> Box<dyn Any + Send>;

    /// For a graph that has none yet.
    fn new_binder(&self) -> Box<dyn Binder>;

    fn bind(&mut self, binding: BindingRef);
}

/// One field of a stage that is about to start.
pub struct BindRequest {
    pub stage: String,
    /// The stage's name, with `*` for the number of each replica that it is in.
    pub stage_across_replicas: String,
    pub field: &'static str,
    pub need: Box<dyn Any + Send>,
}

/// Decides what the fields of a graph are bound to. An edit works on a duplicate.
pub trait Binder: Any + Send + Sync {
    fn duplicate(&self) -> Box<dyn Binder>;

    /// Answers each request, or adds a fault. It is called at the start and for every edit.
    fn resolve<'a>(
        &'a mut self,
        requests: Vec<BindRequest>,
        faults: &'a mut Vec<Fault>,
    ) -> BoxFuture<'a, Vec<Option<BindingRef>>>;

    /// All that it has opened, whether or not a field is bound to it.
    fn bindings(&self) -> Vec<BindingRef>;
}

impl Clone for Box<dyn Binder> {
    fn clone(&self) -> Self {
        self.duplicate()
    }
}
