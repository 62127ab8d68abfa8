//! What one input of a join has shown, for the records of the other that find no partner.

use crate::config::{Build, KnownFields};
use crate::record::{Names, Record, Value};

#[derive(Clone)]
pub(super) struct Side {
    input: &'static str,
    by: Names,
    /// Those of its fields that a result leaves out.
    left_out: Names,
    /// For each field of the key, the kinds that it has had.
    kinds: Vec<Vec<&'static str>>,
    /// Null for each field that has come.
    nulls: Option<Record>,
    last_names: Names,
    known: KnownFields,
}

impl Side {
    pub fn new(cx: &Build<'_>, input: &'static str, by: &Names, left_out: Names) -> Self {
        let (kinds, known) = (vec![Vec::new(); by.len()], cx.known_fields());
        let (by, nulls, last_names) = (by.clone(), None, Names::default());
        Self { input, by, left_out, kinds, nulls, last_names, known }
    }

    pub fn note_key(&mut self, key: &[Value]) {
        for (kinds, value) in self.kinds.iter_mut().zip(key) {
            if has_a_kind(value) && !kinds.contains(&value.kind()) {
                kinds.push(value.kind());
            }
        }
    }

    pub fn note_fields(&mut self, names: &Names) {
        if self.last_names != *names {
            let nulls = self.nulls.take().unwrap_or_default();
            (self.nulls, self.last_names) = (Some(self.with(nulls, names)), names.clone());
        }
    }

    fn with(&self, mut nulls: Record, names: &Names) -> Record {
        let kept = names.iter().filter(|name| self.left_out.position(name).is_none());
        kept.for_each(|name| nulls.set(name, Value::Null));
        nulls
    }

    /// What stands in for a partner. Before any has come, it has the fields that are known.
    pub fn nulls(&self) -> Record {
        let known = || self.known.of_input(self.input).unwrap_or_default();
        self.nulls.clone().unwrap_or_else(|| self.with(Record::new(), &known()))
    }

    /// One of its records with null for each field that only others had, unless there is none.
    pub fn completed(&self, record: &Record) -> Option<Record> {
        let nulls = self.nulls.as_ref().filter(|all| all.names().len() > record.names().len())?;
        let values = nulls.names().iter().map(|name| record.get(name).cloned().unwrap_or_default());
        Some(nulls.names().record(values.collect()).with_origin(record.origin.clone()))
    }

    /// Refuses a key of the other input, with the fields `by`, if its kind may be why it has no
    /// partner. While this input goes on, one odd key in it must not fail all that follow, so a kind
    /// passes that it has had at all.
    pub fn check_kinds(&self, by: &Names, key: &[Value], is_whole: bool) -> Result<(), String> {
        let is_number = |kind| matches!(kind, "int" | "float" | "decimal");
        for (at, value) in key.iter().enumerate().filter(|(_, it)| has_a_kind(it)) {
            let (own, kinds) = (value.kind(), &self.kinds[at]);
            let may_match = |kind: &'static str| kind == own || is_number(kind) && is_number(own);
            if let Some(other) = kinds.iter().find(|kind| !may_match(kind))
                && (is_whole || !kinds.iter().any(|kind| may_match(kind)))
            {
                return Err(format!(
                    "the key `{}` is {own} here, but `{}` is {other} in `{}`, and those never \
                     match. Give both one type, in the reader's `types` or with a `convert` stage",
                    by[at], self.by[at], self.input
                ));
            }
        }
        Ok(())
    }
}

/// Null and an empty cell show nothing of what their field holds.
fn has_a_kind(value: &Value) -> bool {
    !matches!(value, Value::Null) && value.as_text() != Some("")
}

/// Such a key matches nothing. Empty text is what a CSV file has for null in a column with no type.
pub(super) fn is_missing(key: &[Value]) -> bool {
    key.iter().any(|value| matches!(value, Value::Null))
        || key.iter().all(|value| value.as_text() == Some(""))
}
