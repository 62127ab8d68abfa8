//! Rhai scripts on records.
//!
//! Rhai, as `engine` sets it up, defines what a script means. The common subset is also lowered to
//! the tree in `ir`, which runs directly on records. That path has no errors of its own: when it
//! meets a fault or an unusual pair of kinds it undoes its writes and Rhai runs the record. So the
//! two can differ only where the tree gives an answer, and `tests` holds them together there.
#![cfg_attr(not(feature = "config"), allow(dead_code))]

mod check;
mod comparing;
mod convert;
mod decimals;
mod digits;
mod engine;
mod error;
mod evaluate;
mod execute;
mod frame;
mod in_place;
pub(crate) mod ir;
mod library;
mod lists;
mod lower;
mod operations;
#[cfg(feature = "config")]
pub mod ops;
mod record_type;
#[cfg(test)]
mod tests;
mod time_limit;
mod usage;
mod variables;

use std::sync::Arc;

use self::engine::Interpreter;
pub(crate) use self::error::ScriptError;
use self::execute::Machine;
#[cfg_attr(not(feature = "config"), allow(unused_imports))]
pub use self::frame::{Compiled, Frame, Name};
use self::ir::Program;
use crate::record::{Record, Value};

/// What a script is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Gives true or false, and changes nothing.
    Condition,
    /// Changes `r`.
    Update,
    /// Changes `r` and `state`. `return false` drops the record.
    Stateful,
    /// Gives a list of records, and changes nothing.
    Expansion,
}

impl Kind {
    fn may_write(self) -> bool {
        matches!(self, Self::Update | Self::Stateful)
    }

    /// Whether a script of this kind may end with `value`, or else what it should give.
    #[inline]
    fn accept(self, value: &Value) -> Result<(), &'static str> {
        let is_record = |item: &Value| item.as_record().is_some();
        match (self, value) {
            (Self::Condition | Self::Stateful, Value::Bool(_))
            | (Self::Update | Self::Stateful, Value::Null) => Ok(()),
            (Self::Expansion, Value::List(list)) if list.iter().all(is_record) => Ok(()),
            (Self::Condition, _) => Err("true or false"),
            (Self::Update, _) => Err("nothing, and change `r`"),
            (Self::Stateful, _) => Err("true, false or nothing"),
            (Self::Expansion, _) => Err("a list that holds only records"),
        }
    }
}

/// A compiled script. Clones share the code. An error leaves the record and the state as they were.
#[derive(Clone)]
pub(crate) struct Script {
    interpreter: Arc<Interpreter>,
    machine: Option<Machine>,
}

impl Script {
    pub fn compile(source: &str, kind: Kind) -> Result<Self, ScriptError> {
        let interpreter = Interpreter::compile(source, kind)?;
        let machine = lower::lower(&interpreter).map(|program| Machine::new(program, kind));
        Ok(Self { interpreter: Arc::new(interpreter), machine })
    }

    /// Its tree, if it keeps to the subset.
    pub fn program(&self) -> Option<&Program> {
        self.machine.as_ref().map(Machine::program)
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
        self.run(record, None).map(drop)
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

    fn run(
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
