//! The `fields` of a summary.
//!
//! A record is checked for all functions before it is added to any, so a bad one changes no total.

use serde::de::{self, Deserialize, Deserializer};

use super::accumulator::{Accumulator, Rank, Spread};
use super::condition::Condition;
use super::quantile::Quantile;
use super::sum::Sum;
use crate::catalog::common::{distinct, wrong_kind};
use crate::config::{Ordered, Problem, Rejected};
use crate::record::{Field, Names, Record, Text, Value};

/// A function with its field, as in `sum(size)`.
#[derive(Clone)]
pub(super) struct Call {
    written: String,
    empty: Accumulator,
    /// `None` in `count()`.
    field: Option<Field>,
    /// Where that is in the records at hand.
    position: Option<usize>,
    /// For `count_if`.
    condition: Option<Condition>,
    /// It has been told that digits are text too.
    is_of_text: bool,
    /// What `min` or `max` has had so far.
    has_had: Option<&'static str>,
}

impl Call {
    fn parse(text: &str) -> Result<Self, String> {
        let parts = text.trim().strip_suffix(')').and_then(|call| call.split_once('('));
        let (name, field) = parts.ok_or("expected a function, such as `count()` or `sum(size)`")?;
        let (name, arguments) = (name.trim(), field.trim());
        let (mut field, mut condition, mut rank, mut is_of_text) = (arguments, None, 0.5, false);
        let last = arguments.rsplit_once(',').map(|(field, last)| (field.trim(), last.trim()));
        match (name, last) {
            ("count_if", _) if !field.is_empty() => {
                (field, condition) =
                    Condition::parse(arguments).map(|(field, it)| (field, Some(it)))?;
            }
            ("min" | "max", Some((first, "text"))) => (field, is_of_text) = (first, true),
            ("quantile", _) => {
                let parsed = last.and_then(|(field, rank)| Some((field, rank.parse().ok()?)));
                let help = "`quantile` needs a field and a number from 0 to 1, as in `quantile(size, 0.95)`";
                (field, rank) =
                    parsed.filter(|(_, rank)| (0.0..=1.0).contains(rank)).ok_or(help)?;
            }
            _ => {}
        }
        let functions = [
            ("count", Accumulator::Count(0)),
            ("sum", Accumulator::Sum(Sum::default())),
            ("min", Accumulator::Min(Value::Null)),
            ("max", Accumulator::Max(Value::Null)),
            ("mean", Accumulator::Mean(Sum::default())),
            ("first", Accumulator::First(Value::Null)),
            ("last", Accumulator::Last(Value::Null)),
            ("collect", Accumulator::Collect(Vec::new())),
            ("count_distinct", Accumulator::CountDistinct(Box::default())),
            ("stddev", Accumulator::Stddev(Spread::default())),
            ("count_if", Accumulator::Count(0)),
            ("median", Accumulator::Quantile(Quantile::new(0.5).into())),
            ("quantile", Accumulator::Quantile(Quantile::new(rank).into())),
        ];
        let Some((_, empty)) = functions.iter().find(|(known, _)| *known == name) else {
            let known = functions.map(|(known, _)| known).join("`, `");
            return Err(format!("there is no function `{name}`; there are `{known}`"));
        };
        if field.is_empty() && name != "count" {
            return Err(format!("`{name}` needs a field, as in `{name}(size)`"));
        }
        Ok(Self {
            written: format!("{name}({arguments})"),
            empty: empty.clone(),
            field: (!field.is_empty()).then(|| Field::new(field)),
            position: None,
            condition,
            is_of_text,
            has_had: is_of_text.then_some(TEXT),
        })
    }

    #[inline]
    fn takes(&self, value: &Value) -> bool {
        match (&self.empty, value) {
            (_, Value::Null) => true,
            (
                Accumulator::Sum(_)
                | Accumulator::Mean(_)
                | Accumulator::Stddev(_)
                | Accumulator::Quantile(_),
                _,
            ) => is_number(value),
            (Accumulator::Min(_) | Accumulator::Max(_), _) => {
                ordered_kind(value).is_some_and(|kind| self.has_had.is_none_or(|had| had == kind))
            }
            _ => self.condition.as_ref().is_none_or(|condition| condition.takes(value)),
        }
    }

    #[cold]
    fn misfit(&self, value: &Value) -> String {
        let name = self.field.as_ref().map_or("", Field::name);
        let other = self.condition.as_ref().map(|it| &it.other).filter(|it| !is_number(it));
        let wanted = match (&self.empty, self.has_had) {
            _ if self.is_of_text => TEXT,
            _ if other.is_some() => other.map_or("", Value::kind),
            (_, Some(kind)) if kind != NUMBER => &format!("{kind}, as it was before,"),
            (Accumulator::Min(_) | Accumulator::Max(_), None) => {
                "a finite number, a time, a date or text"
            }
            _ => NUMBER,
        };
        let help = match value {
            Value::Text(_) => "; give its type in the reader's `types`, or use a `convert` stage",
            _ => "",
        };
        format!("{} for `{}`{help}", wrong_kind(name, value, wanted), self.written)
    }

    /// Whether numbers that have been left as text have another order than that text.
    #[inline]
    fn is_ambiguous(&self, total: &Accumulator, value: &Value) -> bool {
        let (
            Accumulator::Min(Value::Text(kept)) | Accumulator::Max(Value::Text(kept)),
            Value::Text(new),
        ) = (total, value)
        else {
            return false;
        };
        let number = |text: &str| {
            text.trim().replacen(',', ".", 1).parse::<f64>().ok().filter(|it| it.is_finite())
        };
        let order = || number(kept)?.partial_cmp(&number(new)?).filter(|order| order.is_ne());
        !self.is_of_text && order().is_some_and(|order| order != kept.cmp(new))
    }

