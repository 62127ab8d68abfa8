//! Bytes from records. Each encoder adds all of a record's bytes, or none.

use std::borrow::Cow;

use super::formulas::is_formula;
use super::{TimeWriter, list, quote};
use crate::record::nested::parents;
use crate::record::{Names, Record, Text, Value};
use crate::text::printable::printable;

/// The field of a window that has been cut short.
pub(crate) const PARTIAL: &str = "partial";

/// Undoes what `encode` has added if it fails.
fn whole(
    bytes: &mut Vec<u8>,
    encode: impl FnOnce(&mut Vec<u8>) -> Result<(), String>,
) -> Result<(), String> {
    let before = bytes.len();
    encode(bytes).map(|()| bytes.push(b'\n')).inspect_err(|_| bytes.truncate(before))
}

#[inline]
fn json(value: &Value, bytes: &mut Vec<u8>) -> Result<(), String> {
    match value {
        Value::Text(text) => {
            serde_json::to_writer(bytes, &**text).map_err(|error| error.to_string())?
        }
        Value::Int(int) => bytes.extend_from_slice(itoa::Buffer::new().format(*int).as_bytes()),
        // serde_json would parse their digits first.
        Value::Number(number) => bytes.extend_from_slice(number.as_str().as_bytes()),
        Value::Decimal(decimal) => decimal.write(bytes),
        _ => serde_json::to_writer(bytes, value).map_err(|error| error.to_string())?,
    }
    Ok(())
}

/// A value as JSON spells it, but with no quotes around text, times and bytes, and null as nothing.
pub(crate) fn plain_text(value: &Value) -> Result<Cow<'_, str>, String> {
    let json = || serde_json::to_string(value).map_err(|error| error.to_string());
    Ok(match value {
        Value::Null => "".into(),
        Value::Text(text) => Cow::Borrowed(text),
        Value::Time(_) | Value::Date(_) | Value::Bytes(_) => {
            json()?.trim_matches('"').to_owned().into()
        }
        _ => json()?.into(),
    })
}

/// Writes each record as one line of JSON.
#[derive(Clone, Default)]
pub(crate) struct JsonEncoder {
    /// The last record's names, and each as it goes before its value.
    names: Names,
    keys: Vec<Vec<u8>>,
}

impl JsonEncoder {
    pub fn encode(&mut self, record: &Record, bytes: &mut Vec<u8>) -> Result<(), String> {
        if !self.names.is_same(record.names()) {
            if self.names != *record.names() {
                self.keys.resize_with(record.names().len(), Vec::new);
                for (at, (key, name)) in self.keys.iter_mut().zip(record.names().iter()).enumerate()
                {
                    key.clear();
                    key.extend((at > 0).then_some(b','));
                    json(&name.clone().into(), key)?;
                    key.push(b':');
                }
            }
            self.names = record.names().clone();
        }
        whole(bytes, |bytes| {
            bytes.push(b'{');
            for (key, value) in self.keys.iter().zip(record.values()) {
                bytes.extend_from_slice(key);
                json(value, bytes)?;
            }
            bytes.push(b'}');
            Ok(())
        })
    }
}

/// Adds what a [`JsonEncoder`] would for the record that `json` parses to, without parsing it. It adds nothing, and says so, if
/// an escape would be spelt otherwise.
pub(crate) fn copy_json(json: &str, bytes: &mut Vec<u8>) -> bool {
    let (json, before) = (json.as_bytes(), bytes.len());
    let is_plain = |byte: &u8| *byte > b' ' && *byte != b'\\';
    let (mut from, mut is_quoted, mut is_escaped) = (0, false, false);
    // With no early exit, this is vectorised.
    if !json.iter().fold(true, |all, byte| all & is_plain(byte)) {
        for (at, &byte) in json.iter().enumerate() {
            match (std::mem::take(&mut is_escaped), byte) {
                (true, b'u' | b'/') => {
                    bytes.truncate(before);
                    return false;
                }
                (false, b'\\') => is_escaped = true,
                (false, b'"') => is_quoted = !is_quoted,
                (false, ..=b' ') if !is_quoted => {
                    bytes.extend_from_slice(&json[std::mem::replace(&mut from, at + 1)..at]);
                }
                _ => {}
            }
        }
    }
    bytes.extend_from_slice(&json[from..]);
    bytes.push(b'\n');
    true
}

