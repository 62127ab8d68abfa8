//! The variables of a pipeline and of its run.

use std::sync::Arc;

use futures::FutureExt;

use super::binder::{Declaration, Sharing, Variables, check_use};
use super::handle::type_of;
use super::{Access, Data, Scope, Shared, SharedMut, Variable};
use crate::engine::stage::BindingRef;
use crate::messaging::Error;
use crate::{Fault, Pipeline, RunHandle};

impl Pipeline {
    /// Declares a variable for the stages' `#[shared]` fields. Needs the feature `shared`.
    ///
    /// Validation opens it, and lists each field whose variable is missing, of another type, or
    /// constant where the field is a [`SharedMut`]. A replica or an edit may declare a variable
    /// again in the same way, and then finds it as it is.
    pub fn declare<D: Data, A: Access>(&self, variable: Variable<D, A>) {
        let Variable { recipe, scope, .. } = variable;
        let sharing = match scope {
            Scope::Private => Sharing::PerStage,
            Scope::Static => Sharing::PerReplicaSet,
            Scope::Public => Sharing::Everywhere,
        };
        let name = recipe.options.description.name.clone();
        let fingerprint = recipe.options.fingerprint();
        let open = Arc::new(move |key: &str| {
            recipe.open(key).map(|opened| Ok(opened? as BindingRef)).boxed()
        });
        let of_type = type_of::<D>(A::IS_MUTABLE);
        Variables::change(self, |all, scope| {
            all.declared.push(Declaration { name, scope, sharing, of_type, fingerprint, open });
        });
    }

    /// Declares a variable that is already [open](Variable::open) as public and constant here.
    pub fn share<D: Data>(&self, variable: &Shared<D>) {
        self.share_as(variable, false);
    }

    /// Declares a variable that is already [open](Variable::open) as public and mutable here.
    pub fn share_mut<D: Data>(&self, variable: &SharedMut<D>) {
        self.share_as(variable, true);
    }

    fn share_as<D: Data>(&self, variable: &Shared<D>, mutable: bool) {
        let Some(opened) = variable.opened() else {
            let fault = Fault::of_pipeline("only an open variable can be shared");
            return self.draft.lock().faults.push(fault);
        };
        Variables::change(self, |all, scope| {
            all.declared.push(Declaration {
                name: variable.name().to_owned(),
                scope,
                sharing: Sharing::Everywhere,
                of_type: type_of::<D>(mutable),
                fingerprint: format!("{:p}", Arc::as_ptr(&variable.instance)),
                open: Arc::new(move |_| std::future::ready(Ok(Arc::clone(&opened))).boxed()),
            });
        });
    }
}

impl RunHandle {
    /// A variable of the run, also after its end. Needs the feature `shared`.
    ///
    /// A private one is called `stage.name`. So is a static one, with `*` for the number of the
    /// replica, as in `scan/*/detector.seen`.
    pub fn variable<D: Data>(&self, name: &str) -> Result<Shared<D>, Error> {
        self.find_variable(name, false)
    }

    /// Like [`variable`](Self::variable), for writing. It must have been declared mutable.
    pub fn variable_mut<D: Data>(&self, name: &str) -> Result<SharedMut<D>, Error> {
        self.find_variable(name, true).map(SharedMut)
    }

    fn find_variable<D: Data>(&self, name: &str, mutable: bool) -> Result<Shared<D>, Error> {
        let variables = Variables::of_run(self);
        let missing = || {
            let known: Vec<_> = variables.open.keys().collect();
            Error::invalid(format_args!("the run has no variable `{name}`; it has {known:?}"))
        };
        let (variable, has) = variables.open.get(name).ok_or_else(missing)?;
        check_use(name, has, &type_of::<D>(mutable)).map_err(Error::invalid)?;
        Shared::of(Arc::clone(variable)).ok_or_else(missing)
    }
}
