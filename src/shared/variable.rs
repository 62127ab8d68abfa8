//! The declaration of a variable, with its modifiers.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::instance::Instance;
use super::options::StoreOptions;
use super::stored;
use super::{Data, Description, Protocol, Shared, SharedMut, Storable};
use crate::messaging::{Error, Store};

/// Which stages see a variable, and which share a copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Scope {
    /// The stages of the pipeline or composite that declares it see it, and each has its own copy.
    #[default]
    Private,
    /// The same, but the replicas of a stage share one copy.
    Static,
    /// Every stage sees it, and there is one copy.
    Public,
}

/// Marks a [`Variable`] whose handle is a [`Shared`].
#[derive(Debug)]
pub enum Constant {}

/// Marks a [`Variable`] whose handle is a [`SharedMut`].
#[derive(Debug)]
pub enum Mutable {}

/// [`Constant`] or [`Mutable`].
pub trait Access: sealed::Sealed + 'static {
    /// The handle of such a variable.
    type Handle<D: Data>;

    #[doc(hidden)]
    fn __handle<D: Data>(handle: Shared<D>) -> Self::Handle<D>;
}

pub(super) mod sealed {
    pub trait Sealed {
        const IS_MUTABLE: bool;
    }
}

impl sealed::Sealed for Constant {
    const IS_MUTABLE: bool = false;
}

impl sealed::Sealed for Mutable {
    const IS_MUTABLE: bool = true;
}

impl Access for Constant {
    type Handle<D: Data> = Shared<D>;

    fn __handle<D: Data>(handle: Shared<D>) -> Shared<D> {
        handle
    }
}

impl Access for Mutable {
    type Handle<D: Data> = SharedMut<D>;

    fn __handle<D: Data>(handle: Shared<D>) -> SharedMut<D> {
        SharedMut(handle)
    }
}

/// A variable's name, first state and modifiers. [Declare](crate::Pipeline::declare) it in a
/// pipeline, or [open](Self::open) it yourself.
///
/// Unless a modifier says otherwise it is private and constant, and lives in this process for as
/// long as the run.
#[must_use = "a variable does nothing until it is declared or opened"]
pub struct Variable<D: Data, A: Access = Constant> {
    pub(super) recipe: Recipe<D>,
    pub(super) scope: Scope,
    access: PhantomData<fn() -> A>,
}

type Opening<D> = BoxFuture<'static, Result<Arc<Instance<D>>, Error>>;

pub(super) struct Recipe<D: Data> {
    initial: D,
    pub options: StoreOptions,
    /// Set by the modifiers that need serde.
    open_stored: Option<fn(StoreOptions, D) -> Opening<D>>,
}

impl<D: Data> Recipe<D> {
    /// Opens the copy called `key`.
    pub fn open(&self, key: &str) -> Opening<D> {
        let (initial, open_stored) = (self.initial.clone(), self.open_stored);
        let mut options = self.options.clone();
        let name = std::mem::replace(&mut options.description.name, key.to_owned());
        let key = key.to_owned();
        Box::pin(async move {
            let opened = async {
                super::description::check_name(&name)?;
                match open_stored {
                    Some(open) => open(options, initial).await,
                    None => Ok(Instance::local(&key, initial)),
                }
            };
            opened.await.map_err(|error| error.at(format_args!("cannot open the variable `{key}`")))
        })
    }
}

impl<D: Data> Variable<D> {
    /// The name has 1 to 100 bytes, and none of `.`, `/` and `#`. In a store, `initial` counts only
    /// if the variable is new.
    pub fn new(name: impl Into<String>, initial: D) -> Self {
        let options = StoreOptions::new(Description::new(name, super::data::short_name::<D>()));
        let recipe = Recipe { initial, options, open_stored: None };
        Self { recipe, scope: Scope::default(), access: PhantomData }
    }

    /// Lets it be written.
    pub fn mutable(self) -> Variable<D, Mutable> {
        Variable { recipe: self.recipe, scope: self.scope, access: PhantomData }
    }
}