/// One line of plain text.
pub(crate) fn encode_line(value: &Value, bytes: &mut Vec<u8>) -> Result<(), String> {
    whole(bytes, |bytes| plain_text(value).map(|text| bytes.extend_from_slice(text.as_bytes())))
}

/// Escapes for a terminal the lines that are in `bytes` from `start` on. Tabs stay, since they may
/// part cells. One record is one line, but for CSV, whose rows end outside quotes.
#[cold]
pub(crate) fn make_printable(bytes: &mut Vec<u8>, start: usize, is_csv: bool) {
    let raw = bytes.split_off(start);
    let (text, mut is_quoted) = (String::from_utf8_lossy(&raw), false);
    let mut pieces = text.split_inclusive(['\n', '\t']).peekable();
    while let Some(piece) = pieces.next() {
        is_quoted ^= piece.matches('"').count() % 2 == 1;
        let ends_a_line = if is_csv { !is_quoted } else { pieces.peek().is_none() };
        let kept = usize::from(piece.ends_with('\t') || (piece.ends_with('\n') && ends_a_line));
        let (shown, ending) = piece.split_at(piece.len() - kept);
        bytes.extend_from_slice(printable(shown).as_bytes());
        bytes.extend_from_slice(ending.as_bytes());
    }
}

/// A spreadsheet may split at any of these, and a formula could begin behind it.
static SPECIAL: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < 128 {
        table[byte as usize] = matches!(byte, b'"' | b'\n' | b'\r' | b',' | b';' | b'\t');
        byte += 1;
    }
    table
};

/// The record with each column that is nested as a field of its own.
fn with_columns<'r>(record: &'r Record, columns: &Names) -> Cow<'r, Record> {
    let mut flat = Cow::Borrowed(record);
    for column in columns.iter().filter(|column| record.get(column).is_none()) {
        if let Some(value) = flat.to_mut().pluck(column) {
            flat.to_mut().set(column, value);
        }
        for parent in parents(column).filter(|parent| columns.position(parent).is_none()) {
            if flat.reach(parent) == Some(&Value::Null) {
                flat.to_mut().pluck(parent);
            }
        }
    }
    flat
}

/// How a CSV file is written.
#[derive(Clone, Default)]
pub(crate) struct CsvStyle {
    pub delimiter: u8,
    pub has_bom: bool,
    pub has_header: bool,
    pub has_decimal_comma: bool,
    pub escapes_formulas: bool,
    pub times: TimeWriter,
}

/// Writes rows of CSV. The BOM and the header come before the first.
#[derive(Clone)]
pub(crate) struct CsvEncoder {
    style: CsvStyle,
    owes_bom: bool,
    owes_header: bool,
    /// `None` until the first record gives them.
    columns: Option<Names>,
    /// The columns were asked for, so a record may lack some.
    has_chosen_columns: bool,
    may_have_nested_columns: bool,
    /// The last names that fitted, and where each column is among them.
    order: Option<(Names, Vec<Option<usize>>)>,
}

impl CsvEncoder {
    pub fn new(style: CsvStyle, columns: Option<Names>) -> Self {
        let (owes_bom, owes_header) = (style.has_bom, style.has_header);
        let has_chosen_columns = columns.is_some();
        let may_have_nested_columns =
            columns.iter().any(|all| all.iter().any(|name| name.contains('.')));
        Self {
            style,
            owes_bom,
            owes_header,
            columns,
            has_chosen_columns,
            may_have_nested_columns,
            order: None,
        }
    }

    /// Goes on behind some text, which is no place for a BOM. Says whether that has a header to read.
    pub fn follow_text(&mut self) -> bool {
        self.owes_bom = false;
        self.style.has_header
    }

    /// Goes on below a header that is already written.
    pub fn resume(&mut self, delimiter: u8, header: Names) -> Result<(), String> {
        if self.columns.as_ref().is_some_and(|columns| *columns != header) {
            return Err(format!("its header is {}, which `columns` is not", list(&header)));
        }
        // One column shows no delimiter.
        let delimiter = if header.len() > 1 { delimiter } else { self.style.delimiter };
        if self.style.has_decimal_comma && delimiter == b',' && self.style.delimiter != b',' {
            return Err(
                "commas part its cells, so its numbers seem to have decimal points. If they \
                        have commas, set `delimiter: \",\"`"
                    .into(),
            );
        }
        (self.style.delimiter, self.columns, self.owes_header) = (delimiter, Some(header), false);
        Ok(())
    }

