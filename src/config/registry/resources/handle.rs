//! A variable of any of the five types, with its state as a [`Value`].

use futures::StreamExt;
use futures::stream::BoxStream;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Pipeline;
use crate::messaging::Error;
use crate::record::{Names, Value};
use crate::shared::{
    self, Counter, CounterOp, List, ListOp, Map, MapOp, Set, SetOp, Shared, SharedMut,
};

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    #[default]
    Value,
    Counter,
    Map,
    Set,
    List,
}

pub(super) enum State {
    Value(shared::Value<Value>),
    Counter(Counter),
    Map(Map<String, Value>),
    Set(Set<Value>),
    List(List<Value>),
}

impl State {
    /// Null is zero, or an empty collection.
    pub fn of(kind: Kind, value: Value) -> Result<Self, String> {
        let refuse = |rule: &str, found: Value| Err(format!("{rule}, not {}", found.kind()));
        match (kind, value) {
            (Kind::Value, value) => Ok(Self::Value(shared::Value(value))),
            (Kind::Counter, Value::Null) => Ok(Self::Counter(Counter(0))),
            (Kind::Counter, Value::Int(count)) => Ok(Self::Counter(Counter(count))),
            (Kind::Counter, other) => refuse("a counter is a signed 64-bit int", other),
            (Kind::Map, Value::Null) => Ok(Self::Map(Map::default())),
            (Kind::Map, Value::Record(map)) => {
                Ok(Self::Map(map.iter().map(|(key, value)| (key.into(), value.clone())).collect()))
            }
            (Kind::Map, other) => refuse("a map is written as `{ key: value }`", other),
            (Kind::Set, Value::Null) => Ok(Self::Set(Set::default())),
            (Kind::Set, Value::List(all)) => {
                Ok(Self::Set(all.into_iter().map(VariableHandle::member).collect()))
            }
            (Kind::List, Value::Null) => Ok(Self::List(List::default())),
            (Kind::List, Value::List(all)) => Ok(Self::List(all.into_iter().collect())),
            (Kind::Set | Kind::List, other) => {
                refuse("a set or a list is written as a list", other)
            }
        }
    }
}

/// Maps and sets are sorted, since their own order differs from run to run.
trait Shown {
    fn shown(&self) -> Value;
}

impl Shown for shared::Value<Value> {
    fn shown(&self) -> Value {
        self.0.clone()
    }
}

impl Shown for Counter {
    fn shown(&self) -> Value {
        self.0.into()
    }
}

impl Shown for Map<String, Value> {
    fn shown(&self) -> Value {
        let mut entries: Vec<_> = self.iter().collect();
        entries.sort_unstable_by_key(|(key, _)| *key);
        let names = Names::new(entries.iter().map(|(key, _)| key.as_str())).unwrap_or_default();
        names.record(entries.into_iter().map(|(_, value)| value.clone()).collect()).into()
    }
}

impl Shown for Set<Value> {
    fn shown(&self) -> Value {
        let mut members: Vec<_> = self.iter().cloned().collect();
        members.sort_by_cached_key(|member| (member.kind(), member.as_int(), member.to_string()));
        members.into()
    }
}

impl Shown for List<Value> {
    fn shown(&self) -> Value {
        Value::List(self.iter().cloned().collect())
    }
}

/// One of a file's `variables`, by its `type`. Needs the feature `shared`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum VariableHandle {
    /// One value.
    Value(SharedMut<shared::Value<Value>>),
    /// A signed count.
    Counter(SharedMut<Counter>),
    /// Values by key.
    Map(SharedMut<Map<String, Value>>),
    /// Its members are in the form that [`member`](Self::member) gives.
    Set(SharedMut<Set<Value>>),
    /// Values in order.
    List(SharedMut<List<Value>>),
}