impl<D: Storable> Variable<D> {
    /// The public variable of a description, in `store`. It does not open if the description gives
    /// another type than `D`.
    pub fn from_description(description: &Description, store: &Store, initial: D) -> Self {
        let mut variable = Self::new("", initial).scope(Scope::Public).store(store);
        variable.recipe.options.description = description.clone();
        variable.recipe.options.is_eternal = description.run.is_none();
        variable
    }
}

impl<D: Data, A: Access> Variable<D, A> {
    /// Sets who sees it and who shares it.
    pub fn scope(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    fn describing(mut self, change: impl FnOnce(&mut Description)) -> Self {
        change(&mut self.recipe.options.description);
        self
    }

    /// The bytes that the state is expected to take. A larger one is snapshotted less often.
    pub fn size_hint(self, bytes: u64) -> Self {
        self.describing(|description| description.size_hint = Some(bytes))
    }

    /// The name of its type in a store, where only a type of the same name may open it. The default
    /// is the Rust name without paths, such as `Map<String, u32>`. Give the old one after renaming.
    pub fn type_name(mut self, name: impl Into<String>) -> Self {
        let StoreOptions { type_name, description, .. } = &mut self.recipe.options;
        let old = std::mem::replace(type_name, name.into());
        // One from a description stays, to be checked.
        if description.type_name == old {
            description.type_name.clone_from(type_name);
        }
        self
    }

    /// The protocol in a store. The default is [`Protocol::Atomic`], and with no store it always is.
    pub fn protocol(self, protocol: Protocol) -> Self {
        self.describing(|description| description.protocol = protocol)
    }

    /// Partitions the keys of a [`Map`](super::Map) or [`Set`](super::Set) over so many logs in its
    /// store, at most 64, each under the protocol.
    pub fn groups(self, groups: usize) -> Self {
        self.describing(|description| description.groups = groups)
    }

    /// How many servers keep each log. The default is the store's number.
    pub fn replicas(self, replicas: usize) -> Self {
        self.describing(|description| description.replicas = Some(replicas))
    }

    /// How long a call may wait for the store. The default, 15 seconds, outlasts a failover.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.recipe.options.deadline = timeout;
        self
    }

    /// How long a buffered write waits for others to go with it. The default is 10 ms.
    pub fn linger(mut self, linger: Duration) -> Self {
        self.recipe.options.linger = linger;
        self
    }

    /// Opens it outside any pipeline, for tasks and closures. [`share`](crate::Pipeline::share)
    /// makes it known to stages as well. Cancelling it leaves at most an unused variable behind.
    ///
    /// # Errors
    ///
    /// If its modifiers do not go together, the store has it with another type, protocol or number
    /// of groups, or the store does not answer by the deadline.
    pub async fn open(self) -> Result<A::Handle<D>, Error> {
        let opening = self.recipe.open(&self.recipe.options.description.name);
        Ok(A::__handle(Shared::new(opening.await?)))
    }
}

impl<D: Storable, A: Access> Variable<D, A> {
    fn stored(mut self, change: impl FnOnce(&mut StoreOptions)) -> Self {
        self.recipe.open_stored = Some(|options, initial| Box::pin(stored::open(options, initial)));
        change(&mut self.recipe.options);
        self
    }

    /// Has it outlive the run. With no [`store`](Self::store) it lives in the SQLite file
    /// `teejoin.sqlite` of the working directory, which needs the feature `sqlite`.
    pub fn eternal(self) -> Self {
        self.stored(|options| options.is_eternal = true)
    }

    /// Keeps it in `store`, and shares it with every process that does the same. It must then be
    /// [`eternal`](Self::eternal), or say which [run](Self::run) it belongs to.
    pub fn store(self, store: &Store) -> Self {
        self.stored(|options| options.store = Some(store.clone()))
    }

    /// Shares it, in a store, only among the processes that give this id of their run. Under a new
    /// id it begins anew.
    pub fn run(self, id: impl Into<String>) -> Self {
        self.stored(|options| options.description.run = Some(id.into()))
    }

    /// What a deployment needs to know of it.
    pub fn describe(&self) -> Description {
        self.recipe.options.description.clone()
    }
}

impl<D: Data, A: Access> fmt::Debug for Variable<D, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let description = &self.recipe.options.description;
        f.debug_tuple("Variable").field(description).field(&self.scope).finish()
    }
}
