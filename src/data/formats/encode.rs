//! Bytes from records. Each encoder adds all of a record's bytes, or none.

use std::borrow::Cow;

use super::{list, quote};
use crate::data::text::printable::printable;
use crate::record::{Names, Record, Value};

/// Undoes what `encode` has added if it fails.
fn whole(
    bytes: &mut Vec<u8>,
    encode: impl FnOnce(&mut Vec<u8>) -> Result<(), String>,
) -> Result<(), String> {
    let before = bytes.len();
    encode(bytes).map(|()| bytes.push(b'\n')).inspect_err(|_| bytes.truncate(before))
}

fn json(value: &impl serde::Serialize, bytes: &mut Vec<u8>) -> Result<(), String> {
    serde_json::to_writer(bytes, value).map_err(|error| error.to_string())
}

/// A value as JSON spells it, but with no quotes around text, times and bytes, and null as nothing.
pub(super) fn plain_text(value: &Value) -> Result<Cow<'_, str>, String> {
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

/// One line of JSON.
pub(crate) fn encode_json(record: &Record, bytes: &mut Vec<u8>) -> Result<(), String> {
    whole(bytes, |bytes| json(record, bytes))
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

/// Writes rows of CSV, the first time with a header.
#[derive(Clone)]
pub(crate) struct CsvEncoder {
    delimiter: u8,
    escapes_formulas: bool,
    has_header: bool,
    owes_header: bool,
    /// `None` until the first record gives them.
    columns: Option<Names>,
    /// The last names that fitted, and where each column is among them.
    order: Option<(Names, Vec<usize>)>,
}

impl CsvEncoder {
    pub fn new(
        delimiter: u8,
        columns: Option<Names>,
        header: bool,
        escapes_formulas: bool,
    ) -> Self {
        Self {
            delimiter,
            escapes_formulas,
            has_header: header,
            owes_header: header,
            columns,
            order: None,
        }
    }

    /// Goes on below a header that is already written.
    pub fn resume(&mut self, delimiter: u8, header: Names) -> Result<(), String> {
        if self.columns.as_ref().is_some_and(|columns| *columns != header) {
            return Err(format!("its header is {}, which `columns` is not", list(&header)));
        }
        (self.delimiter, self.columns, self.owes_header) = (delimiter, Some(header), false);
        Ok(())
    }

    /// Adds the header, if the columns are known and it has not been written.
    pub fn header(&mut self, bytes: &mut Vec<u8>) {
        let Some(columns) = self.columns.as_ref().filter(|_| self.owes_header) else { return };
        for (index, name) in columns.iter().enumerate() {
            bytes.extend((index > 0).then_some(self.delimiter));
            self.text(name, true, bytes);
        }
        bytes.push(b'\n');
        self.owes_header = false;
    }

    /// The header, once the file has it.
    pub fn written_header(&self) -> Option<Vec<u8>> {
        let (mut again, mut bytes) =
            (Self { owes_header: self.has_header, ..self.clone() }, Vec::new());
        again.header(&mut bytes);
        (!self.owes_header).then_some(bytes)
    }

    pub fn encode(&mut self, record: &Record, bytes: &mut Vec<u8>) -> Result<(), String> {
        let names = record.names();
        let order = match self.order.take() {
            Some(order) if order.0.is_same(names) || order.0 == *names => order,
            _ => (names.clone(), self.arrange(names)?),
        };
        let (before, owed) = (bytes.len(), self.owes_header);
        self.header(bytes);
        let result = whole(bytes, |bytes| self.row(record.values(), &order.1, bytes));
        if result.is_err() {
            bytes.truncate(before);
            self.owes_header = owed;
        }
        self.order = Some(order);
        result
    }

    fn arrange(&mut self, names: &Names) -> Result<Vec<usize>, String> {
        if names.is_empty() {
            return Err("the record has no fields".into());
        }
        let columns = &*self.columns.get_or_insert_with(|| names.clone());
        if columns == names {
            return Ok((0..names.len()).collect());
        }
        let differs = |how, name: &str| {
            format!("the record {how} {}, but the columns are {}", quote(name), list(columns))
        };
        if let Some(extra) = names.iter().find(|name| columns.position(name).is_none()) {
            return Err(differs("has the field", extra));
        }
        columns
            .iter()
            .map(|name| names.position(name).ok_or_else(|| differs("lacks", name)))
            .collect()
    }

    fn row(&self, values: &[Value], order: &[usize], bytes: &mut Vec<u8>) -> Result<(), String> {
        let start = bytes.len();
        for (index, &position) in order.iter().enumerate() {
            bytes.extend((index > 0).then_some(self.delimiter));
            match &values[position] {
                number @ (Value::Int(_)
                | Value::BigInt(_)
                | Value::Float(_)
                | Value::Number(_)
                | Value::Decimal(_)) => json(number, bytes)?,
                other => self.text(&plain_text(other)?, false, bytes),
            }
        }
        // Readers skip a row with nothing in it.
        if bytes[start..].iter().all(|byte| *byte == self.delimiter) {
            bytes.splice(start..start, *b"\"\"");
        }
        Ok(())
    }

    fn text(&self, text: &str, is_name: bool, bytes: &mut Vec<u8>) {
        // A spreadsheet may split at any of these, and a formula could begin behind it.
        let is_special = |byte| matches!(byte, b'"' | b'\n' | b'\r' | b',' | b';' | b'\t');
        let is_quoted =
            text.bytes().any(|b| is_special(b) || b == self.delimiter || is_name && b == b'|')
                || text.starts_with(' ');
        bytes.extend(is_quoted.then_some(b'"'));
        bytes.extend((self.escapes_formulas && is_formula(text)).then_some(b'\''));
        for (index, part) in text.split('"').enumerate() {
            bytes.extend_from_slice(if index > 0 { b"\"\"" } else { b"" });
            bytes.extend_from_slice(part.as_bytes());
        }
        bytes.extend(is_quoted.then_some(b'"'));
    }
}

/// A signed number is none, and neither is a lone sign, so columns that were never typed pass.
fn is_formula(text: &str) -> bool {
    let is_number = |rest: &str| {
        let is_digits = rest.bytes().all(|byte| byte.is_ascii_digit() || b".,".contains(&byte));
        is_digits || rest.parse::<f64>().is_ok_and(f64::is_finite)
    };
    let start = text.trim_start();
    text.starts_with(['\t', '\r'])
        || start.starts_with(['=', '@', '＝', '＋', '－', '＠'])
        || start.strip_prefix(['+', '-']).is_some_and(|rest| !is_number(rest))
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
        let mut tsv = CsvEncoder::new(b'\t', None, true, false);
        let table = shown(true, &mut |bytes| tsv.encode(&record, bytes));
        assert_eq!(table.replace('\t', ";"), r#"before|a\u001b;b|"""x\ny\u009b";"\r"|"#);
        let line = shown(false, &mut |bytes| encode_line(&record.values()[0], bytes));
        assert_eq!(line, r#"before|"x\ny\u009b|"#);
        let json = shown(false, &mut |bytes| encode_json(&record, bytes));
        assert_eq!(json, r#"before|{"a\u001b":"\"x\ny\u009b","b":"\r"}|"#);
    }
}