    /// Takes these for the columns, if it has none.
    pub fn assume_columns(&mut self, names: impl FnOnce() -> Option<Names>) {
        self.columns = self.columns.take().or_else(|| names().filter(|names| !names.is_empty()));
    }

    /// Adds the BOM and the header, if the columns are known and they have not been written.
    pub fn header(&mut self, bytes: &mut Vec<u8>) {
        let Some(columns) = &self.columns else { return };
        if std::mem::take(&mut self.owes_bom) {
            bytes.extend_from_slice("\u{feff}".as_bytes());
        }
        if std::mem::take(&mut self.owes_header) {
            for (index, name) in columns.iter().enumerate() {
                bytes.extend((index > 0).then_some(self.style.delimiter));
                self.text(name, true, bytes);
            }
            bytes.push(b'\n');
        }
    }

    /// A copy that writes rows alone.
    pub fn for_rows(&self) -> Self {
        Self { owes_bom: false, owes_header: false, ..self.clone() }
    }

    /// Whether it would write next just what `other` has.
    pub fn writes_as(&self, other: &Self) -> bool {
        !(self.owes_bom || self.owes_header)
            && (&self.columns, self.style.delimiter) == (&other.columns, other.style.delimiter)
    }

    /// What a new file needs first, once this one has it.
    pub fn written_header(&self) -> Option<Vec<u8>> {
        // Without a header, the columns make no difference.
        let columns = Some(self.columns.clone().unwrap_or_default());
        let mut bytes = Vec::new();
        Self::new(self.style.clone(), columns).header(&mut bytes);
        (!self.owes_header && !self.owes_bom).then_some(bytes)
    }

    pub fn encode(&mut self, record: &Record, bytes: &mut Vec<u8>) -> Result<(), String> {
        match self.columns.as_ref().filter(|_| self.may_have_nested_columns) {
            Some(columns) => self.encode_flat(&with_columns(record, columns), bytes),
            None => self.encode_flat(record, bytes),
        }
    }

    fn encode_flat(&mut self, record: &Record, bytes: &mut Vec<u8>) -> Result<(), String> {
        let (names, is_partial) = (record.names(), record.origin.is_partial());
        let order = match self.order.take() {
            Some(order) if order.0 == *names && !is_partial => order,
            _ => (names.clone(), self.arrange(names, is_partial)?),
        };
        let (before, owed) = (bytes.len(), (self.owes_bom, self.owes_header));
        self.header(bytes);
        let result = whole(bytes, |bytes| self.row(record.values(), &order.1, bytes));
        if result.is_err() {
            bytes.truncate(before);
            (self.owes_bom, self.owes_header) = owed;
        }
        self.order = Some(order).filter(|_| !is_partial);
        result
    }

    fn arrange(&mut self, names: &Names, is_partial: bool) -> Result<Vec<Option<usize>>, String> {
        if names.is_empty() && !self.has_chosen_columns {
            return Err("the record has no fields".into());
        }
        let columns = &*self.columns.get_or_insert_with(|| names.clone());
        let differs = |how, name: &str, help| {
            let (name, columns) = (quote(name), list(columns));
            Err(format!("the record {how} {name}, but the columns are {columns}. {help}"))
        };
        let is_extra = |name: &str| columns.position(name).is_none();
        // The header is written before a stop cuts a window short, so an empty bound marks that.
        let bound = ["end", "start"].into_iter().find(|it| !is_extra(it));
        let empty = bound.filter(|_| is_partial && is_extra(PARTIAL));
        let mut own = names.iter().filter(|name| empty.is_none() || &***name != PARTIAL);
        if let Some(extra) = own.find(|name| is_extra(name)) {
            let help = "List every field in `columns`, or `select` those to write";
            return differs("has the field", extra, help);
        }
        match columns.iter().find(|name| names.position(name).is_none()) {
            Some(absent) if !self.has_chosen_columns => {
                differs("lacks", absent, "With `columns`, an absent field is an empty cell")
            }
            _ => {
                let position = |name: &Text| names.position(name).filter(|_| empty != Some(name));
                Ok(columns.iter().map(position).collect())
            }
        }
    }