    #[inline]
    fn note_kind(&mut self, values: &[Value]) {
        if let (Accumulator::Min(_) | Accumulator::Max(_), None) = (&self.empty, self.has_had) {
            self.has_had = self.position.and_then(|at| ordered_kind(&values[at]));
        }
    }
}

const NUMBER: &str = "a finite number";
const TEXT: &str = "text";

#[inline]
fn is_number(value: &Value) -> bool {
    matches!(value, Value::Int(_) | Value::Decimal(_))
        || value.as_float().is_some_and(f64::is_finite)
}

/// The values that have an order among each other.
fn ordered_kind(value: &Value) -> Option<&'static str> {
    match value {
        Value::Time(_) => Some("a time"),
        Value::Date(_) => Some("a date"),
        Value::Text(_) => Some(TEXT),
        _ => is_number(value).then_some(NUMBER),
    }
}

impl<'de> Deserialize<'de> for Call {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(from)?).map_err(de::Error::custom)
    }
}

/// The fields of a record that a summary looks at.
pub(super) fn fields_read<'a>(
    by: &'a [Text],
    calls: &'a Ordered<Call>,
) -> impl Iterator<Item = &'a str> {
    let summed = calls.0.iter().filter_map(|(_, call)| call.field.as_ref().map(Field::name));
    by.iter().map(|name| &**name).chain(summed)
}

#[derive(Clone)]
pub(super) struct Functions {
    calls: Vec<Call>,
    /// Of a result.
    pub names: Names,
    /// How many values one function may keep.
    pub limit: usize,
}

impl Functions {
    /// A result has the fields `bounds`, `by` and `fields`, in that order.
    pub fn new(
        bounds: &[&str],
        by: &[Text],
        fields: &Ordered<Call>,
        limit: usize,
    ) -> Result<Self, Problem> {
        let leading = bounds.iter().copied().chain(by.iter().map(Text::as_ref));
        distinct("by", leading.clone())?;
        let names = distinct("fields", leading.chain(fields.0.iter().map(|(name, _)| &**name)))?;
        if names.is_empty() {
            return Err(Problem::new("give it `fields`, such as `{ records: count() }`, or `by`"));
        }
        Ok(Self { calls: fields.0.iter().map(|(_, call)| call.clone()).collect(), names, limit })
    }

    /// As they are written, without the names of their results.
    pub fn describe(&self) -> String {
        self.calls.iter().map(|call| &*call.written).collect::<Vec<_>>().join(", ")
    }

    /// Whether a result depends on the order of the records, in more than its rounding.
    pub fn minds_order(&self) -> bool {
        use Accumulator::{Collect, First, Last};
        self.calls.iter().any(|call| matches!(call.empty, First(_) | Last(_) | Collect(_)))
    }

    /// The totals of no records.
    pub fn empty(&self) -> Box<[Accumulator]> {
        self.calls.iter().map(|call| call.empty.clone()).collect()
    }

    /// Takes the values of records that have this one's names from now on. It fails if that lacks a field.
    #[inline]
    pub fn expect(&mut self, record: &Record) -> Result<(), String> {
        for Call { field, position, .. } in &mut self.calls {
            if let Some(field) = field {
                *position = Some(field.required_position(record)?);
            }
        }
        Ok(())
    }

    #[inline]
    pub fn check(&mut self, values: &[Value]) -> Result<(), String> {
        for call in &self.calls {
            if let Some(value) = call.position.map(|at| &values[at]).filter(|it| !call.takes(it)) {
                return Err(call.misfit(value));
            }
        }
        self.calls.iter_mut().for_each(|call| call.note_kind(values));
        Ok(())
    }

    /// Adds the values of a record that have been checked.
    #[inline]
    pub fn add(&self, totals: &mut [Accumulator], values: &[Value], rank: Option<Rank>) {
        for (call, total) in self.calls.iter().zip(totals) {
            let value = call.position.map_or(&Value::Bool(true), |at| &values[at]);
            match (&mut *total, value) {
                (_, Value::Null) => continue,
                (Accumulator::Count(count), _) if call.condition.is_none() => *count += 1,
                (Accumulator::Sum(sum) | Accumulator::Mean(sum), _) => sum.add(value),
                _ => self.add_other(call, total, value, rank),
            }
        }
    }

    fn add_other(&self, call: &Call, total: &mut Accumulator, value: &Value, rank: Option<Rank>) {
        if call.is_ambiguous(total, value) {
            let help = "has numbers as text, which has another order. Give the field its type in the \
                            reader's `types`, or a `convert` stage; or add `, text` behind it";
            *total = Accumulator::Spoiled(help.into());
        } else if call.condition.as_ref().is_none_or(|condition| condition.holds(value)) {
            match rank {
                Some(rank) => total.add_ranked(value, rank),
                None => total.add(value),
            }
        }
        if total.len() > self.limit {
            let why = format!("would keep more than {} values; raise `limit`", self.limit);
            *total = Accumulator::Spoiled(why);
        }
    }

    /// `values` are those of the bounds and the keys.
    pub fn result(
        &self,
        mut values: Vec<Value>,
        totals: Box<[Accumulator]>,
    ) -> Result<Record, Rejected> {
        let mut fault = None;
        for (call, total) in self.calls.iter().zip(totals) {
            values.push(total.into_value().unwrap_or_else(|why| {
                fault = Some((&call.written, why));
                Value::Null
            }));
        }
        let record = self.names.record(values);
        match fault {
            Some((call, why)) => Err(Rejected::new(format_args!("`{call}` {why}"), record)),
            None => Ok(record),
        }
    }
}
