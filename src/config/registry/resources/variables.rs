//! The section `variables`.

use futures::FutureExt;
use schemars::JsonSchema;
use serde::Deserialize;

use super::declared::{self, Declared};
use super::handle::{Kind, State, VariableHandle};
use super::reach::in_time;
use super::stores::Stores;
use crate::Pipeline;
use crate::config::{PipelineFile, Problem};
use crate::messaging::{Error, Store};
use crate::record::Value;
use crate::shared::{self, SharedMut, Storable, Variable};

/// A variable that every stage sees.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
pub(super) struct Terms {
    /// What it holds.
    #[serde(default, rename = "type")]
    kind: Kind,
    /// Its first state. In a store that counts only if the variable is new.
    #[serde(default)]
    initial: Value,
    /// Lets it be written.
    #[serde(default)]
    mutable: bool,
    /// Has it outlive the run, in its `store` or else in `teejoin.sqlite`.
    #[serde(default)]
    eternal: bool,
    /// One of `stores`, through which processes share it. Needs `eternal` or `run`.
    store: Option<String>,
    /// Only processes that give this id share it, and under a new id it begins anew.
    run: Option<String>,
    /// What processes may see of each other's writes.
    #[serde(default)]
    protocol: Protocol,
    /// Spreads the keys of a map or a set over so many logs, at most 64.
    groups: Option<usize>,
    /// How many servers keep each log. The default is the store's number.
    replicas: Option<usize>,
    /// The bytes that its state is expected to take.
    size_hint: Option<u64>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Protocol {
    #[default]
    Atomic,
    Buffered,
    Causal,
}

impl Terms {
    fn is_stored(&self) -> bool {
        self.eternal || self.run.is_some() || self.store.is_some()
    }

    fn check(&self, stores: &Stores) -> Result<(), Problem> {
        let (groups, has_keys) = (self.groups.unwrap_or(1), [Kind::Map, Kind::Set]);
        let (setting, why) = if self.is_stored() && self.eternal == self.run.is_some() {
            (
                "store",
                "in a store a variable is `eternal`, or belongs to a `run`: give one of the two",
            )
        } else if !(1..=64).contains(&groups) {
            ("groups", "`groups` must be from 1 to 64")
        } else if groups > 1 && !has_keys.contains(&self.kind) {
            ("groups", "only a map or a set has keys to spread over `groups`")
        } else if self.replicas == Some(0) {
            ("replicas", "`replicas` must be at least 1")
        } else {
            return if self.is_stored() { stores.check(self.store.as_deref()) } else { Ok(()) };
        };
        Err(Problem::of_setting(setting, why))
    }

    /// Stored variables depend on the names of these types, so they must never change.
    async fn open(&self, name: &str, store: Option<&Store>) -> Result<VariableHandle, Problem> {
        let initial = State::of(self.kind, self.initial.clone());
        let at = (name, store);
        let opened = match initial.map_err(|why| Problem::of_setting("initial", why))? {
            State::Value(it) => {
                self.open_as("Value<Value>", it, at).await.map(VariableHandle::Value)
            }
            State::Counter(it) => {
                self.open_as("Counter", it, at).await.map(VariableHandle::Counter)
            }
            State::Map(it) => {
                self.open_as("Map<String, Value>", it, at).await.map(VariableHandle::Map)
            }
            State::Set(it) => self.open_as("Set<Value>", it, at).await.map(VariableHandle::Set),
            State::List(it) => self.open_as("List<Value>", it, at).await.map(VariableHandle::List),
        };
        opened.map_err(Problem::new)
    }

