//! Looking at the variables of a run, and setting them.

use crate::config::{Error, Live, PipelineFile, Resources, VariableHandle};
use crate::record::Value;

/// One of a file's `variables`, at one moment.
#[derive(Clone, Debug, PartialEq)]
pub struct VariableState {
    pub(crate) name: String,
    pub(crate) kind: &'static str,
    pub(crate) is_mutable: bool,
    pub(crate) value: Value,
}

impl VariableState {
    /// The file's variables that are in a store, or only the one called `name`, with no run. Its
    /// stages need not be valid, and a store that does not exist is an error.
    pub async fn stored(file: &PipelineFile, name: Option<&str>) -> Result<Vec<Self>, Error> {
        let (mut resources, mut all) = (Resources::read(file, None)?, Vec::new());
        resources.variables.connect_stored(&resources.stores, name).await?;
        for (name, is_mutable, handle) in resources.variables.iter() {
            let (kind, value) = (handle.kind(), handle.get().await.map_err(Error::new)?);
            all.push(Self { name: name.to_owned(), kind, is_mutable, value });
        }
        Ok(all)
    }

    /// Like [`Live::set_variable`], for one that is in a store.
    pub async fn store(file: &PipelineFile, name: &str, value: Value) -> Result<(), Error> {
        let mut resources = Resources::read(file, None)?;
        resources.variables.connect_stored(&resources.stores, Some(name)).await?;
        Ok(resources.variables.set(name, value).await?)
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its `type`: `value`, `counter`, `map`, `set` or `list`.
    pub fn kind(&self) -> &'static str {
        self.kind
    }

    /// Whether it can be set.
    pub fn is_mutable(&self) -> bool {
        self.is_mutable
    }

    /// Its state. A map is a record and a set is a list, both sorted.
    pub fn value(&self) -> &Value {
        &self.value
    }
}

impl Live {
    /// The file's variables in its order, as this process sees them. Needs the feature `shared`.
    pub fn variables(&self) -> Vec<VariableState> {
        let state = |(name, is_mutable, handle): (&str, _, &VariableHandle)| VariableState {
            name: name.to_owned(),
            kind: handle.kind(),
            is_mutable,
            value: handle.peek(),
        };
        self.editor.state.lock().resources.variables.iter().map(state).collect()
    }

    /// Gives a mutable variable the state `value`, in the form that its `initial` has. The file
    /// stays as it is. Needs the feature `shared`.
    ///
    /// # Cancel safety
    ///
    /// A map, a set or a list changes element by element. Readers can see it half way, and a call
    /// that fails or is cancelled can leave it so.
    pub async fn set_variable(&self, name: &str, value: Value) -> Result<(), Error> {
        let variables = self.editor.state.lock().resources.variables.clone();
        Ok(variables.set(name, value).await?)
    }
}
