//! Reading, writing and watching a file's `variables`.

use std::sync::Arc;

use futures::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;

use super::wire::{as_key, key_of};
use crate::catalog::common::emit_each;
use crate::config::{
    Build, Problem, Registry, Rejected, StageType, VariableHandle as Handle, reject,
};
use crate::messaging::{self, ErrorKind};
use crate::prelude::*;
use crate::record::{Field, Names, Record, Text, Value};
use crate::script::Variables;
use crate::shared::CounterOp;

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "Variables";
    registry.register::<GetVariable>(FAMILY, "get_variable");
    registry.register::<UpdateVariable>(FAMILY, "update_variable");
    registry.register::<WatchVariable>(FAMILY, "watch_variable");
}

/// Why a record was not handled.
enum Failure {
    OfRecord(String),
    /// Fatal, since every later record would be rejected too.
    OfStore(messaging::Error),
}

impl From<String> for Failure {
    fn from(why: String) -> Self {
        Self::OfRecord(why)
    }
}

impl From<messaging::Error> for Failure {
    fn from(error: messaging::Error) -> Self {
        match error.kind() {
            ErrorKind::TooLarge | ErrorKind::Invalid => Self::OfRecord(error.to_string()),
            _ => Self::OfStore(error),
        }
    }
}

impl Failure {
    fn of(self, record: Record) -> StageResult<Rejected> {
        match self {
            Self::OfRecord(why) => Ok(Rejected::new(why, record)),
            Self::OfStore(error) => Err(StageError::fatal(error)),
        }
    }
}

fn whole_number(field: &mut Field, record: &Record) -> Result<i64, String> {
    let value = field.require(record)?;
    let whole = value.as_int().or_else(|| value.to_decimal()?.to_i128()?.try_into().ok());
    whole.ok_or_else(|| format!("`{}` must be a signed 64-bit int", field.name()))
}

/// What `variable(name)` and `variable(name, key)` give: this process's copy, with no wait.
pub(super) fn for_scripts(all: Vec<(Text, Handle)>) -> Variables {
    Arc::new(move |arguments| {
        let name = arguments.first().and_then(|name| name.as_text());
        let found = all.iter().find(|(known, _)| Some(&**known) == name);
        let (_, variable) = found.ok_or("there is no such variable")?;
        Ok(match (variable, &arguments[1..]) {
            (_, []) => variable.peek(),
            (Handle::Map(map), [key]) => map.peek().get(&as_key("the key", key)?).cloned().into(),
            (Handle::Set(set), [member]) => {
                let set = set.peek();
                Handle::spellings(member).iter().any(|it| set.contains(it)).into()
            }
            (Handle::List(list), [Value::Int(index)]) => {
                list.peek().get(usize::try_from(*index).unwrap_or(usize::MAX)).cloned().into()
            }
            _ => return Err(format!("a {} has no such key", variable.kind())),
        })
    })
}

/// Puts a variable's state, or what it has for a key, into a field of each record.
#[derive(Deserialize, JsonSchema)]
struct GetVariable {
    /// One of `variables`.
    variable: String,
    /// The field that it sets. The default is the variable's name.
    into: Option<Text>,
    /// The field that has the key. A map gives that key's value and a list the element at that
    /// index, or null; a set gives whether it is a member.
    key_from: Option<Text>,
}

impl StageType for GetVariable {
    const IS_STATELESS: bool = true;

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let variable = cx.resources().variable(&self.variable)?.clone();
        if self.key_from.is_some() && matches!(variable, Handle::Value(_) | Handle::Counter(_)) {
            let why = format!("`{}` is a {}, which has no keys", self.variable, variable.kind());
            return Err(Problem::of_setting("key_from", why));
        }
        let into = Field::new(self.into.as_deref().unwrap_or(&self.variable));
        let (name, key) = (cx.name(), self.key_from.clone().map(Field::new));
        let (input, out, errors, context) = Default::default();
        let stage = Get { input, out, errors, context, name, variable, key, into };
        let ports = cx.pipeline().add_unnamed("get_variable", stage);
        cx.input().to(ports.input);
        cx.output(ports.out);
        cx.errors(ports.errors);
        Ok(())
    }
}

#[derive(Stage)]
struct Get {
    #[input(on_record)]
    input: Input<Record>,
    #[output(essential)]
    out: Output<Record>,
    #[output(optional)]
    errors: Output<Record>,
    #[context]
    context: StageContext,
    name: Text,
    variable: Handle,
    key: Option<Field>,
    into: Field,
}

impl Get {
    async fn on_record(&mut self, mut record: Record) -> StageResult {
        match self.look_up(&record).await {
            Ok(value) => {
                self.into.set(&mut record, value);
                self.out.emit(record);
                Ok(())
            }
            Err(why) => reject(&mut self.errors, &self.context, &self.name, why.of(record)?),
        }
    }

    async fn look_up(&mut self, record: &Record) -> Result<Value, Failure> {
        Ok(match (&self.variable, &mut self.key) {
            (Handle::Map(map), Some(key)) => map.lookup(&key_of(key, record)?).await?.into(),
            (Handle::Set(set), Some(key)) => {
                let mut is_member = false;
                for spelling in Handle::spellings(key.require(record)?) {
                    is_member = is_member || set.contains(&spelling).await?;
                }
                is_member.into()
            }
            (Handle::List(list), Some(key)) => {
                let index = usize::try_from(whole_number(key, record)?).unwrap_or(usize::MAX);
                list.get().await?.get(index).cloned().into()
            }
            (variable, _) => variable.get().await?,
        })
    }
}

