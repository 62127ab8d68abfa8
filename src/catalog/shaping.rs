//! Stages that choose, name and add fields.

use std::mem::take;

use schemars::JsonSchema;
use serde::Deserialize;

use super::common::{changing, counting, distinct, listed, wrong_kind};
use crate::config::{
    Build, Effects, FieldRule, Ordered, Passes, Problem, Registry, Rejected, StageType,
};
use crate::extend::HashMap;
use crate::record::nested::parents;
use crate::record::{Field, Names, Record, Text, Value};

pub(super) const FAMILY: &str = "Shaping";

pub(super) fn register(registry: &mut Registry) {
    registry.register::<Select>(FAMILY, "select").register::<DropFields>(FAMILY, "drop_fields");
    registry.register::<Rename>(FAMILY, "rename").register::<Set>(FAMILY, "set");
    registry.register::<Explode>(FAMILY, "explode").register::<Enumerate>(FAMILY, "enumerate");
}

/// Adds a stage that gives each record the names which `plan` makes of its own, with the position
/// that each value comes from. Records that share their names share a plan. All must have `needed`.
fn rearrange(
    cx: &mut Build<'_>,
    effects: Effects,
    needed: Names,
    plan: impl Fn(&Names) -> Vec<(Text, usize)> + Clone + Send + 'static,
) -> Result<(), Problem> {
    let make = move |record: &Record| {
        for name in needed.iter() {
            Field::new(name.clone()).require(record)?;
        }
        let (names, positions): (Vec<_>, Vec<_>) = plan(record.names()).into_iter().unzip();
        let names = Names::new(names)
            .map_err(|twice| format!("there is a field `{}` already", twice.name()))?;
        Ok::<_, String>((record.names().clone(), names, positions))
    };
    let mut last: Option<(Names, Names, Vec<usize>)> = None;
    let mut moved = Vec::new();
    cx.step(effects, move |record: &mut Record| {
        let (_, names, positions) = match &mut last {
            Some(plan) if plan.0.is_same(record.names()) || plan.0 == *record.names() => plan,
            stale => match make(record) {
                Ok(plan) => stale.insert(plan),
                Err(error) => return Err(Rejected::taking(error, record)),
            },
        };
        let values = record.values_mut();
        moved.extend(positions.iter().map(|&from| take(&mut values[from])));
        record.refill(names).append(&mut moved);
        Ok(true)
    });
    Ok(())
}

fn may_nest<'a>(names: impl IntoIterator<Item = &'a Text>) -> bool {
    names.into_iter().any(|name| name.contains('.'))
}

/// Keeps only some fields.
#[derive(Deserialize, JsonSchema)]
struct Select {
    /// The fields to keep, in their new order. A record that lacks one is an error. A nested one
    /// comes out under its whole name, such as `user.id`.
    fields: Vec<Text>,
}

impl StageType for Select {
    const IS_STATELESS: bool = true;

    fn effects(&self) -> Effects {
        Effects::reading(&self.fields).passing(Passes::Read).pure()
    }

    fn output_fields(&self) -> FieldRule {
        FieldRule::fixed(&self.fields)
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let kept = listed("fields", &self.fields)?;
        if may_nest(&self.fields) {
            let mut fields = Vec::from_iter(kept.iter().cloned().map(Field::new));
            return changing(cx, self.effects(), move |record| {
                let values = fields.iter_mut().map(|field| field.require(record).cloned());
                let mut values = values.collect::<Result<_, _>>()?;
                record.refill(&kept).append(&mut values);
                Ok(())
            });
        }
        rearrange(cx, self.effects(), kept.clone(), move |names| {
            kept.iter().filter_map(|name| Some((name.clone(), names.position(name)?))).collect()
        })
    }
}

/// Takes some fields out.
#[derive(Deserialize, JsonSchema)]
struct DropFields {
    /// The fields to take out. A record that lacks one is an error.
    fields: Vec<Text>,
    /// Lets a record that lacks some of them pass.
    #[serde(default)]
    if_present: bool,
}

impl StageType for DropFields {
    const IS_STATELESS: bool = true;

    fn effects(&self) -> Effects {
        let needed = self.fields.iter().filter(|_| !self.if_present);
        Effects::reading(needed).writing(&self.fields).pure()
    }

    fn output_fields(&self) -> FieldRule {
        let dropped = self.fields.clone();
        FieldRule::new(move |asked| {
            Names::new(asked.input("in")?.iter().filter(|name| !dropped.contains(name)).cloned())
                .ok()
        })
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let dropped = listed("fields", &self.fields)?;
        let needed = if self.if_present { Names::default() } else { dropped.clone() };
        if may_nest(&self.fields) {
            let [mut needed, mut dropped] =
                [needed, dropped].map(|all| Vec::from_iter(all.iter().cloned().map(Field::new)));
            return changing(cx, self.effects(), move |record| {
                needed.iter_mut().try_for_each(|field| field.require(record).map(drop))?;
                dropped.iter_mut().for_each(|field| drop(field.remove(record)));
                Ok(())
            });
        }
        rearrange(cx, self.effects(), needed, move |names| {
            names
                .iter()
                .cloned()
                .zip(0..)
                .filter(|(name, _)| dropped.position(name).is_none())
                .collect()
        })
    }
}

/// Gives fields other names. They keep their places, unless they move into or out of a nested record.
#[derive(Deserialize, JsonSchema)]
struct Rename {
    /// Each old name with its new one, as in `{ ts: time }`. It is an error if a record lacks the
    /// old one, or would have the new one twice.
    fields: Ordered<Text>,
}

impl StageType for Rename {
    const IS_STATELESS: bool = true;

