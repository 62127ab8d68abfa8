//! The stage types that files can name.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;

use super::derived;
use super::resources::built_without;
use super::stage_type::{Recipe, recipe_of};
use crate::Stage;
use crate::config::document::yaml::{Node, Scope};
use crate::config::{PipelineFile, Problem, Purpose, StageType};

type Read = dyn Fn(&Node, &Scope) -> Result<Box<dyn Recipe>, Problem> + Send + Sync;

/// A stage type of a [`Registry`].
pub struct TypeInfo {
    name: String,
    family: &'static str,
    pub(crate) inputs: Vec<&'static str>,
    pub(crate) outputs: Vec<&'static str>,
    pub(crate) connects: bool,
    /// It cannot be built until it has connected.
    pub(crate) needs_connection: bool,
    pub(crate) is_stateless: bool,
    pub(crate) has_secrets: bool,
    purpose: Option<Purpose>,
    /// It is what `Registry::new` has under this name, so the optimiser may rewrite its settings.
    pub(crate) is_stock: bool,
    pub(crate) read: Box<Read>,
    make_schema: fn(&mut SchemaGenerator) -> Schema,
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

    /// Whether it has a setting in place of an option about state, which are the ones it may have.
    pub(crate) fn has_its_own(&self, option: &str) -> bool {
        ["saved", "reset"].contains(&option)
            && !self.is_stock
            && self.schema()["properties"].get(option).is_some()
    }

    /// The JSON Schema of its own settings.
    pub fn schema(&self) -> &serde_json::Value {
        self.schema.get_or_init(|| (self.make_schema)(&mut generator()).to_value())
    }
}

pub(super) fn generator() -> SchemaGenerator {
    SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true).into_generator()
}

impl fmt::Debug for TypeInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TypeInfo").field(&self.name).finish()
    }
}

/// The stage types that a file can name: the stock ones of the features that are on, and your own.
#[derive(Clone, Debug)]
pub struct Registry {
    pub(super) types: BTreeMap<String, Arc<TypeInfo>>,
    feature_of: fn(&str) -> Option<&'static str>,
}

impl Registry {
    /// The types that `register` adds. `feature_of` says which feature a missing one needs.
    pub(crate) fn of_stock(
        register: fn(&mut Self),
        feature_of: fn(&str) -> Option<&'static str>,
    ) -> Self {
        let mut registry = Self { types: BTreeMap::new(), feature_of };
        register(&mut registry);
        registry.types.values_mut().filter_map(Arc::get_mut).for_each(|it| it.is_stock = true);
        registry
    }

    /// `others` are the names beside its own that a misspelt one may be meant for.
    pub(in crate::config) fn find<'a>(
        &'a self,
        name: &str,
        others: impl Iterator<Item = &'a str>,
    ) -> Result<Arc<TypeInfo>, Problem> {
        self.types.get(name).cloned().ok_or_else(|| match (self.feature_of)(name) {
            Some(feature) => built_without(name, feature),
            None => {
                Problem::unknown("stage type", name, self.types().map(TypeInfo::name).chain(others))
            }
        })
    }

    /// The name of a type that has this purpose.
    pub(in crate::config) fn type_for(&self, purpose: Purpose) -> Option<&str> {
        self.types().find(|it| it.purpose == Some(purpose)).map(TypeInfo::name)
    }

    /// Adds a type under the heading `family`, in place of any with that name.
    pub fn register<T: StageType>(&mut self, family: &'static str, name: &str) -> &mut Self {
        self.insert(TypeInfo {
            name: name.to_owned(),
            family,
            inputs: T::INPUTS.to_vec(),
            outputs: T::OUTPUTS.to_vec(),
            connects: T::CONNECTS,
            needs_connection: T::CONNECTS && !T::BUILDS_UNCONNECTED,
            is_stateless: T::IS_STATELESS,
            has_secrets: T::HAS_SECRETS,
            purpose: T::PURPOSE,
            is_stock: false,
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
            Scope::default().read(&nothing).map(|settings| derived::ports_of(&make(&settings)));
        let [inputs, outputs] = sample.unwrap_or_else(|_| [vec!["in"], vec!["out"]]);
        self.insert(TypeInfo {
            name: name.to_owned(),
            family: "Your own",
            inputs,
            outputs,
            connects: false,
            needs_connection: false,
            // Whether copies of it are sound is for its author to know.
            is_stateless: true,
            has_secrets: false,
            purpose: None,
            is_stock: false,
            read: Box::new(move |node, scope| {
                let (settings, make) = (scope.read::<T>(node)?, Arc::clone(&make));
                Ok(recipe_of(move |cx| {
                    derived::add(make(&settings), cx);
                    Ok(())
                }))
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
