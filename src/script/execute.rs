//! Runs a program in place, and undoes its writes if it gives up.

use std::mem;
use std::ops::ControlFlow;
use std::sync::Arc;

use super::Kind;
use super::convert::is_modest;
use super::evaluate::Evaluator;
use super::ir::{Expr, Key, Place, Program, Root, Statement};
use crate::record::{Field, Record, Value};

#[derive(Clone)]
pub(super) struct Machine {
    program: Arc<Program>,
    kind: Kind,
    memory: Memory,
}

/// What is kept between records, so that a run need not allocate.
#[derive(Clone)]
struct Memory {
    fields: Vec<Field>,
    locals: Vec<Value>,
    journal: Vec<Entry>,
}

#[derive(Clone)]
struct Entry {
    root: Root,
    /// The positions that lead to the nested record that was changed.
    parents: Vec<usize>,
    change: Change,
}

#[derive(Clone)]
enum Change {
    Overwritten(usize, Value),
    Added(Key),
    Removed(usize, Key, Value),
    Replaced(Box<Record>),
}

struct Run<'a> {
    record: &'a mut Record,
    state: Option<&'a mut Record>,
    memory: &'a mut Memory,
}

impl Machine {
    pub fn new(program: Program, kind: Kind) -> Self {
        let fields = program.keys.iter().cloned().map(Field::new).collect();
        let memory =
            Memory { fields, locals: vec![Value::Null; program.locals], journal: Vec::new() };
        Self { program: Arc::new(program), kind, memory }
    }

    pub fn program(&self) -> &Program {
        &self.program
    }

    /// A short cut for a condition that is one expression.
    #[inline]
    pub fn test(&mut self, record: &Record) -> Option<bool> {
        let [Statement::Return(condition)] = &self.program.body[..] else { return None };
        Evaluator { record, state: None, locals: &[], fields: &mut self.memory.fields }
            .test(condition)
    }

    /// Gives the script's result, or else `None` with nothing changed.
    pub fn run(&mut self, record: &mut Record, state: Option<&mut Record>) -> Option<Value> {
        let mut run = Run { record, state, memory: &mut self.memory };
        let result =
            run.block(&self.program.body).map(|flow| flow.break_value().unwrap_or_default());
        let result = result.filter(|value| self.kind.accept(value).is_ok());
        if result.is_none() {
            while let Some(entry) = run.memory.journal.pop() {
                run.undo(entry);
            }
        }
        self.memory.journal.clear();
        result
    }
}

fn nested(record: &mut Record, position: usize) -> Option<&mut Record> {
    if let Value::Record(inner) = record.values_mut().get_mut(position)? {
        Some(inner)
    } else {
        None
    }
}

impl Run<'_> {
    #[inline]
    fn evaluator(&mut self) -> Evaluator<'_, '_> {
        let Memory { fields, locals, .. } = self.memory;
        Evaluator { record: self.record, state: self.state.as_deref(), locals, fields }
    }

    #[inline]
    fn value(&mut self, expr: &Expr) -> Option<Value> {
        Some(self.evaluator().value(expr)?.into_owned())
    }

    fn root(&mut self, root: Root) -> Option<&mut Record> {
        if root == Root::Record { Some(self.record) } else { self.state.as_deref_mut() }
    }

    fn block(&mut self, statements: &[Statement]) -> Option<ControlFlow<Value>> {
        for statement in statements {
            match statement {
                Statement::Let(local, value) => self.memory.locals[*local] = self.value(value)?,
                Statement::Set(place, value) => {
                    let value = self.value(value).filter(is_modest)?;
                    self.change(place, |field, record| {
                        let position = field.position(record);
                        Some(match position.zip(field.set(record, value)) {
                            Some((position, old)) => Change::Overwritten(position, old),
                            None => Change::Added(place.key),
                        })
                    })?;
                }
                Statement::Remove(place) => self.change(place, |field, record| {
                    Some(Change::Removed(field.position(record)?, place.key, field.remove(record)?))
                })?,
                Statement::Replace(root, value) => {
                    let Value::Record(mut other) = self.value(value)? else { return None };
                    mem::swap(self.root(*root)?, &mut other);
                    let change = Change::Replaced(other);
                    self.memory.journal.push(Entry { root: *root, parents: Vec::new(), change });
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

    #[inline]
    fn change(
        &mut self,
        place: &Place,
        make: impl FnOnce(&mut Field, &mut Record) -> Option<Change>,
    ) -> Option<()> {
        let Memory { fields, journal, .. } = self.memory;
        let mut record = if place.root == Root::Record {
            &mut *self.record
        } else {
            self.state.as_deref_mut()?
        };
        let mut parents = Vec::new();
        for key in &place.parents {
            let position = fields[key.0].position(record)?;
            parents.push(position);
            record = nested(record, position)?;
        }
        let change = make(&mut fields[place.key.0], record)?;
        journal.push(Entry { root: place.root, parents, change });
        Some(())
    }

    #[cold]
    fn undo(&mut self, Entry { root, parents, change }: Entry) -> Option<()> {
        let root =
            if root == Root::Record { &mut *self.record } else { self.state.as_deref_mut()? };
        let record = parents.into_iter().try_fold(root, nested)?;
        match change {
            Change::Overwritten(position, old) => record.values_mut()[position] = old,
            Change::Added(key) => drop(record.remove(self.memory.fields[key.0].name())),
            Change::Removed(position, key, old) => {
                let (names, values) = mem::take(record).into_parts();
                let mut fields: Vec<_> = names.iter().map(|name| &**name).zip(values).collect();
                fields.insert(position, (self.memory.fields[key.0].name(), old));
                *record = fields.into_iter().collect();
            }
            Change::Replaced(old) => *record = *old,
        }
        Some(())
    }
}