    fn effects(&self) -> Effects {
        // It fails if the new name is taken, so it depends on both.
        let both = self.fields.0.iter().flat_map(|(old, new)| [old, new]);
        Effects::reading(both.clone()).writing(both).pure()
    }

    fn output_fields(&self) -> FieldRule {
        let new: HashMap<_, _> = self.fields.0.iter().cloned().collect();
        FieldRule::new(move |asked| {
            let names = asked.input("in")?;
            let is_nested = |name| parents(name).any(|parent| names.position(parent).is_some());
            let moves = new.iter().any(|(old, new)| is_nested(old) || is_nested(new));
            let renamed = names.iter().map(|old| new.get(old).unwrap_or(old).clone());
            Names::new(renamed).ok().filter(|_| !moves)
        })
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let old = distinct("fields", self.fields.0.iter().map(|(old, _)| &**old))?;
        let new = distinct("fields", self.fields.0.iter().map(|(_, new)| &**new))?;
        if may_nest(old.iter().chain(new.iter())) {
            return changing(cx, self.effects(), move |record| {
                renamed(record, &old, &new).map(|renamed| *record = renamed)
            });
        }
        rearrange(cx, self.effects(), old.clone(), move |names| {
            let rename = |name: &Text| old.position(name).map_or(name, |at| &new[at]).clone();
            names.iter().map(rename).zip(0..).collect()
        })
    }
}

/// For names that may be nested. All are taken out before any is set, so two can be swapped.
fn renamed(record: &Record, old: &Names, new: &Names) -> Result<Record, String> {
    let is_nested = |name: &str| {
        record.get(name).is_none()
            && parents(name)
                .any(|it| matches!(record.get(it), Some(Value::Record(_) | Value::Null)))
    };
    let taken = |name: &str| format!("there is a field `{name}` already");
    let (mut rest, mut moved) = (record.clone(), Vec::new());
    for (old, new) in old.iter().zip(new.iter()) {
        let mut field = Field::new(old.clone());
        let value = field.require(record)?.clone();
        if is_nested(old) || is_nested(new) {
            field.remove(&mut rest);
            moved.push((new, value));
        }
    }
    let names = rest.names().iter().map(|name| old.position(name).map_or(name, |at| &new[at]));
    let names = Names::new(names.cloned()).map_err(|twice| taken(twice.name()))?;
    let mut renamed = names.record(rest.into_parts().1).with_origin(record.origin.clone());
    for (name, value) in moved {
        let is_in_null = parents(name).any(|it| renamed.reach(it) == Some(&Value::Null));
        // What was inside a null stays so.
        if !(is_in_null && value == Value::Null)
            && Field::new(name.clone()).set(&mut renamed, value).is_some_and(|_| !is_in_null)
        {
            return Err(taken(name));
        }
    }
    Ok(renamed)
}

/// Sets fields to constants.
#[derive(Deserialize, JsonSchema)]
struct Set {
    /// Each field with its value, as in `{ source: web, checked: false }`. A new field goes last.
    fields: Ordered<Value>,
}

impl StageType for Set {
    const IS_STATELESS: bool = true;

    fn effects(&self) -> Effects {
        Effects::blind().writing(self.fields.0.iter().map(|(name, _)| name)).pure()
    }

    fn output_fields(&self) -> FieldRule {
        FieldRule::adding(self.fields.0.iter().map(|(name, _)| name))
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let fields = self.fields.0.iter().cloned();
        let mut fields: Vec<_> = fields.map(|(name, value)| (Field::new(name), value)).collect();
        changing(cx, self.effects(), move |record| {
            fields.iter_mut().for_each(|(field, value)| drop(field.set(record, value.clone())));
            Ok(())
        })
    }
}

/// Emits a copy of the record for each item of a list, with the item in place of the list.
#[derive(Deserialize, JsonSchema)]
struct Explode {
    /// The field that holds the list. An empty list gives no record.
    field: Text,
}

impl StageType for Explode {
    const IS_STATELESS: bool = true;

    fn effects(&self) -> Effects {
        Effects::reading([&self.field]).writing([&self.field])
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let (input, mut field) = (cx.input(), Field::new(self.field.clone()));
        let lists = cx.each(input, move |mut record, out| {
            let wrong = match field.require(&record) {
                Ok(Value::List(_)) => None,
                Ok(other) => Some(wrong_kind(field.name(), other, "a list")),
                Err(error) => Some(error),
            };
            if let Some(error) = wrong {
                return Err(Rejected::new(error, record));
            }
            if let Some(Value::List(items)) = field.set(&mut record, Value::Null) {
                out.emit((record, items));
            }
            Ok(())
        });
        let field = Field::new(self.field.clone());
        cx.output(lists.flat_map_as("flatten", move |(record, items): (Record, Box<[Value]>)| {
            let mut field = field.clone();
            items.into_iter().map(move |item| {
                let mut copy = record.clone();
                // Out of a batch, each record answers for itself again.
                if let Some(own) = item.as_record().filter(|own| own.origin.is_traced()) {
                    copy.origin = own.origin.clone();
                }
                field.set(&mut copy, item);
                copy
            })
        }));
        Ok(())
    }
}

/// Numbers the records.
#[derive(Deserialize, JsonSchema)]
struct Enumerate {
    /// The field that gets the number. The default is `index`.
    into: Option<Text>,
    /// The number of the first record.
    #[serde(default)]
    start: u32,
}

impl StageType for Enumerate {
    fn effects(&self) -> Effects {
        Effects::blind().writing([self.into.as_deref().unwrap_or("index")])
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let (mut into, start) = (Field::new(self.into.as_deref().unwrap_or("index")), self.start);
        counting(cx, "`enumerate`".into(), (0, None), move |index, mut record, out, _| {
            into.set(&mut record, (*index + u64::from(start)).into());
            *index += 1;
            out.emit(record);
        })
    }
}
