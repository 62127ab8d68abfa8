//! A record as a line, for a socket or another program.

use schemars::JsonSchema;
use serde::Deserialize;

use super::common::wrong_kind;
use crate::config::Rejected;
use crate::record::json::JsonParser;
use crate::record::{Field, Names, Record, Value};

pub(super) const LINE: &str = "line";
pub(super) const MAX_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Format {
    /// UTF-8 text, which is the field `line`. This is the default.
    #[default]
    Lines,
    /// A JSON object, which is the record. Blank lines are skipped.
    Jsonl,
}

impl Format {
    pub fn record_of(
        self,
        bytes: Vec<u8>,
        names: &Names,
        json: &mut JsonParser,
    ) -> Result<Option<Record>, Rejected> {
        let line = String::from_utf8(bytes).map_err(|error| {
            Rejected::new("the line is not UTF-8", as_it_came(error.as_bytes(), names))
        })?;
        match self {
            Self::Lines => Ok(Some(names.record(vec![line.into()]))),
            Self::Jsonl if line.trim().is_empty() => Ok(None),
            Self::Jsonl => json
                .parse_object(&line)
                .map(Some)
                .map_err(|error| Rejected::new(error, as_it_came(line.as_bytes(), names))),
        }
    }

    pub fn encode(self, line: &mut Field, record: &Record) -> Result<Vec<u8>, String> {
        if let Self::Jsonl = self {
            return serde_json::to_vec(record).map_err(|error| error.to_string());
        }
        match line.require(record).map_err(|error| format!("{error}; or set `format: jsonl`"))? {
            Value::Text(text) if text.contains('\n') || text.ends_with('\r') => {
                Err("the field `line` holds a line break".to_owned())
            }
            Value::Text(text) => Ok(text.as_bytes().to_vec()),
            other => Err(wrong_kind(LINE, other, "text")),
        }
    }
}

pub(super) fn as_it_came(line: &[u8], names: &Names) -> Record {
    names.record(vec![str::from_utf8(line).map_or_else(|_| Value::Bytes(line.into()), Value::from)])
}
