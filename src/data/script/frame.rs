//! A record and a state while a script works on them, with the journal that undoes its writes.

use std::cell::RefCell;
use std::{fmt, mem};

use super::convert::is_modest;
use super::ir::{Key, Root};
use crate::record::{Field, Record, Value};

/// A script as Rust. It gives the script's result, or `None` to have its writes undone and the
/// record left to the interpreter, which words every error.
pub type Compiled = fn(&mut Frame<'_>) -> Option<Value>;

/// One use of a field's name in a [`Compiled`] script.
///
/// The uses in a script are numbered from 0, so that each can remember where its field was.
#[derive(Clone, Copy, Debug)]
pub struct Name {
    root: Root,
    number: usize,
    name: &'static str,
}

impl Name {
    /// A field of `r`, or of a record inside it.
    pub const fn record(number: usize, name: &'static str) -> Self {
        Self { root: Root::Record, number, name }
    }

    /// A field of `state`, or of a record inside it.
    pub const fn state(number: usize, name: &'static str) -> Self {
        Self { root: Root::State, number, name }
    }

    #[inline]
    fn key(self, fields: &mut Vec<Field>) -> Key {
        if fields.get(self.number).is_none_or(|field| field.name() != self.name) {
            self.enter(fields);
        }
        Key(self.number)
    }

    #[cold]
    fn enter(self, fields: &mut Vec<Field>) {
        fields.resize_with(fields.len().max(self.number + 1), || Field::outermost(""));
        fields[self.number] = Field::outermost(self.name);
    }
}

/// The `r` and `state` of a [`Compiled`] script. `None` is for a field that is not there.
pub struct Frame<'a> {
    pub(super) record: &'a mut Record,
    pub(super) state: Option<&'a mut Record>,
    pub(super) fields: RefCell<&'a mut Vec<Field>>,
    pub(super) journal: &'a mut Vec<Entry>,
}

#[derive(Clone)]
pub(super) struct Entry {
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

impl Frame<'_> {
    /// The whole of `r`.
    pub fn record(&self) -> &Record {
        self.record
    }

    /// The whole of `state`.
    pub fn state(&self) -> Option<&Record> {
        self.state.as_deref()
    }

    /// A field's value.
    #[inline]
    pub fn get(&self, name: Name) -> Option<&Value> {
        let record = if name.root == Root::Record { self.record() } else { self.state()? };
        let mut fields = self.fields.borrow_mut();
        let key = name.key(&mut fields);
        fields[key.0].get(record)
    }

    /// Sets the last field of `path`, which is inside the others.
    #[inline]
    pub fn set<const N: usize>(&mut self, path: [Name; N], value: Value) -> Option<()> {
        let keys = path.map(|name| name.key(self.fields.get_mut()));
        let (key, parents) = keys.split_last()?;
        self.set_at(path.first()?.root, parents.iter().copied(), *key, value)
    }

    /// Takes out the last field of `path`.
    pub fn remove<const N: usize>(&mut self, path: [Name; N]) -> Option<()> {
        let keys = path.map(|name| name.key(self.fields.get_mut()));
        let (key, parents) = keys.split_last()?;
        self.remove_at(path.first()?.root, parents.iter().copied(), *key)
    }

    /// Replaces `r` by a record.
    pub fn set_record(&mut self, value: Value) -> Option<()> {
        self.replace(Root::Record, value)
    }

    /// Replaces `state` by a record.
    pub fn set_state(&mut self, value: Value) -> Option<()> {
        self.replace(Root::State, value)
    }

    #[inline]
    pub(super) fn set_at(
        &mut self,
        root: Root,
        parents: impl Iterator<Item = Key>,
        key: Key,
        value: Value,
    ) -> Option<()> {
        let value = Some(value).filter(is_modest)?;
        self.change(root, parents, key, |field, record| {
            let position = field.position(record);
            Some(match position.zip(field.set(record, value)) {
                Some((position, old)) => Change::Overwritten(position, old),
                None => Change::Added(key),
            })
        })
    }

    pub(super) fn remove_at(
        &mut self,
        root: Root,
        parents: impl Iterator<Item = Key>,
        key: Key,
    ) -> Option<()> {
        self.change(root, parents, key, |field, record| {
            Some(Change::Removed(field.position(record)?, key, field.remove(record)?))
        })
    }

    pub(super) fn replace(&mut self, root: Root, value: Value) -> Option<()> {
        let Value::Record(mut other) = value else { return None };
        let record =
            if root == Root::Record { &mut *self.record } else { self.state.as_deref_mut()? };
        mem::swap(record, &mut other);
        self.journal.push(Entry { root, parents: Vec::new(), change: Change::Replaced(other) });
        Some(())
    }

    #[inline]
    fn change(
        &mut self,
        root: Root,
        within: impl Iterator<Item = Key>,
        key: Key,
        make: impl FnOnce(&mut Field, &mut Record) -> Option<Change>,
    ) -> Option<()> {
        let (fields, mut parents) = (self.fields.get_mut(), Vec::new());
        let mut record =
            if root == Root::Record { &mut *self.record } else { self.state.as_deref_mut()? };
        for key in within {
            let position = fields[key.0].position(record)?;
            parents.push(position);
            record = nested(record, position)?;
        }
        let change = make(&mut fields[key.0], record)?;
        self.journal.push(Entry { root, parents, change });
        Some(())
    }

    /// Keeps the writes, or undoes them. Gives `keeps` back.
    #[inline]
    pub(super) fn close(mut self, keeps: bool) -> bool {
        while let Some(entry) = self.journal.pop_if(|_| !keeps) {
            self.undo(entry);
        }
        self.journal.clear();
        keeps
    }

    #[cold]
    fn undo(&mut self, Entry { root, parents, change }: Entry) -> Option<()> {
        let fields = self.fields.get_mut();
        let root =
            if root == Root::Record { &mut *self.record } else { self.state.as_deref_mut()? };
        let record = parents.into_iter().try_fold(root, nested)?;
        match change {
            Change::Overwritten(position, old) => record.values_mut()[position] = old,
            Change::Added(key) => drop(record.remove(fields[key.0].name())),
            Change::Removed(position, key, old) => {
                let (names, values) = mem::take(record).into_parts();
                let mut all: Vec<_> = names.iter().map(|name| &**name).zip(values).collect();
                all.insert(position, (fields[key.0].name(), old));
                *record = all.into_iter().collect();
            }
            Change::Replaced(old) => *record = *old,
        }
        Some(())
    }
}

fn nested(record: &mut Record, position: usize) -> Option<&mut Record> {
    if let Value::Record(inner) = record.values_mut().get_mut(position)? {
        Some(inner)
    } else {
        None
    }
}

impl fmt::Debug for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frame").field("r", &self.record).field("state", &self.state).finish()
    }
}
