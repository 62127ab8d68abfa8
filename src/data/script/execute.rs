//! Runs a program in place, and undoes its writes if it gives up.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::sync::Arc;

use super::Kind;
use super::evaluate::Evaluator;
use super::frame::{Compiled, Entry, Frame};
use super::ir::{Expr, Program, Statement};
use crate::record::{Field, Record, Value};

/// Its vectors are kept between records, so that a run need not allocate.
#[derive(Clone)]
pub(super) struct Machine {
    program: Arc<Program>,
    kind: Kind,
    fields: Vec<Field>,
    locals: Vec<Value>,
    journal: Vec<Entry>,
    /// The same program as Rust, which is tried first, and its own fields.
    pub compiled: Option<(Compiled, Vec<Field>)>,
}

impl Machine {
    pub fn new(program: Program, kind: Kind) -> Self {
        let fields = program.keys.iter().cloned().map(Field::new).collect();
        let locals = vec![Value::Null; program.locals.len()];
        Self {
            program: Arc::new(program),
            kind,
            fields,
            locals,
            journal: Vec::new(),
            compiled: None,
        }
    }

    pub fn program(&self) -> &Program {
        &self.program
    }

    /// A short cut for a condition that is one expression.
    #[inline]
    pub fn test(&mut self, record: &Record) -> Option<bool> {
        let ([Statement::Return(condition)], None) = (&self.program.body[..], &self.compiled)
        else {
            return None;
        };
        Evaluator { record, state: None, locals: &[], fields: &mut self.fields }.test(condition)
    }

    /// Gives the script's result, or else `None` with nothing changed.
    pub fn run(&mut self, record: &mut Record, mut state: Option<&mut Record>) -> Option<Value> {
        let Self { program, kind, fields, locals, journal, compiled } = self;
        let is_fit = |value: &Value| kind.accept(value).is_ok();
        if let Some((compiled, fields)) = compiled {
            let (state, fields) = (state.as_deref_mut(), RefCell::new(fields));
            let mut frame = Frame { record, state, fields, journal };
            let result = compiled(&mut frame).filter(is_fit);
            if frame.close(result.is_some()) {
                return result;
            }
        }
        let mut run =
            Run { frame: Frame { record, state, fields: RefCell::new(fields), journal }, locals };
        let result = run.block(&program.body).map(|flow| flow.break_value().unwrap_or_default());
        let result = result.filter(is_fit);
        run.frame.close(result.is_some());
        result
    }
}

struct Run<'a> {
    frame: Frame<'a>,
    locals: &'a mut [Value],
}

impl Run<'_> {
    #[inline]
    fn evaluator(&mut self) -> Evaluator<'_, '_> {
        let Frame { record, state, fields, .. } = &mut self.frame;
        Evaluator { record, state: state.as_deref(), locals: self.locals, fields: fields.get_mut() }
    }

    #[inline]
    fn value(&mut self, expr: &Expr) -> Option<Value> {
        Some(self.evaluator().value(expr)?.into_owned())
    }

    fn block(&mut self, statements: &[Statement]) -> Option<ControlFlow<Value>> {
        for statement in statements {
            match statement {
                Statement::Let(local, value) => self.locals[*local] = self.value(value)?,
                Statement::Set(place, value) => {
                    let value = self.value(value)?;
                    self.frame.set_at(
                        place.root,
                        place.parents.iter().copied(),
                        place.key,
                        value,
                    )?;
                }
                Statement::Remove(place) => {
                    self.frame.remove_at(place.root, place.parents.iter().copied(), place.key)?;
                }
                Statement::Replace(root, value) => {
                    let value = self.value(value)?;
                    self.frame.replace(*root, value)?;
                }
                Statement::If(condition, then, otherwise) => {
                    let branch = if self.evaluator().test(condition)? { then } else { otherwise };
                    if let returned @ ControlFlow::Break(_) = self.block(branch)? {
                        return Some(returned);
                    }
                }
                Statement::Return(value) => return self.value(value).map(ControlFlow::Break),
            }
        }
        Some(ControlFlow::Continue(()))
    }
}