    async fn open_as<D: Storable>(
        &self,
        type_name: &str,
        initial: D,
        (name, store): (&str, Option<&Store>),
    ) -> Result<SharedMut<D>, Error> {
        let variable = Variable::new(name, initial)
            .scope(shared::Scope::Public)
            .mutable()
            .type_name(type_name);
        let Some(store) = store else { return variable.open().await };
        let variable = variable.store(store).protocol(match self.protocol {
            Protocol::Atomic => shared::Protocol::Atomic,
            Protocol::Buffered => shared::Protocol::Buffered,
            Protocol::Causal => shared::Protocol::Causal,
        });
        let variable = self.groups.into_iter().fold(variable, Variable::groups);
        let variable = self.replicas.into_iter().fold(variable, Variable::replicas);
        let variable = self.size_hint.into_iter().fold(variable, Variable::size_hint);
        match &self.run {
            Some(run) => variable.run(run).open().await,
            None => variable.eternal().open().await,
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Variables {
    all: Vec<Declared<Terms, VariableHandle>>,
}

impl Variables {
    pub(super) fn read(
        file: &PipelineFile,
        running: Option<&Self>,
        stores: &Stores,
    ) -> Result<Self, Problem> {
        let stand_in = |name: &str, terms: &Terms| {
            terms.check(stores)?;
            terms.open(name, None).now_or_never().expect("only a store makes it wait")
        };
        let running = running.map_or(&[][..], |running| &running.all);
        Ok(Self { all: declared::read(file, "variable", running, stand_in)? })
    }

    pub(super) fn connects(&self) -> bool {
        self.all.iter().any(|variable| !variable.is_open && variable.settings.is_stored())
    }

    pub(super) async fn connect(&mut self, stores: &mut Stores) -> Result<(), Problem> {
        for Declared { name, settings, span, handle, is_open } in &mut self.all {
            if !*is_open && settings.is_stored() {
                let store = stores.open(settings.store.as_deref()).await;
                let store = store.map_err(|problem| problem.at(span))?;
                let opening = settings.open(name, Some(&store)).map(Ok::<_, Error>);
                let opened = in_time(&format!("open the variable `{name}`"), opening).await;
                *handle = opened.and_then(|opened| opened).map_err(|problem| problem.at(span))?;
            }
            *is_open = true;
        }
        Ok(())
    }

    /// Keeps `only` that one, or else all that are in a store, and opens them. No store is created.
    pub async fn connect_stored(
        &mut self,
        stores: &Stores,
        only: Option<&str>,
    ) -> Result<(), Problem> {
        if let Some(name) = only
            && !declared::find(&self.all, "variable", name)?.settings.is_stored()
        {
            let why =
                format!("the variable `{name}` is in no store, and the pipeline is not running");
            return Err(Problem::new(why));
        }
        self.all.retain(|it| it.settings.is_stored() && only.is_none_or(|name| name == it.name));
        for Declared { name, settings, span, handle, .. } in &mut self.all {
            let opening = async {
                settings
                    .open(name, Some(&stores.open_alone(settings.store.as_deref()).await?))
                    .await
            };
            let opened =
                in_time(&format!("open the variable `{name}`"), opening.map(Ok::<_, Error>)).await;
            *handle = opened.flatten().map_err(|problem| problem.at(span))?;
        }
        Ok(())
    }

    /// The run then flushes them at checkpoints, and binds them to `#[shared]` fields.
    pub(super) fn install(&self, p: &Pipeline) {
        self.all.iter().for_each(|variable| variable.handle.share(p, variable.settings.mutable));
    }

    /// Each with its name, and whether it is mutable.
    pub fn iter(&self) -> impl Iterator<Item = (&str, bool, &VariableHandle)> {
        self.all.iter().map(|it| (&*it.name, it.settings.mutable, &it.handle))
    }

    /// Gives a mutable one the state `value`.
    pub async fn set(&self, name: &str, value: Value) -> Result<(), Problem> {
        let handle = self.get_mutable(name)?;
        let kind = declared::find(&self.all, "variable", name)?.settings.kind;
        let failed = |why: String| Problem::new(format_args!("cannot set `{name}`: {why}"));
        let state = State::of(kind, value).map_err(failed)?;
        handle.replace(state).await.map_err(|error| failed(error.to_string()))
    }

    /// The variable that a setting `variable` names.
    pub fn get(&self, name: &str) -> Result<&VariableHandle, Problem> {
        declared::find(&self.all, "variable", name).map(|variable| &variable.handle)
    }

    /// The same, if it may be written.
    pub fn get_mutable(&self, name: &str) -> Result<&VariableHandle, Problem> {
        let variable = declared::find(&self.all, "variable", name)?;
        if !variable.settings.mutable {
            let why = format!("the variable `{name}` is constant");
            return Err(Problem::of_setting("variable", why).with_help("give it `mutable: true`"));
        }
        Ok(&variable.handle)
    }
}
