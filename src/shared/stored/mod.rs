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

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;

use super::cell::Cell;
use super::instance::Instance;
use super::snapshot::Version;
use super::{Description, Storable};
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
    pub store: Option<Store>,
    pub is_eternal: bool,
    pub deadline: Duration,
    pub linger: Duration,
}

impl Terms {
    pub fn new(description: Description) -> Self {
        let (deadline, linger) = (Duration::from_secs(15), Duration::from_millis(10));
        Self { description, store: None, is_eternal: false, deadline, linger }
    }

    fn check<D: Storable>(&self) -> Result<()> {
        let Description { type_name, groups, run, .. } = &self.description;
        self.description.check()?;
        let why = if *type_name != D::type_name() {
            format!("it is described as a `{type_name}`, and opened as a `{}`", D::type_name())
        } else if *groups > 1 && D::__keys().is_none() {
            format!("a `{type_name}` has no keys to spread over {groups} groups")
        } else if self.is_eternal == run.is_some() {
            "in a store it is either `eternal`, or belongs to a `run`: give one of the two".into()
        } else if self.deadline.is_zero() {
            "its `deadline` must be more than zero".into()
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
    let once = store.session().variable(&description.name, description.run.as_deref());
    let mut copy = once.lock().await;
    if let Some(copy) =
        copy.as_ref().and_then(|copy| copy.upgrade()?.downcast::<Instance<D>>().ok())
        && let Some(remote) = copy.remote.as_ref().filter(|remote| !remote.is_broken())
    {
        deploy::check_agreement(remote.description(), description)?;
        return Ok(copy);
    }
    let by_group = vec![0; if description.groups > 1 { description.groups } else { 0 }].into();
    let cell = Arc::new(Cell::new(Version { state: initial.clone(), number: 0, by_group }));
    let logs = deploy::open_logs(&store, description, terms.deadline).await?;
    let start = |(index, log)| Group::start(index, log, &store, &terms, &cell, &initial);
    let groups = try_join_all(logs.into_iter().enumerate().map(start)).await?;
    let remote = Box::new(Stored::new(store.clone(), terms.clone(), groups));
    let instance =
        Arc::new(Instance { name: description.name.clone(), cell, remote: Some(remote) });
    *copy = Some(Arc::downgrade(&instance) as _);
    Ok(instance)
}
