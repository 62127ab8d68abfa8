//! The handles of a variable: one that reads, and one that also writes.

use std::any::{Any, TypeId};
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use tokio::time::Instant;

use super::binder::{Need, VariableType, Variables};
use super::data::short_name;
use super::instance::{Instance, Key};
use super::snapshot::Version;
use super::{Data, Snapshot, Watch};
use crate::engine::stage::{Binder, BindingRef, BoundField, Field, Part};
use crate::messaging::{Error, ErrorKind};

/// Reads a variable. Clones are the same variable.
///
/// As a `#[shared]` field of a stage, a [default](Default) or [named](Self::named) one is bound
/// before `on_validate`. Until then it is a variable of its own, with the default state.
pub struct Shared<D: Data> {
    pub(super) instance: Arc<Instance<D>>,
    is_open: bool,
}

/// Reads and writes a variable that was declared [`mutable`](super::Variable::mutable). It has all
/// the methods of a [`Shared`].
///
/// # Cancel safety
///
/// A write that is cancelled is applied once or not at all.
pub struct SharedMut<D: Data>(pub(super) Shared<D>);

impl<D: Data> Shared<D> {
    pub(super) fn new(instance: Arc<Instance<D>>) -> Self {
        Self { instance, is_open: true }
    }

    /// The variable must be of the type `D`.
    pub(super) fn of(variable: BindingRef) -> Option<Self> {
        (variable as Arc<dyn Any + Send + Sync>).downcast().ok().map(Self::new)
    }

    /// A field for the variable of this name, in place of the name that the derive gives.
    pub fn named(name: impl AsRef<str>) -> Self
    where
        D: Default,
    {
        Self { instance: Instance::local(name.as_ref(), D::default()), is_open: false }
    }

    /// The variable's name. That of a private or static one begins with its stage's.
    pub fn name(&self) -> &str {
        &self.instance.name
    }

    /// This process's copy, without waiting, so a plain handler can read it.
    ///
    /// With no store it is the latest state. With one, it can be behind other processes' writes.
    #[inline]
    pub fn peek(&self) -> Snapshot<D> {
        Snapshot(self.instance.cell.load())
    }

    /// The state, as fresh as the variable's [`Protocol`](super::Protocol) promises. It shows this
    /// process's earlier writes. Cancelling it does nothing.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](ErrorKind::Unavailable) at the deadline, in place of a stale answer.
    pub async fn get(&self) -> Result<Snapshot<D>, Error> {
        self.get_for(None).await
    }

    pub(super) async fn get_for(&self, key: Option<Key<'_>>) -> Result<Snapshot<D>, Error> {
        if let Some(remote) = &self.instance.remote {
            remote.refresh(key).await?;
        }
        Ok(self.peek())
    }

    /// The states of this process's copy, for a task, [`Pipeline::stream`](crate::Pipeline::stream)
    /// or [`Feed::stream`](crate::Feed::stream).
    pub fn watch(&self) -> Watch<D> {
        Watch { instance: Arc::clone(&self.instance), seen: Default::default() }
    }

    pub(super) fn opened(&self) -> Option<BindingRef> {
        self.is_open.then(|| self.instance.clone() as _)
    }

    fn need(&self, declared_as: &str, mutable: bool) -> Need {
        let name = if self.name().is_empty() { declared_as } else { self.name() };
        self.opened().map_or_else(|| Need::Named(name.into(), type_of::<D>(mutable)), Need::Opened)
    }

    fn bind(&mut self, variable: BindingRef) {
        if let Some(bound) = Self::of(variable) {
            *self = bound;
        }
    }
}

pub(super) fn type_of<D: Data>(mutable: bool) -> VariableType {
    VariableType { id: TypeId::of::<D>(), name: short_name::<D>(), mutable }
}

impl<D: Data> SharedMut<D> {
    /// A field for the variable of this name, in place of the name that the derive gives.
    pub fn named(name: impl AsRef<str>) -> Self
    where
        D: Default,
    {
        Self(Shared::named(name))
    }

    /// Applies the operation, and returns its reply. Under every protocol it waits for the store.
    ///
    /// # Errors
    ///
    /// [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) at the deadline, and
    /// [`TooLarge`](ErrorKind::TooLarge) for an operation that the store cannot take.
    pub async fn update(&self, op: D::Op) -> Result<D::Reply, Error> {
        let reply = self.apply(op, None).await?;
        reply.ok_or_else(|| Error::new(ErrorKind::Damaged, "the store refused an operation"))
    }

    /// Compare-and-set: applies the operation only if the variable, or the key's group, has not
    /// changed since `snapshot` was taken of it. Otherwise it returns `None`.
    pub async fn update_if(
        &self,
        snapshot: &Snapshot<D>,
        op: D::Op,
    ) -> Result<Option<D::Reply>, Error> {
        self.apply(op, Some(&snapshot.0)).await
    }

