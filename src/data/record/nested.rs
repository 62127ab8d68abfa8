//! Names with dots, by which a setting reaches into nested records.
//!
//! A field that has the whole name comes first, so a column `Sepal.Length` is itself.

#[cfg(feature = "config")]
use std::borrow::Cow;

#[cfg(feature = "config")]
use super::{Field, Names};
use super::{Record, Value};

/// Each way to cut a name at a dot.
fn cuts(name: &str) -> impl Iterator<Item = (&str, &str)> {
    name.match_indices('.').map(|(at, _)| (&name[..at], &name[at + 1..]))
}

/// The fields in which a name may lead to a nested one.
pub(crate) fn parents(name: &str) -> impl Iterator<Item = &str> {
    cuts(name).map(|(parent, _)| parent)
}

impl Record {
    /// The value that a setting means by `name`. Whatever is inside a null is null.
    pub(crate) fn reach(&self, name: &str) -> Option<&Value> {
        self.get(name).or_else(|| {
            cuts(name).find_map(|(parent, rest)| match self.get(parent)? {
                Value::Record(inner) => inner.reach(rest),
                null @ Value::Null => Some(null),
                _ => None,
            })
        })
    }

    /// The innermost record that has the field or would get it, and the field's name there.
    pub(super) fn home_of<'n>(&mut self, name: &'n str) -> (&mut Self, &'n str) {
        let inner = |cut: (&str, &'n str)| {
            let at = self.names.position(cut.0)?;
            Some((at, cut.1, self.values[at].as_record()?.reach(cut.1).is_some()))
        };
        let homes = cuts(name).filter(|_| self.get(name).is_none()).filter_map(inner);
        match homes.min_by_key(|(.., has_it)| !has_it) {
            Some((at, rest, _)) => match &mut self.values[at] {
                Value::Record(inner) => inner.home_of(rest),
                _ => unreachable!("it has been looked at"),
            },
            None => (self, name),
        }
    }

    /// Takes a field out, and with it any record that had nothing else.
    #[cfg(feature = "config")]
    pub(crate) fn pluck(&mut self, name: &str) -> Option<Value> {
        self.remove(name).or_else(|| {
            cuts(name).find_map(|(parent, rest)| {
                let Value::Record(inner) = self.get_mut(parent)? else { return None };
                let value = inner.pluck(rest)?;
                if inner.values.is_empty() {
                    self.remove(parent);
                }
                Some(value)
            })
        })
    }
}

/// Some fields, for code that finds values by their positions.
#[cfg(feature = "config")]
#[derive(Clone)]
pub(crate) struct Flattener {
    names: Names,
    /// Empty if no name has a dot.
    fields: Vec<Field>,
}

#[cfg(feature = "config")]
impl Flattener {
    pub fn new<'n>(names: impl IntoIterator<Item = &'n str>) -> Self {
        let names = Record::from_iter(names.into_iter().map(|name| (name, Value::Null))).names;
        let may_nest = names.iter().any(|name| name.contains('.'));
        Self { fields: names.iter().filter(|_| may_nest).cloned().map(Field::new).collect(), names }
    }

    /// The record itself, or if one of the fields is nested, a record of them alone.
    #[inline]
    pub fn flat<'r>(&mut self, record: &'r Record) -> Result<Cow<'r, Record>, String> {
        if self.fields.iter_mut().all(|field| field.position(record).is_some()) {
            return Ok(Cow::Borrowed(record));
        }
        let values = self.fields.iter_mut().map(|field| field.require(record).cloned());
        let flat = self.names.record(values.collect::<Result<_, _>>()?);
        Ok(Cow::Owned(flat.with_origin(record.origin.clone())))
    }
}