/// Changes a mutable variable for each record, and passes the record on if anything reads it.
#[derive(Deserialize, JsonSchema)]
struct UpdateVariable {
    /// One of `variables`.
    variable: String,
    /// `set` a value, a counter or a key of a map; `add` to a counter, a set or a list; or `remove`
    /// from a map or a set. The default is `set` for a value and a map, and else `add`.
    op: Option<Op>,
    /// The field that has a map's key.
    key_from: Option<Text>,
    /// The field that has the value, amount or member. Without it, a counter adds 1.
    value_from: Option<Text>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Op {
    Set,
    Add,
    Remove,
}

impl UpdateVariable {
    /// The operation, if it fits the variable and has the fields that it needs and no others.
    fn op(&self, variable: &Handle) -> Result<Op, Problem> {
        let is_set = matches!(variable, Handle::Value(_) | Handle::Map(_));
        let op = self.op.unwrap_or(if is_set { Op::Set } else { Op::Add });
        let fields = (self.key_from.is_some(), self.value_from.is_some());
        let rule = match (variable, op, fields) {
            (Handle::Value(_) | Handle::Counter(_), Op::Set, (false, true))
            | (Handle::Counter(_), Op::Add, (false, _))
            | (Handle::Map(_), Op::Set, (true, true))
            | (Handle::Map(_), Op::Remove, (true, false))
            | (Handle::Set(_), Op::Add | Op::Remove, (false, true))
            | (Handle::List(_), Op::Add, (false, true)) => return Ok(op),
            (Handle::Value(_), ..) => "`set` with a `value_from` and no `key_from`",
            (Handle::Counter(_), ..) => "`add`, or `set` with a `value_from`, and no `key_from`",
            (Handle::Map(_), ..) => {
                "`set` with a `key_from` and a `value_from`, or `remove` with just a `key_from`"
            }
            (Handle::Set(_), ..) => "`add` or `remove`, with a `value_from` and no `key_from`",
            (Handle::List(_), ..) => "`add` with a `value_from` and no `key_from`",
        };
        let why = format!("`{}` is a {}, which takes {rule}", self.variable, variable.kind());
        Err(Problem::of_setting("op", why))
    }
}

impl StageType for UpdateVariable {
    const IS_STATELESS: bool = true;

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let variable = cx.resources().mutable_variable(&self.variable)?.clone();
        let (name, op) = (cx.name(), self.op(&variable)?);
        let [key, value] =
            [&self.key_from, &self.value_from].map(|field| field.clone().map(Field::new));
        let (input, out, errors, context) = Default::default();
        let stage = Update { input, out, errors, context, name, variable, op, key, value };
        let ports = cx.pipeline().add_unnamed("update_variable", stage);
        cx.input().to(ports.input);
        cx.optional_output("out", ports.out);
        cx.errors(ports.errors);
        Ok(())
    }
}

#[derive(Stage)]
struct Update {
    #[input(on_record)]
    input: Input<Record>,
    #[output(optional)]
    out: Output<Record>,
    #[output(optional)]
    errors: Output<Record>,
    #[context]
    context: StageContext,
    name: Text,
    variable: Handle,
    op: Op,
    key: Option<Field>,
    value: Option<Field>,
}

impl Update {
    async fn on_record(&mut self, record: Record) -> StageResult {
        if let Err(why) = self.write(&record).await {
            return reject(&mut self.errors, &self.context, &self.name, why.of(record)?);
        }
        // A record that nothing wants has not been dropped.
        if !self.out.is_closed() {
            self.out.emit(record);
        }
        Ok(())
    }

    async fn write(&mut self, record: &Record) -> Result<(), Failure> {
        let key = self.key.as_mut().map_or(Ok(String::new()), |key| key_of(key, record))?;
        let value = self.value.as_mut().map(|value| value.require(record)).transpose()?;
        let value = value.cloned().unwrap_or_default();
        Ok(match (&self.variable, self.op) {
            (Handle::Value(variable), _) => variable.set(value).await,
            (Handle::Counter(counter), op) => {
                let amount = self.value.as_mut().map_or(Ok(1), |it| whole_number(it, record))?;
                let op = if let Op::Set = op { CounterOp::Set } else { CounterOp::Add }(amount);
                counter.write(op).await
            }
            (Handle::Map(map), Op::Remove) => map.remove(key).await,
            (Handle::Map(map), _) => map.insert(key, value).await,
            (Handle::Set(set), Op::Remove) => {
                for spelling in Handle::spellings(&value) {
                    set.remove(spelling).await?;
                }
                Ok(())
            }
            (Handle::Set(set), _) => set.insert(Handle::member(value)).await,
            (Handle::List(list), _) => list.push(value).await,
        }?)
    }
}

/// Emits a variable's state, and then the latest one after each change.
///
/// It never ends, so give it `auxiliary: true` beside a source that does.
#[derive(Deserialize, JsonSchema)]
struct WatchVariable {
    /// One of `variables`.
    variable: String,
    /// The one field of its records. The default is the variable's name.
    into: Option<Text>,
}

impl StageType for WatchVariable {
    const INPUTS: &[&str] = &[];

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let states = cx.resources().variable(&self.variable)?.watch();
        // A watch ends only when its variable breaks.
        let states = cx.pipeline().stream(states.map(Some).chain(stream::iter([None])));
        let broken = format!("the variable `{}` can no longer be read", self.variable);
        let names =
            Names::new([self.into.as_deref().unwrap_or(&self.variable)]).unwrap_or_default();
        emit_each(cx, states, move |state: Option<Value>| {
            let state = state.ok_or_else(|| Rejected::new(&broken, Value::Null))?;
            Ok(names.record(vec![state]))
        })
    }
}
