//! A graph's shared variables: which names a stage sees, and which copy it gets.
//!
//! A variable outlives the stages that use it, so one that replaces another finds its value.
#![cfg_attr(not(feature = "shared"), allow(dead_code))]

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;

use super::{Body, Draft, ReplicaSet, StageId};
use crate::engine::error::{BoxError, Fault};
use crate::engine::stage::{Need, Part, Role, Slot, VariableRef, VariableType};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sharing {
    PerStage,
    PerReplicaSet,
    Everywhere,
}

/// Opens a copy, under its key.
pub(crate) type Open =
    dyn Fn(&str) -> BoxFuture<'static, Result<VariableRef, BoxError>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Declaration {
    pub name: String,
    /// The prefix of the composites around it.
    pub scope: String,
    pub sharing: Sharing,
    pub of_type: VariableType,
    /// Its other modifiers, to be compared.
    pub fingerprint: String,
    pub open: Arc<Open>,
}

#[derive(Clone, Default)]
pub(crate) struct Variables {
    declared: Vec<Declaration>,
    /// How many of those have been checked, by the start or by an earlier edit.
    checked: usize,
    /// By key: a public variable's name, or `stage.name`.
    open: BTreeMap<String, (VariableRef, VariableType)>,
}

impl Variables {
    pub fn declare(&mut self, declaration: Declaration) {
        self.declared.push(declaration);
    }

    pub fn get(&self, key: &str) -> Option<&(VariableRef, VariableType)> {
        self.open.get(key)
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.open.keys().map(String::as_str)
    }

    pub fn all(&self) -> impl Iterator<Item = &VariableRef> {
        self.open.values().map(|(variable, _)| variable)
    }

    /// Replicas and replacements declare their variables again, which is no fault if they agree.
    fn check_new(&mut self, faults: &mut Vec<Fault>) {
        let first_new = self.checked;
        for new in self.declared.split_off(first_new) {
            let is_namesake = |old: &Declaration| {
                let both_public = [old, &new].iter().all(|d| d.sharing == Sharing::Everywhere);
                old.name == new.name && (old.scope == new.scope || both_public)
            };
            let why = match self.declared.iter().enumerate().find(|(_, old)| is_namesake(old)) {
                None => {
                    self.declared.push(new);
                    continue;
                }
                Some((_, old))
                    if old.of_type != new.of_type
                        || old.sharing != new.sharing
                        || old.fingerprint != new.fingerprint =>
                {
                    "is declared again with another type or other modifiers"
                }
                Some((at, old)) if at >= first_new && old.scope == new.scope => "is declared twice",
                Some(_) => continue,
            };
            faults.push(Fault::of_pipeline(format!("the variable `{}` {why}", new.name)));
        }
        self.checked = self.declared.len();
    }

    /// The declaration in the innermost composite around `stage`, or else the public one.
    fn seen_by(&self, stage: &str, name: &str) -> Result<Declaration, String> {
        let is_public = |d: &Declaration| d.sharing == Sharing::Everywhere;
        let visible = self.declared.iter().filter(|d| is_public(d) || stage.starts_with(&d.scope));
        let namesakes = visible.clone().filter(|d| d.name == name);
        namesakes.max_by_key(|d| (!is_public(d), d.scope.len())).cloned().ok_or_else(|| {
            let names: Vec<_> = visible.map(|d| format!("`{}`", d.name)).collect();
            let seen = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            format!("no variable `{name}` is declared for it; it sees {seen}")
        })
    }

    async fn copy(&mut self, key: String, of: &Declaration) -> Result<VariableRef, String> {
        match self.open.get(&key) {
            Some((variable, has)) if has.id == of.of_type.id => Ok(Arc::clone(variable)),
            Some((_, has)) => Err(format!("the variable `{key}` already is a `{}`", has.name)),
            None => {
                let variable = (of.open)(&key).await.map_err(|error| error.to_string())?;
                self.open.insert(key, (Arc::clone(&variable), of.of_type.clone()));
                Ok(variable)
            }
        }
    }
}

/// Whether a field, or a handle, of the type `wanted` may stand for the variable.
pub(crate) fn check_use(
    name: &str,
    has: &VariableType,
    wanted: &VariableType,
) -> Result<(), String> {
    if has.id != wanted.id {
        Err(format!("the variable `{name}` is a `{}`, not a `{}`", has.name, wanted.name))
    } else if wanted.mutable && !has.mutable {
        Err(format!("the variable `{name}` is constant: declare it `mutable`, or use `Shared`"))
    } else {
        Ok(())
    }
}

/// The name with `*` for the number of each replica that it is in.
fn across_replicas(stage: &str, sets: &BTreeMap<String, ReplicaSet>) -> String {
    let mut at = 0_usize;
    let segments = stage.split('/').map(|segment| {
        let in_set = sets.contains_key(&stage[..at.saturating_sub(1)]);
        at += segment.len() + 1;
        if in_set && segment.parse::<usize>().is_ok() { "*" } else { segment }
    });
    segments.collect::<Vec<_>>().join("/")
}

impl Draft {
    /// Opens the public variables and those of the new stages. Gives the latter by stage and field.
    pub async fn bind_variables(
        &mut self,
        faults: &mut Vec<Fault>,
    ) -> BTreeMap<StageId, Vec<(usize, VariableRef)>> {
        let variables = &mut self.topology.variables;
        let first_new = variables.checked;
        variables.check_new(faults);
        let mut new_public = variables.declared[first_new..].to_vec();
        new_public.retain(|declaration| declaration.sharing == Sharing::Everywhere);
        for declaration in &new_public {
            let opened = variables.copy(declaration.name.clone(), declaration).await;
            faults.extend(opened.err().map(Fault::of_pipeline));
        }
        let mut bindings = BTreeMap::<_, Vec<_>>::new();
        for (&id, body) in &mut self.bodies {
            let Body::Stage(body, _) = body else { continue };
            let stage = &self.topology.nodes[&id].name;
            for (field, info) in body.layout().fields.iter().enumerate() {
                let Role::Variable { name } = info.role else { continue };
                let (name, wanted) = {
                    let Part::Variable(part) = body.part(Slot { field, member: 0 }) else {
                        continue;
                    };
                    match part.need() {
                        Need::Binding(other, wanted) => (other.unwrap_or(name).to_owned(), wanted),
                        Need::Nothing(variable) => {
                            bindings.entry(id).or_default().push((field, variable));
                            continue;
                        }
                    }
                };
                let found = variables.seen_by(stage, &name);
                let bound =
                    match found.and_then(|d| check_use(&name, &d.of_type, &wanted).map(|()| d)) {
                        Ok(declaration) => {
                            let key = match declaration.sharing {
                                // If it could not be opened, that is among the faults.
                                Sharing::Everywhere if variables.get(&name).is_none() => continue,
                                Sharing::Everywhere => name,
                                Sharing::PerStage => format!("{stage}.{name}"),
                                Sharing::PerReplicaSet => {
                                    format!(
                                        "{}.{name}",
                                        across_replicas(stage, &self.topology.replicas)
                                    )
                                }
                            };
                            variables.copy(key, &declaration).await
                        }
                        Err(why) => Err(why),
                    };
                match bound {
                    Ok(variable) => bindings.entry(id).or_default().push((field, variable)),
                    Err(why) => faults.push(Fault::of_port(stage, info.name, why)),
                }
            }
        }
        bindings
    }
}
