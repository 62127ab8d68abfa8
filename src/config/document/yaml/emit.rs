//! From a value to text that reads back as that value.

use super::node::resolve;
use super::{Entry, Kind, Node};
use crate::extend::HashMap;
use crate::record::{Record, Value};

/// YAML looks no further than 1,024 characters for the colon, unless a `?` announces the key.
const LONGEST_KEY: usize = 1000;

/// What stood in a value's place, so that what is the same can be spelt the same.
type Old<'a> = Option<&'a Node>;

fn old_item(old: Old<'_>, index: usize) -> Old<'_> {
    old?.items().get(index)
}

/// The entries of what was a map, by key.
pub(super) fn old_entries(old: Old<'_>) -> HashMap<&str, &Entry> {
    let entries = old.and_then(|old| old.entries().ok()).unwrap_or_default();
    entries.iter().map(|entry| (&*entry.key, entry)).collect()
}

/// The lines of a block map, each with its newline.
pub(super) fn map(record: &Record, old: Old<'_>, indent: usize) -> String {
    let old = old_entries(old);
    let line = |(key, value)| {
        let old = old.get(key).map(|old| &old.value);
        format!("{:indent$}{}\n", "", entry(key, value, old, indent))
    };
    record.iter().map(line).collect()
}

/// `key: value` for a key at the column `indent`, without that indent or a last newline.
pub(super) fn entry(key: &str, value: &Value, old: Old<'_>, indent: usize) -> String {
    let (key, inner) = (text(key, true), indent + 2);
    let key = if key.len() > LONGEST_KEY { format!("? {key}\n{:indent$}", "") } else { key };
    match value {
        Value::Record(record) if !record.values().is_empty() => {
            format!("{key}:\n{}", map(record, old, inner).trim_end_matches('\n'))
        }
        Value::List(items) if items.iter().any(|item| matches!(item, Value::Record(_))) => {
            items.iter().enumerate().fold(format!("{key}:"), |all, (index, item)| {
                format!("{all}\n{:inner$}- {}", "", inline(item, old_item(old, index), true))
            })
        }
        Value::Text(lines) if fits_a_block(lines) => {
            let head = format!("{key}: {}", if lines.ends_with('\n') { "|" } else { "|-" });
            lines.lines().fold(head, |all, line| {
                format!("{all}\n{:1$}{line}", "", if line.is_empty() { 0 } else { inner })
            })
        }
        _ => format!("{key}: {}", inline(value, old, false)),
    }
}

pub(crate) fn key(name: &str) -> String {
    text(name, true)
}

fn fits_a_block(text: &str) -> bool {
    let body = text.strip_suffix('\n').unwrap_or(text);
    text.contains('\n')
        && !body.is_empty()
        && body.trim() == body
        && !body.contains(|c: char| is_special(c) && c != '\n')
}

/// On one line.
pub(super) fn inline(value: &Value, old: Old<'_>, in_brackets: bool) -> String {
    let spelling = old.and_then(|old| match &old.kind {
        Kind::Scalar { text, is_plain, .. } if old.to_value().is_identical(value) => {
            Some((text, *is_plain))
        }
        _ => None,
    });
    match (value, spelling) {
        // In quotes, a variable's value is text whatever it looks like.
        (Value::Text(value), _) => {
            text(value, in_brackets || spelling.is_some_and(|(_, plain)| !plain))
        }
        (Value::Float(_) | Value::Int(_), Some((text, _))) => text.to_string(),
        (Value::List(items), _) => {
            let items = items
                .iter()
                .enumerate()
                .map(|(index, item)| inline(item, old_item(old, index), true));
            format!("[{}]", items.collect::<Vec<_>>().join(", "))
        }
        (Value::Record(record), _) if !record.values().is_empty() => {
            let old = old_entries(old);
            let entry = |(key, value)| {
                let old = old.get(key).map(|old| &old.value);
                format!("{}: {}", text(key, true), inline(value, old, true))
            };
            format!("{{ {} }}", record.iter().map(entry).collect::<Vec<_>>().join(", "))
        }
        (other, _) => other.to_string(),
    }
}

fn is_special(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn text(text: &str, in_brackets: bool) -> String {
    let has_syntax = text.ends_with([' ', ':'])
        || [": ", " #"].iter().any(|mark| text.contains(mark))
        || (in_brackets && text.contains([',', '[', ']', '{', '}', ':']));
    let is_plain = text.starts_with(|c: char| c.is_alphanumeric() || "_$/(".contains(c))
        && !has_syntax
        && matches!(resolve(text), Value::Text(_));
    if text.contains(is_special) {
        let escape = |c| match c {
            '\n' => "\\n".to_owned(),
            '"' | '\\' => format!("\\{c}"),
            c if is_special(c) => format!("\\u{:04x}", c as u32),
            c => c.to_string(),
        };
        format!("\"{}\"", text.chars().map(escape).collect::<String>())
    } else if is_plain {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', "''"))
    }
}
