//! What the derive calls for the fields that are marked `#[state]`. Not public API.
#![allow(missing_docs)]

use std::collections::BTreeMap;
use std::hash::Hash;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::StateMap;
use super::encoding::encode;
use crate::{Checkpoint, SavedState, StageError, StageResult};

/// By name, each field's version and its encoding. A map is in the entries, and has none.
type Fields = BTreeMap<String, (u32, serde_bytes::ByteBuf)>;

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be saved",
    note = "a `#[state]` field is a `StateMap`, or implements serde's `Serialize` and `Deserialize`"
)]
pub trait StateField {
    fn save_field(&mut self, checkpoint: &mut Checkpoint) -> StageResult<Vec<u8>>;

    fn load_field(&mut self, saved: &SavedState) -> StageResult;
}

impl<T: Serialize + DeserializeOwned> StateField for T {
    fn save_field(&mut self, _: &mut Checkpoint) -> StageResult<Vec<u8>> {
        encode(self)
    }

    fn load_field(&mut self, saved: &SavedState) -> StageResult {
        saved.read().map(|value| *self = value)
    }
}

impl<K, V> StateField for StateMap<K, V>
where
    K: Hash + Eq + Clone + Serialize + DeserializeOwned,
    V: Serialize + DeserializeOwned,
{
    fn save_field(&mut self, checkpoint: &mut Checkpoint) -> StageResult<Vec<u8>> {
        self.save(checkpoint).map(|()| Vec::new())
    }

    fn load_field(&mut self, saved: &SavedState) -> StageResult {
        if !saved.is_additional() {
            self.clear();
        }
        self.restore(saved)
    }
}

pub struct FieldWriter<'a>(&'a mut Checkpoint, Fields);

impl<'a> FieldWriter<'a> {
    pub fn new(checkpoint: &'a mut Checkpoint) -> Self {
        Self(checkpoint, Fields::new())
    }

    pub fn field(&mut self, name: &str, version: u32, field: &mut impl StateField) -> StageResult {
        let bytes = field.save_field(self.0)?;
        if bytes.is_empty() && self.1.values().any(|(_, other)| other.is_empty()) {
            return Err(StageError::fatal("only one `#[state]` field can be a `StateMap`"));
        }
        if !bytes.is_empty() && self.0.is_shared_by_key() {
            let why =
                format!("its replicas share their state by key, but `{name}` is no `StateMap`");
            return Err(StageError::fatal(why));
        }
        self.1.insert(name.to_owned(), (version, bytes.into()));
        Ok(())
    }

    pub fn finish(self) -> StageResult {
        self.0.save(&self.1)
    }
}

pub struct FieldReader<'a>(&'a SavedState, Fields);

impl<'a> FieldReader<'a> {
    pub fn new(saved: &'a SavedState) -> StageResult<Self> {
        Ok(Self(saved, saved.read()?))
    }

    /// A field that was not saved stays as it is.
    pub fn field<T: StateField>(
        &mut self,
        name: &str,
        version: u32,
        field: &mut T,
        migrate: Option<fn(u32, &SavedState) -> StageResult<T>>,
    ) -> StageResult {
        let Some((old, bytes)) = self.1.remove(name) else { return Ok(()) };
        let own = (!bytes.is_empty()).then(|| SavedState::from_bytes(bytes.into_vec()));
        let saved = own.as_ref().unwrap_or(self.0);
        match migrate.filter(|_| old < version) {
            Some(_) if self.0.is_additional() => Err(SavedState::misfit(format_args!(
                "`{name}` cannot be migrated while the count of replicas changes"
            ))),
            Some(migrate) => migrate(old, saved).map(|new| *field = new),
            None if old == version => field.load_field(saved),
            None => Err(SavedState::misfit(format_args!(
                "`{name}` was saved in version {old}, and nothing migrates it to version {version}"
            ))),
        }
    }

    pub fn finish(self) -> StageResult {
        let gone = |name| Err(SavedState::misfit(format_args!("no field takes its `{name}`")));
        self.1.keys().next().map_or(Ok(()), gone)
    }
}
