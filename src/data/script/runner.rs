//! Compiles a script, and runs it on the lowered tree or else in Rhai.

use std::sync::Arc;

use super::engine::Interpreter;
use super::execute::Machine;
use super::ir::Variables;
use super::ir::{Access, Program};
use super::{Compiled, Kind, ScriptError, lower};
use crate::record::{Record, Value};

/// A compiled script. Clones share the code. An error leaves the record and the state as they were.
#[derive(Clone)]
pub(crate) struct Script {
    pub(super) interpreter: Arc<Interpreter>,
    pub(super) machine: Option<Machine>,
}

impl Script {
    pub fn compile(source: &str, kind: Kind) -> Result<Self, ScriptError> {
        let interpreter = Interpreter::compile(source, kind)?;
        let machine = lower::lower(&interpreter).map(|program| Machine::new(program, kind));
        Ok(Self { interpreter: Arc::new(interpreter), machine })
    }

    /// Its tree, if it keeps to the subset and has no loop.
    pub fn program(&self) -> Option<&Program> {
        self.machine.as_ref().map(Machine::program).filter(|program| !program.has_loops())
    }

    /// What it may do to `r`, if it keeps to the subset.
    pub fn access(&self) -> Option<Access> {
        self.machine.as_ref().map(|machine| machine.program().access())
    }

    /// The shared variables that it reads, each with the line and the column of its name.
    pub fn variables(&self) -> Vec<(&str, usize, usize)> {
        let names = self.interpreter.variable_names.iter();
        names
            .map(|(name, at)| (&**name, at.line().unwrap_or(1), at.position().unwrap_or(1)))
            .collect()
    }

    /// Gives it those. Only the first call counts.
    pub fn bind(&mut self, variables: Variables) {
        let variables = self.interpreter.variables.get_or_init(|| variables);
        self.machine.iter_mut().for_each(|it| it.variables = Some(Arc::clone(variables)));
    }

    /// Has `compiled`, which is made from its tree, tried first on each record.
    pub fn prefer(&mut self, compiled: Option<Compiled>) {
        if let Some(machine) = &mut self.machine {
            machine.compiled = compiled.map(|compiled| (compiled, Vec::new()));
        }
    }

    /// Runs a [`Kind::Condition`], which leaves the record as it is.
    #[inline]
    pub fn test(&mut self, record: &mut Record) -> Result<bool, ScriptError> {
        match self.machine.as_mut().and_then(|machine| machine.test(record)) {
            Some(holds) => Ok(holds),
            None => Ok(matches!(self.run(record, None)?, Value::Bool(true))),
        }
    }

    /// Runs a [`Kind::Update`].
    #[inline]
    pub fn update(&mut self, record: &mut Record) -> Result<(), ScriptError> {
        match self.machine.as_mut().and_then(|machine| machine.update(record)) {
            Some(()) => Ok(()),
            None => self.run(record, None).map(drop),
        }
    }

    /// Runs a [`Kind::Stateful`], and tells whether the record goes on.
    pub fn step(&mut self, record: &mut Record, state: &mut Record) -> Result<bool, ScriptError> {
        Ok(!matches!(self.run(record, Some(state))?, Value::Bool(false)))
    }

    /// Runs a [`Kind::Expansion`], which leaves the record as it is.
    pub fn expand(&mut self, record: &mut Record) -> Result<Vec<Record>, ScriptError> {
        let Value::List(list) = self.run(record, None)? else { return Ok(Vec::new()) };
        let unbox = |item| if let Value::Record(record) = item { Some(*record) } else { None };
        Ok(list.into_iter().filter_map(unbox).collect())
    }

    pub(super) fn run(
        &mut self,
        r: &mut Record,
        mut state: Option<&mut Record>,
    ) -> Result<Value, ScriptError> {
        // A script may build `r` anew, or keep a copy of it.
        let origin = std::mem::take(&mut r.origin);
        let ran = self.machine.as_mut().and_then(|machine| machine.run(r, state.as_deref_mut()));
        let result = ran.map_or_else(|| self.interpreter.run(r, state), Ok);
        r.origin = origin;
        result
    }
}
