//! What a message has beside its payload, as a nested record.

use std::time::UNIX_EPOCH;

use rdkafka::message::Headers;
use serde_bytes::ByteBuf;

use crate::catalog::wire::{as_it_came, as_key};
use crate::connect::kafka::{self, Extras, ID_HEADER};
use crate::data::formats::times::Times;
use crate::record::{Record, Value};

pub(super) fn of<T>(message: &kafka::Message<T>) -> Record {
    let mut headers = Record::default();
    let all = message.headers().into_iter().flat_map(|all| all.iter());
    for header in all.filter(|header| header.key != ID_HEADER) {
        let new = header.value.map(as_it_came).unwrap_or_default();
        let value = match headers.get(header.key) {
            None => new,
            Some(Value::List(old)) => Value::List(old.iter().cloned().chain([new]).collect()),
            Some(old) => Value::List([old.clone(), new].into()),
        };
        headers.set(header.key, value);
    }
    Record::from_iter([
        ("topic", Value::from(message.topic())),
        ("partition", Value::Int(message.partition().into())),
        ("offset", Value::Int(message.offset())),
        ("key", message.key().map(as_it_came).unwrap_or_default()),
        ("headers", headers.into()),
        ("time", message.timestamp().map(Value::Time).unwrap_or_default()),
        ("tombstone", Value::Bool(message.is_tombstone())),
    ])
}

/// The key, and the rest.
pub(super) fn read(metadata: &Value) -> Result<(Option<Vec<u8>>, Extras), String> {
    let (mut key, mut extras) = (None, Extras::default());
    let fields = match metadata {
        Value::Null => return Ok((key, extras)),
        Value::Record(fields) => fields,
        other => return Err(format!("the metadata is {}, and must be a record", other.kind())),
    };
    for (name, value) in fields.iter() {
        match (name, value) {
            // They say where it came from.
            ("topic" | "partition" | "offset", _)
            | ("headers" | "time" | "tombstone", Value::Null) => {}
            ("key", value) => key = bytes_of("the key", value)?,
            ("tombstone", &Value::Bool(is_one)) => extras.is_tombstone = is_one,
            ("time", value) => {
                let since = Times::default()
                    .time_of(value)
                    .ok()
                    .and_then(|it| it.duration_since(UNIX_EPOCH).ok());
                // To the client, 0 means now.
                let millis =
                    since.and_then(|it| i64::try_from(it.as_millis()).ok()).filter(|&it| it > 0);
                extras.millis =
                    Some(millis.ok_or("the metadata's `time` must be a time after 1970")?);
            }
            ("headers", Value::Record(headers)) => {
                for (name, values) in headers.iter() {
                    let values = if let Value::List(all) = values {
                        all
                    } else {
                        std::slice::from_ref(values)
                    };
                    for value in values {
                        let bytes = bytes_of(&format!("the header `{name}`"), value)?;
                        extras.headers.push((name.to_string(), bytes.map(ByteBuf::from)));
                    }
                }
            }
            _ => {
                return Err(format!(
                    "the metadata has {} in `{name}`. It can have a `key`, a record `headers`, a \
                     `time` and a bool `tombstone`",
                    value.kind()
                ));
            }
        }
    }
    Ok((key, extras))
}

fn bytes_of(what: &str, value: &Value) -> Result<Option<Vec<u8>>, String> {
    match value {
        Value::Null => Ok(None),
        Value::Bytes(bytes) => Ok(Some(bytes.to_vec())),
        other => as_key(what, other).map(|text| Some(text.into_bytes())),
    }
}
