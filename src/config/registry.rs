//! The stage types that files can name.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use futures::future::BoxFuture;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;

use super::build::Build;
use super::effects::Effects;
use super::known_fields::FieldRule;
use super::resources::Resources;
use super::stage_type::StageType;
use super::yaml::{Node, Scope};
use super::{PipelineFile, Problem, guarded};
use crate::Stage;

/// A stage's settings, of any type.
pub(crate) trait Recipe: Send + Sync {
    fn check(&self, _: &Resources) -> Result<(), Problem> {
        Ok(())
    }

    fn connect<'a>(&'a mut self, _: &'a Resources) -> BoxFuture<'a, Result<(), Problem>> {
        Box::pin(async { Ok(()) })
    }

    #[cfg_attr(not(feature = "optimize"), allow(dead_code))]
    fn effects(&self) -> Effects {
        Effects::opaque()
    }

    fn output_fields(&self) -> FieldRule {
        FieldRule::default()
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem>;
}

impl<T: StageType> Recipe for T {
    fn check(&self, resources: &Resources) -> Result<(), Problem> {
        StageType::check(self, resources)
    }

    fn connect<'a>(&'a mut self, resources: &'a Resources) -> BoxFuture<'a, Result<(), Problem>> {
        Box::pin(StageType::connect(self, resources))
    }

    fn effects(&self) -> Effects {
        StageType::effects(self)
    }

    fn output_fields(&self) -> FieldRule {
        StageType::output_fields(self)
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        StageType::build(self, cx)
    }
}

struct Derived<T, F>(T, Arc<F>);

impl<T: Send + Sync, S: Stage, F: Fn(&T) -> S + Send + Sync> Recipe for Derived<T, F> {
    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        guarded::add((self.1)(&self.0), cx);
        Ok(())
    }
}

type Read = dyn Fn(&Node, &Scope) -> Result<Box<dyn Recipe>, Problem> + Send + Sync;

/// A stage type of a [`Registry`].
pub struct TypeInfo {
    name: String,
    family: &'static str,
    pub(crate) inputs: Vec<&'static str>,
    pub(crate) outputs: Vec<&'static str>,
    pub(crate) connects: bool,
    /// `None` for a user's own.
    pub(crate) is_stateless: Option<bool>,
    pub(crate) keeps_keys_apart: bool,
    pub(crate) read: Box<Read>,
    pub(crate) make_schema: fn(&mut SchemaGenerator) -> Schema,
    schema: OnceLock<serde_json::Value>,
}

impl TypeInfo {
    /// What a file gives as `type`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The heading that it is listed under.
    pub fn family(&self) -> &str {
        self.family
    }

    /// What it does: the doc comment of its settings.
    pub fn description(&self) -> &str {
        self.schema()["description"].as_str().unwrap_or_default()
    }

    /// The names of its inputs. Settings can change them.
    pub fn inputs(&self) -> &[&str] {
        &self.inputs
    }

    /// The names of its outputs, but for `errors`. Settings can change them.
    pub fn outputs(&self) -> &[&str] {
        &self.outputs
    }

    /// The JSON Schema of its own settings.
    pub fn schema(&self) -> &serde_json::Value {
        self.schema.get_or_init(|| (self.make_schema)(&mut super::schema::generator()).to_value())
    }
}

impl fmt::Debug for TypeInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TypeInfo").field(&self.name).finish()
    }
}

/// The stage types that a file can name: the stock ones of the features that are on, and your own.
#[derive(Clone, Debug)]
pub struct Registry {
    pub(crate) types: BTreeMap<String, Arc<TypeInfo>>,
}

impl Registry {
    /// The stock stage types.
    pub fn new() -> Self {
        let mut registry = Self { types: BTreeMap::new() };
        crate::catalog::register(&mut registry);
        registry
    }

    pub(crate) fn stock<T: StageType>(&mut self, family: &'static str, name: &str) -> &mut Self {
        self.insert(TypeInfo {
            name: name.to_owned(),
            family,
            inputs: T::INPUTS.to_vec(),
            outputs: T::OUTPUTS.to_vec(),
            connects: T::CONNECTS,
            is_stateless: Some(T::IS_STATELESS),
            keeps_keys_apart: T::KEEPS_KEYS_APART,
            read: Box::new(|node, scope| Ok(Box::new(scope.read::<T>(node)?))),
            make_schema: T::json_schema,
            schema: OnceLock::new(),
        })
    }

    fn insert(&mut self, info: TypeInfo) -> &mut Self {
        self.types.insert(info.name.clone(), Arc::new(info));
        self
    }

    /// Adds a type for a derived stage, in place of any with that name.
    ///
    /// `make` is called for each replica, and also for a mere check, so it should leave opening
    /// things to `on_start`, and refusing settings to `on_validate`. The doc comments of `T` are the
    /// help. The stage's ports have the names of its fields, and it gets an `errors` port for the
    /// errors of its item handlers.
    #[must_use]
    pub fn with<T, S>(mut self, name: &str, make: impl Fn(&T) -> S + Send + Sync + 'static) -> Self
    where
        T: DeserializeOwned + JsonSchema + Send + Sync + 'static,
        S: Stage,
    {
        let (make, nothing) = (Arc::new(make), PipelineFile::new().root.only(|_| false));
        let sample =
            Scope::default().read(&nothing).map(|settings| guarded::ports_of(&make(&settings)));
        let [inputs, outputs] = sample.unwrap_or_else(|_| [vec!["in"], vec!["out"]]);
        self.insert(TypeInfo {
            name: name.to_owned(),
            family: "Your own",
            inputs,
            outputs,
            connects: false,
            is_stateless: None,
            keeps_keys_apart: false,
            read: Box::new(move |node, scope| {
                Ok(Box::new(Derived(scope.read::<T>(node)?, Arc::clone(&make))))
            }),
            make_schema: T::json_schema,
            schema: OnceLock::new(),
        });
        self
    }

    /// Every type, by name.
    pub fn types(&self) -> impl Iterator<Item = &TypeInfo> {
        self.types.values().map(Arc::as_ref)
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}
