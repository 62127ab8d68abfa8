//! Stages that make one record of two.

mod lookup;
mod side;
mod within;

use schemars::JsonSchema;
use serde::Deserialize;

use super::common::{emit_each, listed};
use crate::config::{Build, FieldRule, Problem, Registry, Rejected, StageType};
use crate::record::{Names, Record, RepeatedName, Text};

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "Joins";
    registry.register::<Zip>(FAMILY, "zip");
    registry.register::<lookup::LookupJoin>(FAMILY, "lookup_join");
    registry.register::<within::JoinWithin>(FAMILY, "join_within");
}

/// Joins the first records of `left` and `right` into one, then the second ones, and so on.
///
/// It ends with the shorter input.
#[derive(Deserialize, JsonSchema)]
struct Zip {
    /// Goes before the names of the fields from `right`. A name that both records have is an error.
    #[serde(default)]
    prefix: String,
}

impl StageType for Zip {
    const INPUTS: &[&str] = &["left", "right"];

    fn output_fields(&self) -> FieldRule {
        joined_fields(["left", "right"], &[], &self.prefix)
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let pairs = cx.named_input("left").zip(cx.named_input("right"));
        let mut joiner = Joiner::new(&self.prefix);
        cx.starts_an_order(std::time::Duration::ZERO);
        emit_each(cx, pairs, move |(left, right)| joiner.join(left, &right))
    }
}

/// The key fields of both inputs. `setting` has those of the second.
fn key_fields(by: &[Text], setting: &str, other: Option<&[Text]>) -> Result<[Names; 2], Problem> {
    let both = [listed("by", by)?, listed(setting, other.unwrap_or(by))?];
    if both[0].len() != both[1].len() {
        return Err(Problem::of_setting(setting, "it must have as many fields as `by`"));
    }
    Ok(both)
}

/// The fields of the first input, and then those of the second but for its `keys`.
fn joined_fields(inputs: [&'static str; 2], keys: &[Text], prefix: &str) -> FieldRule {
    let (keys, prefix) = (keys.to_vec(), prefix.to_owned());
    FieldRule::new(move |asked| {
        let [left, right] = inputs.map(|input| asked.input(input));
        match asked.output() {
            within::UNMATCHED_LEFT => left,
            within::UNMATCHED_RIGHT => right,
            _ => both(&left?, &prefix, right?.iter().filter(|name| !keys.contains(name))).ok(),
        }
    })
}

fn both<'a>(
    left: &Names,
    prefix: &str,
    right: impl Iterator<Item = &'a Text>,
) -> Result<Names, RepeatedName> {
    Names::new(left.iter().cloned().chain(right.map(|name| format!("{prefix}{name}").into())))
}

/// Puts the fields of one record behind those of another.
#[derive(Clone)]
struct Joiner {
    prefix: String,
    /// The names of the last two records, and of their result.
    last: [Names; 3],
}

impl Joiner {
    fn new(prefix: &str) -> Self {
        Self { prefix: prefix.to_owned(), last: Default::default() }
    }

    /// In a result, for a field of the second record.
    fn name_of(&self, field: &str) -> Text {
        format!("{}{field}", self.prefix).into()
    }

    fn join(&mut self, mut left: Record, right: &Record) -> Result<Record, Rejected> {
        self.extend(&mut left, right).map_err(|why| Rejected::taking(why, &mut left))?;
        Ok(left)
    }

    #[inline]
    fn extend(&mut self, left: &mut Record, right: &Record) -> Result<(), String> {
        if !self.last[0].is_same(left.names()) || !self.last[1].is_same(right.names()) {
            if self.last[0] != *left.names() || self.last[1] != *right.names() {
                self.last[2] =
                    both(left.names(), &self.prefix, right.names().iter()).map_err(|it| {
                        format!("both records have a field `{}`; set a `prefix`", it.name())
                    })?;
            }
            (self.last[0], self.last[1]) = (left.names().clone(), right.names().clone());
        }
        if !left.origin.is_known() && right.origin.is_known() {
            let own = std::mem::replace(&mut left.origin, right.origin.clone());
            left.origin.mark_like(&own);
        }
        left.extend(&self.last[2], right.values());
        Ok(())
    }
}
