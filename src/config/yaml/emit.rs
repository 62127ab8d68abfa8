//! From a value to text that reads back as that value.

use super::node::resolve;
use crate::record::{Record, Value};

/// The lines of a block map, each with its newline.
pub(super) fn map(record: &Record, indent: usize) -> String {
    record
        .iter()
        .map(|(key, value)| format!("{:indent$}{}\n", "", entry(key, value, indent)))
        .collect()
}

/// `key: value` for a key at the column `indent`, without that indent or a last newline.
pub(super) fn entry(key: &str, value: &Value, indent: usize) -> String {
    let (key, inner) = (text(key, true), indent + 2);
    match value {
        Value::Record(record) if !record.values().is_empty() => {
            format!("{key}:\n{}", map(record, inner).trim_end_matches('\n'))
        }
        Value::List(items) if items.iter().any(|item| matches!(item, Value::Record(_))) => {
            items.iter().fold(format!("{key}:"), |all, item| {
                format!("{all}\n{:inner$}- {}", "", inline(item, true))
            })
        }
        Value::Text(lines) if fits_a_block(lines) => {
            let head = format!("{key}: {}", if lines.ends_with('\n') { "|" } else { "|-" });
            lines.lines().fold(head, |all, line| {
                format!("{all}\n{:1$}{line}", "", if line.is_empty() { 0 } else { inner })
            })
        }
        _ => format!("{key}: {}", inline(value, false)),
    }
}

fn fits_a_block(text: &str) -> bool {
    let body = text.strip_suffix('\n').unwrap_or(text);
    text.contains('\n')
        && !body.is_empty()
        && body.trim() == body
        && !body.contains(|c: char| is_special(c) && c != '\n')
}

/// On one line.
pub(super) fn inline(value: &Value, in_brackets: bool) -> String {
    match value {
        Value::Text(value) => text(value, in_brackets),
        Value::List(items) => {
            format!(
                "[{}]",
                items.iter().map(|item| inline(item, true)).collect::<Vec<_>>().join(", ")
            )
        }
        Value::Record(record) if !record.values().is_empty() => {
            let entries = record
                .iter()
                .map(|(key, value)| format!("{}: {}", text(key, true), inline(value, true)));
            format!("{{ {} }}", entries.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

fn is_special(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn text(text: &str, in_brackets: bool) -> String {
    let is_plain = text.starts_with(|c: char| c.is_alphanumeric() || "_$/(".contains(c))
        && !text.ends_with([' ', ':'])
        && ![": ", " #"].iter().any(|mark| text.contains(mark))
        && !(in_brackets && text.contains([',', '[', ']', '{', '}', ':']))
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
