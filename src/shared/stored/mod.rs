//! A variable in a store: every process applies one log of operations, per group, to its own copy.
//!
//! The store orders and replicates the log, so there is no consensus here. The protocols differ
//! only in what a call waits for.

mod deploy;
mod follower;
mod group;
mod protocols;
mod wire;
mod writer;

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::try_join_all;

use super::cell::Cell;
use super::instance::Instance;
use super::snapshot::Version;
use super::{Description, Storable};
use crate::messaging::session::Opened;
use crate::messaging::{Error, Store};
use group::Group;
use protocols::Stored;

type Result<T, E = Error> = std::result::Result<T, E>;

#[cfg(feature = "sqlite")]
const DEFAULT_FILE: &str = "teejoin.sqlite";

/// The modifiers that concern a store.
#[derive(Clone)]
pub(super) struct Terms {
    pub description: Description,
    /// What the program calls the type, which the description must agree with.
    pub type_name: String,
    pub store: Option<Store>,
    pub is_eternal: bool,
    pub deadline: Duration,
    pub linger: Duration,
}

impl Terms {
    pub fn new(description: Description) -> Self {
        let (deadline, linger) = (Duration::from_secs(15), Duration::from_millis(10));
        let type_name = description.type_name.clone();
        Self { description, type_name, store: None, is_eternal: false, deadline, linger }
    }

    /// Equal for declarations that mean the same variable.
    pub fn fingerprint(&self) -> String {
        let store = self.store.as_ref().map(|store| std::ptr::from_ref(store.session()));
        format!("{:?}", (&self.description, self.is_eternal, store))
    }

    fn check<D: Storable>(&self) -> Result<()> {
        let Description { type_name, groups, run, .. } = &self.description;
        self.description.check()?;
        let why = if *type_name != self.type_name {
            format!("it is described as a `{type_name}`, and opened as a `{}`", self.type_name)
        } else if *groups > 1 && D::__keys().is_none() {
            format!("a `{type_name}` has no keys to spread over {groups} groups")
        } else if self.is_eternal == run.is_some() {
            "in a store it is either `eternal`, or belongs to a `run`: give one of the two".into()
        } else if self.deadline.is_zero() {
            "its `timeout` must be more than zero".into()
        } else {
            return Ok(());
        };
        Err(Error::invalid(why))
    }
}

async fn default_store() -> Result<Store> {
    #[cfg(feature = "sqlite")]
    return Store::sqlite(DEFAULT_FILE).await;
    #[cfg(not(feature = "sqlite"))]
    Err(Error::invalid("give it a `store`, or turn on the feature `sqlite` for the default one"))
}

/// Gives the copy that this handle of the store already has, or else makes one.
pub(super) async fn open<D: Storable>(terms: Terms, initial: D) -> Result<Arc<Instance<D>>> {
    terms.check::<D>()?;
    let store = match &terms.store {
        Some(store) => store.clone(),
        None => default_store().await?,
    };
    let description = &terms.description;
    let opened =
        store.session().variable(deploy::log_name(&description.name, description.run.as_deref()));
    let mut opened = opened.lock().await;
    match opened.copy.as_ref().and_then(Weak::upgrade).map(Arc::downcast::<Instance<D>>) {
        Some(Ok(copy)) => {
            if let Some(remote) = copy.remote.as_ref().filter(|remote| !remote.is_broken()) {
                deploy::check_agreement(&remote.terms().description, description)?;
                return Ok(copy);
            }
        }
        Some(Err(_another_type)) => {}
        // The writes of a copy that has just been dropped must not land after this one's.
        None => {
            while let Some(task) = opened.tasks.last_mut() {
                drop(task.await);
                opened.tasks.pop();
            }
        }
    }
    let by_group = vec![0; if description.groups > 1 { description.groups } else { 0 }].into();
    let cell = Arc::new(Cell::new(Version { state: initial.clone(), number: 0, by_group }));
    let logs = deploy::open_logs(&store, description, terms.deadline).await?;
    let start = |(index, log)| Group::start(index, log, &store, &terms, &cell, &initial);
    let started = try_join_all(logs.into_iter().enumerate().map(start)).await?;
    let (groups, tasks) = started.into_iter().unzip();
    let remote = Box::new(Stored::new(store.clone(), terms.clone(), groups));
    let instance =
        Arc::new(Instance { name: description.name.clone(), cell, remote: Some(remote) });
    *opened = Opened { copy: Some(Arc::downgrade(&instance) as _), tasks };
    Ok(instance)
}
