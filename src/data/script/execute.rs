//! Runs a program in place, and undoes its writes if it gives up.

use std::cell::RefCell;
use std::sync::Arc;

use super::convert::is_modest;
use super::evaluate::Evaluator;
use super::frame::{Compiled, Entry, Frame};
use super::ir::{Expr, Place, Program, Root, Rounds, Statement};
use super::limits::MAX_STEPS;
use super::time_limit::Patience;
use super::{Kind, Variables};
use crate::record::{Field, Record, Value};

/// More than Rhai counts for any statement or expression.
const STEPS_IN_A_NODE: usize = 8;
/// A loop that writes more often is left to Rhai, which limits what is copied.
const MOST_WRITES: usize = 256;

/// Its vectors are kept between records, so that a run need not allocate.
#[derive(Clone)]
pub(super) struct Machine {
    program: Arc<Program>,
    kind: Kind,
    fields: Vec<Field>,
    locals: Vec<Value>,
    journal: Vec<Entry>,
    /// So many rounds of its loops are sure to be within Rhai's limit on steps.
    rounds: usize,
    /// The same program as Rust, which is tried first, and its own fields.
    pub compiled: Option<(Compiled, Vec<Field>)>,
    pub variables: Option<Variables>,
}

impl Machine {
    pub fn new(program: Program, kind: Kind) -> Self {
        let fields = program.keys.iter().cloned().map(Field::outermost).collect();
        let locals = vec![Value::Null; program.locals.len()];
        Self {
            rounds: MAX_STEPS as usize / (STEPS_IN_A_NODE * program.size().max(1)),
            program: Arc::new(program),
            kind,
            fields,
            locals,
            journal: Vec::new(),
            compiled: None,
            variables: None,
        }
    }

    pub fn program(&self) -> &Program {
        &self.program
    }

    /// A short cut for a condition that is one expression.
    #[inline(always)]
    pub fn test(&mut self, record: &Record) -> Option<bool> {
        let ([Statement::Return(condition)], None) = (&self.program.body[..], &self.compiled)
        else {
            return None;
        };
        let (fields, variables) = (&mut self.fields, &self.variables);
        Evaluator { record, state: None, locals: &[], fields, variables }.test(condition)
    }

    /// The same for a script that only sets one field, and so has nothing to undo.
    #[inline]
    pub fn update(&mut self, record: &mut Record) -> Option<()> {
        let ([Statement::Set(Place { root: Root::Record, parents, key }, value)], None) =
            (&self.program.body[..], &self.compiled)
        else {
            return None;
        };
        let (fields, variables) = (&mut self.fields, &self.variables);
        let mut evaluator = Evaluator { record, state: None, locals: &[], fields, variables };
        let value = Some(value).filter(|_| parents.is_empty())?;
        if let Some(int) = evaluator.int(value) {
            self.fields[key.0].slot(record).put(|| Value::Int(int));
            return Some(());
        }
        let mut value = evaluator.work_out(value);
        let value = value.as_mut().filter(|value| is_modest(value))?;
        std::mem::swap(self.fields[key.0].slot(record), value);
        Some(())
    }

    /// Gives the script's result, or else `None` with nothing changed.
    pub fn run(&mut self, record: &mut Record, mut state: Option<&mut Record>) -> Option<Value> {
        let Self { program, kind, fields, locals, journal, rounds, compiled, variables } = self;
        let is_fit = |value: &Value| kind.accept(value).is_ok();
        if let Some((compiled, fields)) = compiled {
            let (state, fields) = (state.as_deref_mut(), RefCell::new(fields));
            let mut frame = Frame { record, state, fields, journal };
            let result = compiled(&mut frame).filter(is_fit);
            if frame.close(result.is_some()) {
                return result;
            }
        }
        let frame = Frame { record, state, fields: RefCell::new(fields), journal };
        let mut run = Run { frame, locals, variables, patience: Patience::new(*rounds) };
        let result = run.block(&program.body).map(|ending| match ending {
            Ending::Return(value) => value,
            _ => Value::Null,
        });
        let result = result.filter(is_fit);
        run.frame.close(result.is_some());
        result
    }
}

struct Run<'a> {
    frame: Frame<'a>,
    locals: &'a mut [Value],
    variables: &'a Option<Variables>,
    patience: Patience,
}

/// How a block has ended.
enum Ending {
    Reached,
    Break,
    Continue,
    Return(Value),
}

impl Run<'_> {
    #[inline]
    fn evaluator(&mut self) -> Evaluator<'_, '_> {
        let Frame { record, state, fields, .. } = &mut self.frame;
        let (state, locals, variables) = (state.as_deref(), &*self.locals, self.variables);
        Evaluator { record, state, locals, fields: fields.get_mut(), variables }
    }

    #[inline]
    fn value(&mut self, expr: &Expr) -> Option<Value> {
        self.evaluator().work_out(expr)
    }

    fn block(&mut self, statements: &[Statement]) -> Option<Ending> {
        for statement in statements {
            match statement {
                Statement::Let(local, value) => match self.evaluator().int(value) {
                    Some(int) => self.locals[*local].put(|| Value::Int(int)),
                    None => self.locals[*local] = self.value(value)?,
                },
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
                    match self.block(branch)? {
                        Ending::Reached => {}
                        early => return Some(early),
                    }
                }
                Statement::Return(value) => return self.value(value).map(Ending::Return),
                Statement::Loop(rounds, body) => {
                    if let returned @ Ending::Return(_) = self.repeat(rounds, body)? {
                        return Some(returned);
                    }
                }
                Statement::Break => return Some(Ending::Break),
                Statement::Continue => return Some(Ending::Continue),
            }
        }
        Some(Ending::Reached)
    }

    fn repeat(&mut self, rounds: &Rounds, body: &[Statement]) -> Option<Ending> {
        match rounds {
            Rounds::While(condition) => {
                self.repeat_while(body, |run| run.evaluator().test(condition))
            }
            Rounds::Items(local, list) => {
                let Value::List(mut items) = self.value(list)? else { return None };
                let mut items = items.iter_mut();
                self.repeat_while(body, |run| {
                    Some(
                        items
                            .next()
                            .map(|it| std::mem::swap(&mut run.locals[*local], it))
                            .is_some(),
                    )
                })
            }
            Rounds::Range(local, ends, has_last) => {
                let [first, last] = ends.operands() else { return None };
                let (first, last) = (self.value(first)?.as_int()?, self.value(last)?.as_int()?);
                let mut ints = first..last.checked_add((*has_last).into())?;
                self.repeat_while(body, |run| {
                    Some(ints.next().map(|it| run.locals[*local].put(|| Value::Int(it))).is_some())
                })
            }
        }
    }

    fn repeat_while(
        &mut self,
        body: &[Statement],
        mut goes_on: impl FnMut(&mut Self) -> Option<bool>,
    ) -> Option<Ending> {
        while goes_on(self)? {
            // The journal keeps every value that has been overwritten.
            self.patience.spend_a_round().filter(|()| self.frame.journal.len() < MOST_WRITES)?;
            match self.block(body)? {
                Ending::Reached | Ending::Continue => {}
                Ending::Break => break,
                returned => return Some(returned),
            }
        }
        Some(Ending::Reached)
    }
}
