//! A graph's shared variables: which names a stage sees, and which copy it gets.
//!
//! A variable outlives the stages that use it, so one that replaces another finds its value.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;

use crate::engine::stage::{BindRequest, Binder, BindingRef};
use crate::extend::BoxError;
use crate::{Fault, Pipeline, RunHandle};

/// The type of a variable or of a field, and whether it is for writing.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct VariableType {
    pub id: TypeId,
    pub name: String,
    pub mutable: bool,
}

/// What a `#[shared]` field asks for.
pub(crate) enum Need {
    /// The variable of this name.
    Named(String, VariableType),
    /// It was given an open variable.
    Opened(BindingRef),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sharing {
    PerStage,
    PerReplicaSet,
    Everywhere,
}

/// Opens a copy, under its key.
pub(crate) type Open =
    dyn Fn(&str) -> BoxFuture<'static, Result<BindingRef, BoxError>> + Send + Sync;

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
    pub declared: Vec<Declaration>,
    /// How many of those have been checked, by the start or by an earlier edit.
    checked: usize,
    /// By key: a public variable's name, or `stage.name`.
    pub open: BTreeMap<String, (BindingRef, VariableType)>,
}

impl Variables {
    /// Changes those of a pipeline, given the prefix of the composites being built.
    pub fn change(p: &Pipeline, change: impl FnOnce(&mut Self, String)) {
        let draft = &mut *p.draft.lock();
        let binder = draft.topology.binder.get_or_insert_with(|| Box::new(Self::default()));
        if let Some(variables) = (&mut **binder as &mut dyn Any).downcast_mut() {
            change(variables, draft.scope.clone());
        }
    }

    pub fn of_run(run: &RunHandle) -> Self {
        let binder = run.topology().binder.map(|binder| binder as Box<dyn Any>);
        binder.and_then(|binder| binder.downcast().ok()).map_or_else(Self::default, |it| *it)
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

    async fn copy(&mut self, key: String, of: &Declaration) -> Result<BindingRef, String> {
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

    /// `None` if a public variable could not be opened, which is among the faults already.
    async fn answer(&mut self, request: BindRequest) -> Option<Result<BindingRef, String>> {
        let (name, wanted) = match *request.need.downcast().ok()? {
            Need::Named(name, wanted) => (name, wanted),
            Need::Opened(variable) => return Some(Ok(variable)),
        };
        let found = self.seen_by(&request.stage, &name);
        let checked = found.and_then(|it| check_use(&name, &it.of_type, &wanted).map(|()| it));
        let Ok(declaration) = checked else { return checked.err().map(Err) };
        let key = match declaration.sharing {
            Sharing::Everywhere => self.open.contains_key(&name).then_some(name)?,
            Sharing::PerStage => format!("{}.{name}", request.stage),
            Sharing::PerReplicaSet => format!("{}.{name}", request.stage_across_replicas),
        };
        Some(self.copy(key, &declaration).await)
    }
}

impl Binder for Variables {
    fn duplicate(&self) -> Box<dyn Binder> {
        Box::new(self.clone())
    }

    fn resolve<'a>(
        &'a mut self,
        requests: Vec<BindRequest>,
        faults: &'a mut Vec<Fault>,
    ) -> BoxFuture<'a, Vec<Option<BindingRef>>> {
        Box::pin(async move {
            let first_new = self.checked;
            self.check_new(faults);
            let mut new_public = self.declared[first_new..].to_vec();
            new_public.retain(|declaration| declaration.sharing == Sharing::Everywhere);
            for declaration in &new_public {
                let opened = self.copy(declaration.name.clone(), declaration).await;
                faults.extend(opened.err().map(Fault::of_pipeline));
            }
            let mut answers = Vec::new();
            for request in requests {
                let (stage, field) = (request.stage.clone(), request.field);
                let note = |why| faults.push(Fault::of_port(&stage, field, why));
                answers.push(self.answer(request).await.and_then(|it| it.map_err(note).ok()));
            }
            answers
        })
    }

    fn bindings(&self) -> Vec<BindingRef> {
        self.open.values().map(|(variable, _)| Arc::clone(variable)).collect()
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