    /// Applies the operation that `decide` makes of the state, if it makes one, and has it decide
    /// again whenever another write came between. An operation that decides by itself needs only
    /// one trip to the store, and never has to try again.
    ///
    /// # Errors
    ///
    /// Also [`Unavailable`](ErrorKind::Unavailable) if other writes keep coming between until the
    /// deadline. Then nothing was applied.
    pub async fn update_with(
        &self,
        mut decide: impl FnMut(&D) -> Option<D::Op>,
    ) -> Result<Option<D::Reply>, Error> {
        let deadline =
            self.instance.remote.as_ref().map(|remote| (Instant::now(), remote.options().deadline));
        while deadline.is_none_or(|(began, deadline)| began.elapsed() < deadline) {
            let snapshot = self.get().await?;
            let Some(op) = decide(&snapshot) else { return Ok(None) };
            if let Some(reply) = self.update_if(&snapshot, op).await? {
                return Ok(Some(reply));
            }
        }
        let why =
            format!("the variable `{}`: other writes came between until the deadline", self.name());
        Err(Error::new(ErrorKind::Unavailable, why))
    }

    async fn apply(
        &self,
        op: D::Op,
        if_at: Option<&Version<D>>,
    ) -> Result<Option<D::Reply>, Error> {
        match &self.instance.remote {
            Some(remote) => remote.update(op, if_at).await,
            None => {
                tokio::task::coop::consume_budget().await;
                Ok(self.instance.apply_here(op, if_at))
            }
        }
    }

    /// Like [`update`](Self::update) with no reply, so that under
    /// [`Protocol::Buffered`](super::Protocol::Buffered) it waits only for room in the buffer.
    pub async fn write(&self, op: D::Op) -> Result<(), Error> {
        match &self.instance.remote {
            Some(remote) => remote.write(op).await,
            None => self.update(op).await.map(drop),
        }
    }

    /// Writes without waiting, so a plain handler can. With no store it is applied at once.
    ///
    /// With one it is queued, in order, and [`peek`](Shared::peek) shows it only later. A stage
    /// with a `#[shared]` field is held back between slices while the queue is long.
    ///
    /// # Errors
    ///
    /// [`Full`](ErrorKind::Full) once 64 MiB are queued.
    pub fn post(&self, op: D::Op) -> Result<(), Error> {
        match &self.instance.remote {
            Some(remote) => remote.post(op),
            None => {
                self.instance.apply_here(op, None);
                Ok(())
            }
        }
    }

    /// Waits until this process's earlier writes are in the store. A run does this for its
    /// variables before each checkpoint commits, and at its end.
    pub async fn flush(&self) -> Result<(), Error> {
        let Some(remote) = &self.instance.remote else { return Ok(()) };
        remote.flush().await
    }
}

impl<D: Data> Deref for SharedMut<D> {
    type Target = Shared<D>;

    #[inline]
    fn deref(&self) -> &Shared<D> {
        &self.0
    }
}

impl<D: Data> From<SharedMut<D>> for Shared<D> {
    fn from(handle: SharedMut<D>) -> Self {
        handle.0
    }
}

impl<D: Data> Clone for Shared<D> {
    fn clone(&self) -> Self {
        Self { instance: Arc::clone(&self.instance), is_open: self.is_open }
    }
}

impl<D: Data> Clone for SharedMut<D> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

macro_rules! impl_field {
    ($handle:ident, $mutable:literal $(, $inner:tt)?) => {
        impl<D: Data + Default> Default for $handle<D> {
            fn default() -> Self {
                Self::named("")
            }
        }

        impl<D: Data> BoundField for $handle<D> {
            fn need(&self, name: &str) -> Box<dyn std::any::Any + Send> {
                Box::new(Shared::need(self, name, $mutable))
            }

            fn new_binder(&self) -> Box<dyn Binder> {
                Box::<Variables>::default()
            }

            fn bind(&mut self, variable: BindingRef) {
                Shared::bind(&mut (*self)$(.$inner)?, variable);
            }
        }

        impl<D: Data> Field for $handle<D> {
            fn part(&mut self, _: usize) -> Part<'_> {
                Part::Bound(self)
            }
        }

        impl<D: Data> fmt::Debug for $handle<D> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($handle)).field(&self.name()).finish()
            }
        }
    };
}

impl_field!(Shared, false);
impl_field!(SharedMut, true, 0);

/// Has the derive refuse a handle that lacks its attribute, and so would be a variable of its own.
mod unmarked {
    use super::{Data, Shared, SharedMut};
    use crate::engine::stage::Unmarked;

    #[diagnostic::on_unimplemented(
        message = "this field has no attribute, so it would never be bound to a variable",
        label = "add `#[shared]`"
    )]
    pub trait SharedAttribute {}

    impl<D: Data> Unmarked<Shared<D>> {
        #[doc(hidden)]
        pub fn check<Never: SharedAttribute>() {}
    }

    impl<D: Data> Unmarked<SharedMut<D>> {
        #[doc(hidden)]
        pub fn check<Never: SharedAttribute>() {}
    }
}
