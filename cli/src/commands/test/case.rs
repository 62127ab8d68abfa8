//! A case, as a file writes it.

use std::collections::BTreeMap;

use serde::Deserialize;
use teejoin::config::PipelineFile;
use teejoin::record::{Record, Value};

use crate::failure::Failure;

#[derive(Deserialize)]
pub struct Case {
    pub name: String,
    #[serde(default)]
    pub set: BTreeMap<String, String>,
    /// By source.
    #[serde(default)]
    pub given: BTreeMap<String, Given>,
    /// By sink, or by output.
    #[serde(default)]
    pub expect: BTreeMap<String, Vec<Record>>,
    /// A part of the message that the run must fail with.
    pub error: Option<String>,
    #[serde(default)]
    pub unordered: bool,
    #[serde(default)]
    pub partial: bool,
}

#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub enum Given {
    Records(Vec<Record>),
    /// What the source's file would hold.
    Text(String),
}

impl TryFrom<Value> for Given {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let given = match value {
            Value::Text(text) => Some(Self::Text(text.to_string())),
            Value::List(items) => {
                let records = items.iter().map(|item| item.as_record().cloned());
                records.collect::<Option<_>>().map(Self::Records)
            }
            _ => None,
        };
        given.ok_or("expected a list of records, or the text of a file")
    }
}

pub fn read_cases(file: &PipelineFile) -> Result<Vec<Case>, Failure> {
    Ok(file.get_as::<Option<_>>(&["tests"])?.flatten().unwrap_or_default())
}