    fn row(
        &self,
        values: &[Value],
        order: &[Option<usize>],
        bytes: &mut Vec<u8>,
    ) -> Result<(), String> {
        let (start, is_alone) = (bytes.len(), order.len() == 1);
        for (index, position) in order.iter().enumerate() {
            bytes.extend((index > 0).then_some(self.style.delimiter));
            match position.map(|position| &values[position]) {
                None => {}
                Some(Value::Time(time)) => {
                    self.cell(&self.style.times.time(*time)?, is_alone, bytes)?
                }
                Some(Value::Date(date)) => {
                    self.cell(&self.style.times.date(*date), is_alone, bytes)?
                }
                Some(value) => self.cell(value, is_alone, bytes)?,
            }
        }
        // Readers skip a row with nothing in it.
        if bytes[start..].iter().all(|byte| *byte == self.style.delimiter) {
            bytes.splice(start..start, *b"\"\"");
        }
        Ok(())
    }

    #[inline]
    fn cell(&self, value: &Value, is_alone: bool, bytes: &mut Vec<u8>) -> Result<(), String> {
        use Value::{BigInt, Decimal, Float, Int, Number};
        if let Value::Text(text) = value {
            self.text(text, false, bytes);
            return Ok(());
        } else if !matches!(value, Int(_) | BigInt(_) | Float(_) | Number(_) | Decimal(_)) {
            return plain_text(value).map(|text| self.text(&text, false, bytes));
        }
        let start = bytes.len();
        json(value, bytes)?;
        if self.style.has_decimal_comma
            && let Some(point) = bytes[start..].iter_mut().find(|byte| **byte == b'.')
        {
            *point = b',';
            // With one column, nothing shows a reader that the comma is no delimiter.
            if self.style.delimiter == b',' || is_alone {
                bytes.insert(start, b'"');
                bytes.push(b'"');
            }
        }
        Ok(())
    }

    fn text(&self, text: &str, is_name: bool, bytes: &mut Vec<u8>) {
        let delimiter = self.style.delimiter;
        let is_special = |b| SPECIAL[usize::from(b)] | (b == delimiter) | (is_name & (b == b'|'));
        let has_special = text.bytes().fold(false, |any, byte| any | is_special(byte));
        let is_quoted = has_special
            || text.starts_with(' ')
            // It could be taken for a comment.
            || text.strip_prefix('#').is_some_and(|rest| {
                is_name || rest.starts_with(' ') || rest.parse::<f64>().is_ok()
            });
        bytes.extend(is_quoted.then_some(b'"'));
        bytes.extend((self.style.escapes_formulas && is_formula(text)).then_some(b'\''));
        let mut from = 0;
        for quote in memchr::memchr_iter(b'"', if has_special { text.as_bytes() } else { &[] }) {
            // The quote ends one part and begins the next.
            bytes.extend_from_slice(&text.as_bytes()[std::mem::replace(&mut from, quote)..=quote]);
        }
        bytes.extend_from_slice(&text.as_bytes()[from..]);
        bytes.extend(is_quoted.then_some(b'"'));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_gets_one_escaped_line_for_each_record() {
        let record = Record::from_iter([("a\x1b", "\"x\ny\u{9b}"), ("b", "\r")]);
        let shown = |is_csv, encode: &mut dyn FnMut(&mut Vec<u8>) -> Result<(), String>| {
            let mut bytes = b"before\n".to_vec();
            encode(&mut bytes).unwrap();
            make_printable(&mut bytes, 7, is_csv);
            String::from_utf8(bytes).unwrap().replace('\n', "|")
        };
        let style = CsvStyle { delimiter: b'\t', has_header: true, ..CsvStyle::default() };
        let mut tsv = CsvEncoder::new(style, None);
        let table = shown(true, &mut |bytes| tsv.encode(&record, bytes));
        assert_eq!(table.replace('\t', ";"), r#"before|a\u001b;b|"""x\ny\u009b";"\r"|"#);
        let line = shown(false, &mut |bytes| encode_line(&record.values()[0], bytes));
        assert_eq!(line, r#"before|"x\ny\u009b|"#);
        let json = shown(false, &mut |bytes| JsonEncoder::default().encode(&record, bytes));
        assert_eq!(json, r#"before|{"a\u001b":"\"x\ny\u009b","b":"\r"}|"#);
    }
}