macro_rules! whichever {
    ($handle:expr, $variable:ident => $body:expr) => {
        match $handle {
            VariableHandle::Value($variable) => $body,
            VariableHandle::Counter($variable) => $body,
            VariableHandle::Map($variable) => $body,
            VariableHandle::Set($variable) => $body,
            VariableHandle::List($variable) => $body,
        }
    };
}

impl VariableHandle {
    /// Its `type` in a file.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Value(_) => "value",
            Self::Counter(_) => "counter",
            Self::Map(_) => "map",
            Self::Set(_) => "set",
            Self::List(_) => "list",
        }
    }

    pub(super) fn share(&self, p: &Pipeline, is_mutable: bool) {
        whichever!(self, it => if is_mutable { p.share_mut(it) } else { p.share(&**it) })
    }

    /// Its state as this process last saw it. A map is a record and a set is a list, both sorted.
    pub fn peek(&self) -> Value {
        whichever!(self, it => it.peek().shown())
    }

    /// The same, as fresh as its protocol promises.
    pub async fn get(&self) -> Result<Value, Error> {
        whichever!(self, it => Ok(Shared::get(it).await?.shown()))
    }

    /// Its state, and then the latest one after each change.
    pub fn watch(&self) -> BoxStream<'static, Value> {
        whichever!(self, it => it.watch().map(|state| state.shown()).boxed())
    }

    /// The ways in which a set may have stored a member. Its bytes choose its group, so equal numbers
    /// could be in several.
    pub fn spellings(member: &Value) -> Vec<Value> {
        let Some(digits) = member.plain_digits() else { return vec![member.clone()] };
        let int = digits.parse().map(Value::Int).or_else(|_| digits.parse().map(Value::BigInt));
        let float = digits.parse().map(Value::Float).ok().filter(|float| float == member);
        let mut all = Vec::from_iter(int.into_iter().chain(float));
        if all.is_empty() {
            all.extend(digits.parse().map(Value::Decimal));
        }
        all
    }

    /// A value as a set stores it: as one of its [`spellings`](Self::spellings).
    pub fn member(value: Value) -> Value {
        match value {
            Value::Number(_) | Value::Decimal(_) => {
                Self::spellings(&value).into_iter().next().unwrap_or(value)
            }
            other => other,
        }
    }

    /// A map or a set changes key by key, since one in several groups cannot be cleared.
    pub(super) async fn replace(&self, new: State) -> Result<(), Error> {
        match (self, new) {
            (Self::Value(it), State::Value(new)) => it.write(new.0).await?,
            (Self::Counter(it), State::Counter(new)) => it.write(CounterOp::Set(new.0)).await?,
            (Self::Map(it), State::Map(new)) => {
                let old = Map::clone(&*it.get().await?);
                let changed = new.iter().filter(|(key, value)| {
                    !old.get(*key).is_some_and(|old| old.is_identical(value))
                });
                let changed = changed.map(|(key, value)| MapOp::Insert(key.clone(), value.clone()));
                let gone = old.iter().filter(|(key, _)| new.get(*key).is_none());
                let ops = changed.chain(gone.map(|(key, _)| MapOp::Remove(key.clone())));
                for op in Vec::from_iter(ops) {
                    it.write(op).await?;
                }
            }
            (Self::Set(it), State::Set(new)) => {
                let old = Set::clone(&*it.get().await?);
                let added = new.iter().filter(|member| !old.contains(*member)).cloned();
                let gone =
                    old.iter().filter(|member| !new.contains(*member)).flat_map(Self::spellings);
                for op in Vec::from_iter(added.map(SetOp::Insert).chain(gone.map(SetOp::Remove))) {
                    it.write(op).await?;
                }
            }
            (Self::List(it), State::List(new)) => {
                it.write(ListOp::Clear).await?;
                for element in Vec::from_iter(new.iter().cloned()) {
                    it.push(element).await?;
                }
            }
            _ => return Err(Error::invalid(format_args!("the variable is a {}", self.kind()))),
        }
        whichever!(self, it => it.flush().await)
    }
}
