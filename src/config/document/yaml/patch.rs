//! Changing a file's text no more than its meaning has changed, so that its comments stay.

use std::ops::Range;
use std::sync::Arc;

use super::{Entry, Kind, Node, Source, emit, parse};
use crate::config::Problem;
use crate::record::{Record, Value};

type Splice = (Range<usize>, String);

/// The text of `old`, changed to mean `new`.
pub(crate) fn patch(old: &Node, new: &Record) -> Result<Node, Problem> {
    let Source { name, text } = &*old.span.source;
    let reparse = |text| parse(&Arc::new(Source { name: name.clone(), text }));
    let mut splices = Vec::new();
    if patch_map(old, new, &mut splices).is_some() {
        splices.sort_by_key(|(range, _)| range.start);
        let (mut patched, mut done) = (String::new(), 0);
        for (range, with) in splices {
            patched.extend([&text[done..range.start.max(done)], &with]);
            done = done.max(range.end);
        }
        if let Ok(node) = reparse(patched + &text[done..])
            && node.to_value().is_identical(&new.clone().into())
        {
            return Ok(node);
        }
    }
    // A change to an anchor would change its aliases too, so they are written out.
    reparse(emit::map(new, Some(old), 0))
}

/// `None` if the map cannot be changed an entry at a time.
fn patch_map(old: &Node, new: &Record, splices: &mut Vec<Splice>) -> Option<()> {
    let (Kind::Map(entries), text) = (&old.kind, &old.span.source.text) else { return None };
    let is_own = |entry: &Entry| old.span.range.contains(&entry.key_span.range.start);
    let is_block = !old.span.text().starts_with(['{', '*']) && entries.iter().all(is_own);
    let kept = entries.iter().filter_map(|entry| new.names().position(&entry.key));
    if !is_block || !kept.is_sorted() || new.values().is_empty() {
        return None;
    }
    let indent = entries.first()?.key_span.position().1 - 1;
    let line_end = |entry: &Entry| {
        let end = end_of(entry);
        text[end..].find('\n').map_or(text.len(), |length| end + length)
    };
    for entry in entries.iter().filter(|entry| new.get(&entry.key).is_none()) {
        let newline_before = text[..entry.key_span.range.start].rfind('\n').unwrap_or(0);
        splices.push((newline_before..line_end(entry), String::new()));
    }
    // New entries go after the one that is before them.
    let mut before = text[..entries[0].key_span.range.start].rfind('\n');
    let by_key = emit::old_entries(Some(old));
    for (key, value) in new.iter() {
        if let Some(entry) = by_key.get(key) {
            patch_entry(entry, value, indent, splices);
            before = Some(line_end(entry));
            continue;
        }
        let line = format!("{:indent$}{}", "", emit::entry(key, value, None, indent));
        splices.push(
            before.map_or((0..0, format!("{line}\n")), |end| (end..end, format!("\n{line}"))),
        );
    }
    Some(())
}

fn end_of(entry: &Entry) -> usize {
    let (key, value) = (&entry.key_span, &entry.value.span);
    let colon = key.source.text[key.range.end..].find(':').map_or(0, |at| at + 1);
    if value.range.is_empty() { key.range.end + colon } else { value.range.end }
}

fn patch_entry(entry: &Entry, value: &Value, indent: usize, splices: &mut Vec<Splice>) {
    let mut inner = Vec::new();
    if entry.value.to_value().is_identical(value) {
        return;
    }
    if value.as_record().and_then(|record| patch_map(&entry.value, record, &mut inner)).is_some() {
        return splices.extend(inner);
    }
    let (span, mut range) = (&entry.value.span, entry.key_span.range.start..end_of(entry));
    if span.text().starts_with('{') && span.text() != "{}" {
        return splices.push((span.range.clone(), emit::inline(value, Some(&entry.value), false)));
    }
    let mut written = emit::entry(&entry.key, value, Some(&entry.value), indent);
    // A comment after the old value must not become a part of a block of text.
    if let Some(first_line_end) = written.find('\n') {
        let comment = span.source.text[range.end..].split('\n').next().unwrap_or_default();
        written.insert_str(first_line_end, comment);
        range.end += comment.len();
    }
    splices.push((range, written));
}
