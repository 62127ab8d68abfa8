//! The keys that have a stage, and how one is made and supervised.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use super::queue::KeyQueue;
use crate::engine::error::Error;
use crate::engine::seam::HashMap;
use crate::engine::stage::{Dispatch, Handling, Layout, Output, RestartBudget, Task};
use crate::sync::Mutex;

/// A stage that [`PerKey`](crate::PerKey) can make for each key. The derive implements it for one
/// whose ports are an `Input<T>` and at most one `Output<U>`. With no output, `U` is `Infallible`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the stage of a key for items of `{T}`",
    note = "its ports must be one `Input<{T}>` and at most one `Output`"
)]
pub trait Keyable<T, U>: Dispatch {
    #[doc(hidden)]
    fn __layout() -> Layout;
    #[doc(hidden)]
    fn __output(&mut self) -> Option<&mut Output<U>>;
    #[doc(hidden)]
    fn __handle(&mut self, item: T) -> impl Handling;
}

pub(super) trait Key: Hash + Eq + Clone + Debug + Send + Sync + 'static {}

impl<K: Hash + Eq + Clone + Debug + Send + Sync + 'static> Key for K {}

/// The router pushes items, and an instance removes its key, only under this lock.
pub(super) type Live<K, T, U> = Mutex<HashMap<K, (Arc<KeyQueue<K, T, U>>, Task<()>)>>;

pub(super) type Notice<K> = Box<dyn Fn(K, Error) + Send + Sync>;

pub(super) struct Recipe<K, S, T> {
    pub factory: Box<dyn Fn(&K) -> S + Send + Sync>,
    pub idle: Duration,
    pub budget: RestartBudget,
    pub notice: Option<Notice<K>>,
    /// Set if failed items are dead letters.
    pub copy: Option<fn(&T) -> T>,
}
