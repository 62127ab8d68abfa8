//! Looking at the state that a file's runs have saved, and resetting it.

use std::collections::BTreeMap;

use ciborium::Value as Cbor;
use serde_json::Value as Json;

use crate::SavedState;
use crate::config::{Error, PipelineFile, Problem, Resources};
use crate::messaging::Store;

/// What the runs of a file have saved under its `checkpoints`. Needs the feature `messaging`.
#[derive(Debug)]
pub struct StoredState {
    /// `None` if the store does not exist yet.
    store: Option<(Store, String)>,
    stages: Vec<StageState>,
}

/// The part of a [`StoredState`] that is one stage's, with all its replicas.
#[derive(Debug)]
pub struct StageState {
    name: String,
    /// By key.
    parts: BTreeMap<String, SavedState>,
}

impl StoredState {
    /// Reads it. The file's stages need not be valid, and no store is created.
    pub async fn open(file: &PipelineFile) -> Result<Self, Error> {
        let resources = Resources::read(file, None)?;
        if !resources.has_checkpoints() {
            return Err(Error::new("the file has no `checkpoints`, so it saves no state"));
        }
        let store = resources.open_checkpoints(true).await?;
        let mut stages = BTreeMap::<String, BTreeMap<_, _>>::new();
        if let Some((store, name)) = &store {
            for (key, state) in store.states(name).await.map_err(Error::new)? {
                stages.entry(stage_of(&key, file)).or_default().insert(key, state);
            }
        }
        let stages = stages.into_iter().map(|(name, parts)| StageState { name, parts }).collect();
        Ok(Self { store, stages })
    }

    /// The stages that have any, by name. Some may no longer be in the file.
    pub fn stages(&self) -> &[StageState] {
        &self.stages
    }

    /// The one of that name.
    pub fn stage(&self, name: &str) -> Result<&StageState, Error> {
        let known = self.stages.iter().map(StageState::name);
        let found = self.stages.iter().find(|stage| stage.name == name);
        Ok(found.ok_or_else(|| Problem::unknown("state of a stage called", name, known))?)
    }

    /// Deletes the state of these stages, all or none. No run may be going on. What a job has
    /// appended to files is cut off by its next run.
    ///
    /// # Errors
    ///
    /// Also if that would leave only some of a job's progress.
    pub async fn reset(&self, stages: &[&StageState]) -> Result<(), Error> {
        let Some((store, name)) = &self.store else { return Ok(()) };
        let is_chosen = |stage: &StageState| stages.iter().any(|it| it.name == stage.name);
        if stages.iter().any(|stage| stage.is_of_a_job())
            && let Some(other) = self.stages.iter().find(|it| it.is_of_a_job() && !is_chosen(it))
        {
            let why = format!(
                "`{}` has progress of the same job. Reset all of that, as `--all` does, or none",
                other.name
            );
            return Err(Error::new(why));
        }
        let is_theirs = |row: &String| {
            let (of, part) = row.rsplit_once('.').unwrap_or_default();
            let mut states = stages.iter().flat_map(|stage| &stage.parts);
            states
                .any(|(key, it)| row == key || (of == key && !(part == "note" && it.is_of_a_job())))
        };
        store.forget_states(name, is_theirs).await.map(drop).map_err(Error::new)
    }
}

/// The start of a key, down to the first stage that is no use of a composite.
fn stage_of(key: &str, file: &PipelineFile) -> String {
    let (mut words, mut around) = (Vec::new(), Some(&file.root));
    for word in key.split('.').next().unwrap_or(key).split('/') {
        let Some(stages) = around else { break };
        words.push(word);
        let kind = stages.get("stages").and_then(|stages| stages.get(word)?.get("type"));
        let kind = kind.and_then(|kind| file.scope.read::<String>(kind).ok());
        around = kind.and_then(|kind| file.root.get("composites")?.get(&kind));
    }
    words.join("/")
}

impl StageState {
    /// The stage's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many bytes it takes.
    pub fn size(&self) -> usize {
        self.parts.values().map(SavedState::size).sum()
    }

    /// How many keys or records it has.
    pub fn entries(&self) -> usize {
        self.parts.values().map(|part| part.entries().count()).sum()
    }

    /// The settings that it was saved for, if it depends on any.
    pub fn shape(&self) -> Option<&str> {
        self.parts.values().find_map(SavedState::shape)
    }

    /// Whether it is the progress of a job that has not finished.
    pub fn is_of_a_job(&self) -> bool {
        self.parts.values().any(SavedState::is_of_a_job)
    }

    /// Its content, to be looked at: for each part what is saved whole, and then each entry.
    pub fn to_json(&self) -> impl Iterator<Item = Json> {
        self.parts.values().flat_map(|part| {
            let whole = Some(part.as_bytes()).filter(|bytes| !bytes.is_empty()).map(bytes_as_json);
            let entries =
                part.entries().map(|(_, bytes)| decode(bytes).unwrap_or_else(|| bytes.into()));
            whole.into_iter().chain(entries)
        })
    }
}

fn decode(mut bytes: &[u8]) -> Option<Json> {
    ciborium::from_reader(&mut bytes).ok().filter(|_| bytes.is_empty()).map(as_json)
}

/// They may be a state of their own, behind the byte of its format, or as JSON.
fn bytes_as_json(bytes: &[u8]) -> Json {
    let json = || serde_json::from_slice(bytes).ok().filter(Json::is_object);
    bytes.strip_prefix(&[1]).and_then(decode).or_else(json).unwrap_or_else(|| bytes.into())
}

fn as_json(value: Cbor) -> Json {
    let name = |key| match as_json(key) {
        Json::String(name) => name,
        other => other.to_string(),
    };
    match value {
        Cbor::Tag(_, inner) => as_json(*inner),
        Cbor::Bytes(bytes) => bytes_as_json(&bytes),
        Cbor::Array(items) => items.into_iter().map(as_json).collect(),
        Cbor::Map(entries) => {
            entries.into_iter().map(|(key, it)| (name(key), as_json(it))).collect()
        }
        other => serde_json::to_value(&other).unwrap_or_else(|_| format!("{other:?}").into()),
    }
}
