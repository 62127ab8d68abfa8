//! How a store names its streams, and marks them with its format.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use serde_json::Value;

use super::super::consumer::Settlements;
use super::super::link::Link;
use crate::messaging::{Error, ErrorKind, Result};
use crate::sync::Mutex;

pub(super) const FORMAT: &str = "1";

pub(super) struct JetStream {
    pub link: Link,
    name: String,
    pub replicas: usize,
    /// By stream.
    settlements: Mutex<HashMap<String, Weak<Settlements>>>,
}

impl JetStream {
    pub fn new(link: Link, name: &str, replicas: usize) -> Self {
        Self { link, name: name.to_owned(), replicas, settlements: Mutex::default() }
    }

    /// The name of a stream, and the start of its subjects.
    pub fn names(&self, kind: &str, key: &str) -> (String, String) {
        let store = &self.name;
        (format!("teejoin_{kind}_{store}_{key}"), format!("teejoin.{kind}.{store}.{key}"))
    }

    pub fn settlements_of(&self, stream: &str) -> Arc<Settlements> {
        let mut all = self.settlements.lock();
        all.retain(|_, settlements| settlements.strong_count() > 0);
        let settlements = all.get(stream).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(stream.to_owned(), Arc::downgrade(&settlements));
        settlements
    }
}

pub(super) fn check_format(stream: &str, config: &Value) -> Result<()> {
    match config["metadata"]["teejoin_store"].as_str() {
        Some(FORMAT) => Ok(()),
        other => {
            let theirs = other.unwrap_or("none");
            let why = format!(
                "the stream `{stream}` has format {theirs}, and this version reads {FORMAT}"
            );
            Err(Error::new(ErrorKind::Damaged, why))
        }
    }
}

/// Any text as a part of a name. Different texts stay different.
pub(super) fn escape(text: &str) -> String {
    let escaped = text.bytes().map(|byte| match byte {
        b'-' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        _ => format!("_{byte:02x}"),
    });
    escaped.collect()
}
