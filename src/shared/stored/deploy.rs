//! Making and deleting the logs of a variable, which needs no knowledge of its Rust type.

use std::sync::Arc;
use std::time::Duration;

use crate::messaging::log::{Log, LogSpec};
use crate::messaging::{Error, ErrorKind, Result, Store};
use crate::shared::Description;
use crate::shared::description::check_name;
use crate::shared::options::StoreOptions;

impl Store {
    /// Makes what the described variables need in the store, unless it is there. The first process
    /// to open each gives it its first state. Needs the feature `shared`.
    ///
    /// # Errors
    ///
    /// [`Invalid`](ErrorKind::Invalid) if a description is, and then nothing has been made; or if
    /// the store has the variable with another type, protocol, or number of groups or replicas.
    pub async fn deploy(&self, descriptions: &[Description]) -> Result<()> {
        let place = |d: &Description| format!("cannot deploy the variable `{}`", d.name);
        for description in descriptions {
            let checked = check_name(&description.name).and_then(|()| description.check());
            checked.map_err(|error| error.at(place(description)))?;
        }
        for description in descriptions {
            let opened =
                open_logs(self, description, StoreOptions::new(description.clone()).deadline);
            opened.await.map_err(|error| error.at(place(description)))?;
        }
        Ok(())
    }

    /// Deletes an eternal variable, and says whether there was one. Handles that are still open
    /// then fail. Needs the feature `shared`.
    pub async fn forget_variable(&self, name: &str) -> Result<bool> {
        self.forget_logs(log_name(name, None)).await
    }

    /// The same for a variable that belongs to a [run](crate::shared::Variable::run).
    pub async fn forget_variable_of_run(&self, name: &str, run: &str) -> Result<bool> {
        self.forget_logs(log_name(name, Some(run))).await
    }

    async fn forget_logs(&self, name: String) -> Result<bool> {
        self.session().forget(&name);
        let forgotten = self.backend.forget_logs(&name).await;
        forgotten.map_err(|error| error.at(format_args!("cannot delete the variable `{name}`")))
    }
}

/// No eternal variable has a name that begins with `#`.
pub(super) fn log_name(variable: &str, run: Option<&str>) -> String {
    run.map_or_else(|| variable.to_owned(), |run| format!("#{run}#{variable}"))
}

/// In order, so that a variable with another layout is found out before a log is added to it.
pub(super) async fn open_logs(
    store: &Store,
    description: &Description,
    deadline: Duration,
) -> Result<Vec<Arc<dyn Log>>> {
    let about = serde_json::to_string(description).map_err(Error::invalid)?;
    let mut logs = Vec::new();
    for group in 0..description.groups {
        let spec = LogSpec {
            variable: log_name(&description.name, description.run.as_deref()),
            part: group.to_string(),
            about: about.clone(),
            replicas: description.replicas,
        };
        let log = tokio::time::timeout(deadline, store.backend.open_log(&spec)).await;
        let late = format!("the store did not answer within {deadline:?}");
        let log = log.map_err(|_| Error::new(ErrorKind::Unavailable, late))??;
        let unreadable =
            |why| Error::new(ErrorKind::Damaged, format!("its description is unreadable: {why}"));
        let stored: Description = serde_json::from_str(log.about()).map_err(unreadable)?;
        stored.check()?;
        check_agreement(&stored, description)?;
        logs.push(log);
    }
    Ok(logs)
}

pub(super) fn check_agreement(stored: &Description, wanted: &Description) -> Result<()> {
    if let Some(replicas) = wanted.replicas.filter(|_| wanted.replicas != stored.replicas) {
        let has = stored.replicas.map_or("the store's own number of".into(), |n| n.to_string());
        return Err(Error::invalid(format!("it was made with {has} replicas, not {replicas}")));
    }
    let layout =
        |d: &Description| format!("a `{}`, {}, groups: {}", d.type_name, d.protocol, d.groups);
    let (stored, wanted) = (layout(stored), layout(wanted));
    if stored == wanted {
        return Ok(());
    }
    let advice = "Open it as it is, or give it another name";
    Err(Error::invalid(format!("the store has it as {stored}; not as {wanted}. {advice}")))
}
