//! What the core knows of shared variables: enough to bind a field, and to flush. Not public API.
#![allow(missing_docs)]

use std::any::{Any, TypeId};
use std::sync::Arc;

use futures::future::BoxFuture;

use crate::engine::error::BoxError;

/// A variable of any type, ready for use.
pub trait OpenVariable: Any + Send + Sync {
    /// So many writes wait for the store that no more should be made.
    fn is_congested(&self) -> bool;

    /// Waits until the writes made so far are in the store.
    fn flush(&self) -> BoxFuture<'_, Result<(), BoxError>>;
}

pub type VariableRef = Arc<dyn OpenVariable>;

/// The type of a variable or of a field, and whether it is for writing.
#[derive(Clone, PartialEq, Eq)]
pub struct VariableType {
    pub id: TypeId,
    pub name: String,
    pub mutable: bool,
}

/// A `#[shared]` field.
pub trait VariableField {
    fn need(&self) -> Need<'_>;

    /// The variable is of the type that [`need`](Self::need) gave.
    fn bind(&mut self, variable: VariableRef);
}

pub enum Need<'a> {
    /// The variable of this name, or else of the name in the stage's declaration.
    Binding(Option<&'a str>, VariableType),
    /// It was given an open variable.
    Nothing(VariableRef),
}
