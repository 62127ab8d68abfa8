//! Opens a stored variable, or finds the copy that this process already has.

use std::sync::{Arc, Weak};

use futures::future::try_join_all;

use super::deploy;
use super::group::Group;
use super::protocols::Stored;
use crate::messaging::session::Opened;
use crate::messaging::{Result, Store};
use crate::shared::Storable;
use crate::shared::cell::Cell;
use crate::shared::instance::Instance;
use crate::shared::options::StoreOptions;
use crate::shared::snapshot::Version;

#[cfg(feature = "sqlite")]
const DEFAULT_FILE: &str = "teejoin.sqlite";

async fn default_store() -> Result<Store> {
    #[cfg(feature = "sqlite")]
    return Store::sqlite(DEFAULT_FILE).await;
    #[cfg(not(feature = "sqlite"))]
    Err(crate::messaging::Error::invalid(
        "give it a `store`, or turn on the feature `sqlite` for the default one",
    ))
}

/// Gives the copy that this handle of the store already has, or else makes one.
pub(in crate::shared) async fn open<D: Storable>(
    options: StoreOptions,
    initial: D,
) -> Result<Arc<Instance<D>>> {
    options.check::<D>()?;
    let store = match &options.store {
        Some(store) => store.clone(),
        None => default_store().await?,
    };
    let description = &options.description;
    let opened =
        store.session().variable(deploy::log_name(&description.name, description.run.as_deref()));
    let mut opened = opened.lock().await;
    match opened.copy.as_ref().and_then(Weak::upgrade).map(Arc::downcast::<Instance<D>>) {
        Some(Ok(copy)) => {
            if let Some(remote) = copy.remote.as_ref().filter(|remote| !remote.is_broken()) {
                deploy::check_agreement(&remote.options().description, description)?;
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
    let logs = deploy::open_logs(&store, description, options.deadline).await?;
    let start = |(index, log)| Group::start(index, log, &store, &options, &cell, &initial);
    let started = try_join_all(logs.into_iter().enumerate().map(start)).await?;
    let (groups, tasks) = started.into_iter().unzip();
    let remote = Box::new(Stored { options: options.clone(), groups });
    let instance =
        Arc::new(Instance { name: description.name.clone(), cell, remote: Some(remote) });
    *opened = Opened { copy: Some(Arc::downgrade(&instance) as _), tasks };
    Ok(instance)
}
