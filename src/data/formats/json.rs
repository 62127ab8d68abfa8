//! Records from JSON Lines.

use super::keep::Projection;
use super::{Format, Rows};
use crate::record::json::JsonParser;
use crate::record::{Names, Record, Text};

/// One object on each line that is not blank.
#[derive(Clone)]
pub(crate) struct JsonLines {
    parser: JsonParser,
    keep: Option<Names>,
    /// For the names of the last object.
    last: Option<(Names, Projection)>,
}

impl JsonLines {
    pub fn new(keep: Option<Names>, nulls: &[Text]) -> Self {
        Self { parser: JsonParser::with_nulls(nulls), keep, last: None }
    }

    #[inline]
    fn kept(&mut self, record: Record) -> Record {
        let Some(keep) = &self.keep else { return record };
        let (names, mut values) = record.into_parts();
        let (_, projection) = match &mut self.last {
            Some(last) if last.0.is_same(&names) => last,
            stale => stale.insert((names.clone(), Projection::new(names.iter(), keep))),
        };
        projection.apply(&mut values);
        projection.kept.record(values)
    }
}

impl Format for JsonLines {
    type Item = Record;

    #[inline]
    fn line(&mut self, text: &str, _: &'static str, number: u64, rows: &mut Rows) {
        // Files that were joined have their BOMs in the middle.
        let json = text.trim_start_matches('\u{feff}');
        match json.trim() {
            "" => {}
            "{" | "[" => {
                rows.reject(text, number, "each object must be on one line, as `jq -c` writes it")
            }
            _ => match self.parser.parse_object(json) {
                Ok(record) => rows.push(self.kept(record)),
                Err(why) => rows.reject(text, number, why),
            },
        }
    }
}
