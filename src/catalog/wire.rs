//! Records as the JSON messages of queues and connectors.
//!
//! The connectors carry bytes. A stage of its own beside each does the coding, and so can send
//! what fails to `errors`.

use std::fmt::Display;

use super::common::{emit_each, read_each};
use crate::config::{Build, Footprint, Problem, Rejected};
use crate::extend::ItemOrigin;
use crate::messaging::Codec;
use crate::prelude::*;
use crate::record::json::JsonParser;
use crate::record::{Field, Record, Text, Value};

pub(super) struct Message {
    pub body: Vec<u8>,
    /// The fields that make its key, subject or id, as text.
    pub labels: Vec<String>,
    /// Of the record that it was made from, or for the record that will be made from it.
    pub origin: ItemOrigin,
}

impl Message {
    /// The record that its body holds. An error calls it `what`.
    pub fn record(self, json: &mut JsonParser, what: impl Display) -> Result<Record, Rejected> {
        of_origin(record_of(json, &self.body, what), self.origin)
    }

    pub fn codec() -> Codec<Self> {
        Codec::new(
            |message: &Self| Ok(message.body.clone()),
            |body| {
                Ok(Self { body: body.to_vec(), labels: Vec::new(), origin: ItemOrigin::default() })
            },
        )
    }
}

impl Footprint for Message {
    fn footprint(&self) -> usize {
        self.body.footprint() + self.labels.footprint()
    }
}

/// A field as a key.
pub(super) fn key_of(field: &mut Field, record: &Record) -> Result<String, String> {
    let value = field.require(record)?;
    as_key(format_args!("`{}`", field.name()), value)
}

/// Only a value with one plain spelling can be a key. An error calls it `what`.
pub(super) fn as_key(what: impl Display, value: &Value) -> Result<String, String> {
    match value {
        Value::Text(text) => Ok(text.to_string()),
        Value::Int(_) | Value::BigInt(_) | Value::Bool(_) => Ok(value.to_string()),
        Value::Date(date) => Ok(date.to_string()),
        other => other.plain_digits().ok_or_else(|| {
            format!("{what} must be text, a finite number, a date or a bool, not {}", other.kind())
        }),
    }
}

/// The records of the input `in` as messages, each labelled with these fields.
#[allow(dead_code, reason = "only some connectors use it")]
pub(super) fn encoded<'a>(
    cx: &mut Build<'_>,
    labels: impl IntoIterator<Item = &'a Text>,
) -> Flow<Message> {
    encoded_if(cx, labels, |_| Ok(()))
}

/// The same, but a record whose message `check` refuses goes to `errors`.
pub(super) fn encoded_if<'a>(
    cx: &mut Build<'_>,
    labels: impl IntoIterator<Item = &'a Text>,
    check: impl Fn(&Message) -> Result<(), String> + Send + 'static,
) -> Flow<Message> {
    let mut fields: Vec<_> = labels.into_iter().cloned().map(Field::new).collect();
    let encode = move |record: &Record| {
        let labels = fields.iter_mut().map(|it| key_of(it, record)).collect::<Result<_, _>>()?;
        let body = serde_json::to_vec(record).map_err(|why| format!("cannot encode it: {why}"))?;
        let message = Message { body, labels, origin: record.origin.clone() };
        check(&message).map(|()| message)
    };
    read_each(cx, "in", encode, |message, _| message)
}

/// Sends what a broker's sink could not store, or its source could not send, to `errors`.
#[cfg(any(feature = "kafka", feature = "nats"))]
pub(super) fn reject_all(
    cx: &mut Build<'_>,
    refusals: Flow<crate::connect::refusal::Refusal>,
) -> Result<(), Problem> {
    let mut json = JsonParser::default();
    let nothing = cx.each(refusals, move |refusal, _: &mut Output<Record>| {
        let body = &refusal.payload;
        let record =
            record_of(&mut json, body, "it").map_or_else(|_| as_it_came(body), Value::from);
        Err(Rejected::new(refusal.why, record).with_origin(refusal.origin))
    });
    let _ = nothing.for_each(drop);
    Ok(())
}

/// Makes the records in `messages` the output `out`.
#[allow(dead_code, reason = "only some connectors use it")]
pub(super) fn decode(cx: &mut Build<'_>, messages: Flow<Message>) -> Result<(), Problem> {
    let mut json = JsonParser::default();
    emit_each(cx, messages, move |message| message.record(&mut json, "the message"))
}

/// Gives the record, or its rejection, the origin of its message.
pub(super) fn of_origin(
    made: Result<Record, Rejected>,
    origin: ItemOrigin,
) -> Result<Record, Rejected> {
    match made {
        Ok(record) => Ok(record.with_origin(origin)),
        Err(rejected) => Err(rejected.with_origin(origin)),
    }
}

pub(super) fn record_of(
    json: &mut JsonParser,
    body: &[u8],
    what: impl Display,
) -> Result<Record, Rejected> {
    let text = str::from_utf8(body).map_err(|_| "it is not UTF-8".to_owned());
    text.and_then(|text| json.parse_object(text)).map_err(|why| {
        Rejected::new(format_args!("{what} is no JSON object: {why}"), as_it_came(body))
    })
}

pub(super) fn as_it_came(body: &[u8]) -> Value {
    str::from_utf8(body).map_or_else(|_| Value::Bytes(body.into()), Value::from)
}
