//! Quick access to one field of many records.

use super::nested::parents;
use super::{Names, Record, Text, Value};

/// A `Field` keeps a copy of the names that it has changed. A stage may have one for each column,
/// so more names than this are changed in place, and looked up each time.
const MOST_KEPT: usize = 1024;

/// A field's name, and where it was in the last record.
///
/// While records share their [`Names`] it compares no text, and those that it adds the field to, or
/// removes it from, share theirs again.
///
/// A name with dots, such as `user.id`, reaches into nested records, unless a field has that whole name.
#[derive(Clone, Debug)]
pub struct Field {
    name: Text,
    may_be_nested: bool,
    /// Holding them keeps their address from being reused, and them from being changed in place.
    seen: Names,
    position: Option<usize>,
    /// Those names with the field, if they lack it, or else without it.
    toggled: Option<Names>,
}

impl Field {
    /// The field of this name.
    pub fn new(name: impl Into<Text>) -> Self {
        let field = Self::outermost(name);
        Self { may_be_nested: field.name.contains('.'), ..field }
    }

    /// The same, but a dot in the name means nothing.
    pub(crate) fn outermost(name: impl Into<Text>) -> Self {
        let (name, seen) = (name.into(), Names::default());
        Self { name, may_be_nested: false, seen, position: None, toggled: None }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where it is in `record`. A nested one has no position.
    #[inline]
    pub fn position(&mut self, record: &Record) -> Option<usize> {
        if !self.seen.is_same(&record.names) {
            self.look_up(&record.names);
        }
        self.position
    }

    #[cold]
    fn look_up(&mut self, names: &Names) {
        // Each thread of a reader has names of its own.
        if self.seen.is_empty() || self.seen != *names {
            (self.position, self.toggled) = (names.position(&self.name), None);
        }
        self.seen = if names.len() <= MOST_KEPT { names.clone() } else { Names::default() };
    }

    /// Its value in `record`.
    #[inline]
    pub fn get<'r>(&mut self, record: &'r Record) -> Option<&'r Value> {
        match self.position(record) {
            Some(position) => record.values.get(position),
            None if self.may_be_nested => record.reach(&self.name),
            None => None,
        }
    }

    /// Like [`get`](Self::get).
    ///
    /// The error lists the fields which the record does have.
    #[cfg(feature = "script")]
    #[inline]
    pub(crate) fn require<'r>(&mut self, record: &'r Record) -> Result<&'r Value, String> {
        self.get(record).ok_or_else(|| missing(&self.name, &record.names))
    }

    /// Like [`position`](Self::position), with the error of [`require`](Self::require).
    #[cfg(feature = "config")]
    #[inline]
    pub(crate) fn required_position(&mut self, record: &Record) -> Result<usize, String> {
        self.position(record).ok_or_else(|| missing(&self.name, &record.names))
    }

    /// Sets it, as the last field if it is new. Gives the old value.
    #[inline]
    pub fn set(&mut self, record: &mut Record, value: Value) -> Option<Value> {
        let is_there = self.get(record).is_some();
        Some(std::mem::replace(self.slot(record), value)).filter(|_| is_there)
    }

    /// Its value, to be set. It is added if it is new.
    #[inline(always)]
    pub(crate) fn slot<'r>(&mut self, record: &'r mut Record) -> &'r mut Value {
        match self.position(record) {
            Some(position) => &mut record.values[position],
            None if self.has_a_parent_in(record) => self.nested_slot(record),
            None => {
                self.toggle(&mut record.names);
                record.values.push(Value::Null);
                let last = record.values.len() - 1;
                &mut record.values[last]
            }
        }
    }

    #[inline(always)]
    fn has_a_parent_in(&self, record: &Record) -> bool {
        self.may_be_nested
            && parents(&self.name)
                .any(|it| matches!(record.get(it), Some(Value::Record(_) | Value::Null)))
    }

    #[cold]
    fn nested_slot<'r>(&self, record: &'r mut Record) -> &'r mut Value {
        let (home, name) = record.home_of(&self.name);
        // Otherwise the field would be nested in some records and not in others.
        let null =
            parents(name).find(|it| home.get(name).is_none() && home.get(it) == Some(&Value::Null));
        null.into_iter().for_each(|parent| home.set(parent, Record::new()));
        let (home, name) = home.home_of(name);
        Self::outermost(name).slot(home)
    }

    /// Takes it out.
    pub fn remove(&mut self, record: &mut Record) -> Option<Value> {
        let Some(position) = self.position(record) else {
            let (home, name) = self.may_be_nested.then(|| record.home_of(&self.name))?;
            return home.remove(name);
        };
        self.toggle(&mut record.names);
        Some(record.values.remove(position))
    }

    /// Adds it to the `names` that were last looked in, or takes it out.
    fn toggle(&mut self, names: &mut Names) {
        if let Some(toggled) = &self.toggled {
            return *names = toggled.clone();
        }
        let is_kept = self.seen.is_same(names);
        match self.position {
            Some(position) => names.remove(position),
            None => names.push(self.name.clone()),
        }
        self.toggled = is_kept.then(|| names.clone());
    }
}

#[cfg(feature = "script")]
#[cold]
fn missing(name: &str, names: &Names) -> String {
    const SHOWN: usize = 20;
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| format!("`{name}`")).collect();
    let has = if names.is_empty() { "none".to_owned() } else { shown.join(", ") };
    let more = if names.len() > SHOWN { " and more" } else { "" };
    format!("the record has no field `{name}`; it has {has}{more}")
}
