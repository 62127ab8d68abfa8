//! How a variable is kept in a store.

use std::time::Duration;

use super::{Description, Storable};
use crate::messaging::{Error, Result, Store};

#[derive(Clone)]
pub(super) struct StoreOptions {
    pub description: Description,
    /// What the program calls the type, which the description must agree with.
    pub type_name: String,
    pub store: Option<Store>,
    pub is_eternal: bool,
    pub deadline: Duration,
    pub linger: Duration,
}

impl StoreOptions {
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

    pub fn check<D: Storable>(&self) -> Result<()> {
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
