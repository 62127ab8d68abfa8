//! Records from JSON Lines.

use std::sync::Arc;

use super::keep::Projection;
use super::{Batch, Format, RowReader, Rows, Wanted, list};
use crate::record::json::JsonParser;
use crate::record::{Names, Record, Text};
use crate::sync::Mutex;

/// One object on each line that is not blank.
#[derive(Clone)]
pub(crate) struct JsonLines {
    pub is_of_items: bool,
    parser: JsonParser,
    keep: Option<Names>,
    may_keep_nested: bool,
    /// For the names of the last object.
    last: Option<(Names, Projection)>,
    /// The fields of `keep` that no record of any file has had. `None` before the first record.
    unseen: Arc<Mutex<Option<Vec<Text>>>>,
}

impl JsonLines {
    /// With `is_hint`, it warns of no field of `keep`.
    pub fn new(keep: Option<Names>, is_hint: bool, nulls: &[Text]) -> Self {
        let unseen = Arc::new(Mutex::new(is_hint.then(Vec::new)));
        Self {
            is_of_items: false,
            parser: JsonParser::with_nulls(nulls).only(keep.as_deref()),
            may_keep_nested: keep.iter().any(|all| all.iter().any(|name| name.contains('.'))),
            keep,
            last: None,
            unseen,
        }
    }

    #[inline]
    fn kept(&mut self, record: Record) -> Record {
        let Some(keep) = &self.keep else { return record };
        if self.may_keep_nested {
            let is_absent = |name: &Text| record.reach(name).is_none();
            self.unseen.lock().get_or_insert_with(|| keep.to_vec()).retain(is_absent);
            return keep.iter().filter_map(|it| Some((it, record.reach(it)?.clone()))).collect();
        }
        let (names, mut values) = record.into_parts();
        let (_, projection) = match &mut self.last {
            Some(last) if last.0.is_same(&names) => last,
            stale => {
                let mut unseen = self.unseen.lock();
                unseen
                    .get_or_insert_with(|| keep.to_vec())
                    .retain(|name| names.position(name).is_none());
                stale.insert((names.clone(), Projection::new(names.iter(), keep)))
            }
        };
        projection.apply(&mut values);
        projection.kept.record(values)
    }
}

impl Format for JsonLines {
    fn is_of_items(&self) -> bool {
        self.is_of_items
    }

    fn row_reader(&self, _: &Rows) -> Option<Box<dyn RowReader>> {
        Some(self.only(None, None))
    }

    fn finish(&self) {
        let unseen = self.unseen.lock().take();
        if let Some(unseen) = unseen.filter(|unseen| !unseen.is_empty()) {
            tracing::warn!("`keep` names {}, which no record had", list(&unseen));
        }
    }

    #[inline]
    fn line(&mut self, text: &str, _: &'static str, number: u64, rows: &mut Rows) {
        // Files that were joined have their BOMs in the middle.
        let json = text.trim_start_matches('\u{feff}');
        match json.trim() {
            "" => {}
            "{" | "[" => rows.reject(
                text,
                number,
                "each object must be on one line, as `jq -c` writes it. Or use `read_json`",
            ),
            _ => match self.parser.parse_object(json) {
                Ok(record) => rows.push(self.kept(record)),
                Err(why) if number == 1 && !self.is_of_items && json.starts_with("[{") => {
                    rows.reject(text, number, why + ". For an array, use `read_json`")
                }
                Err(why) => rows.reject(text, number, why),
            },
        }
    }
}

impl RowReader for JsonLines {
    fn only(&self, wanted: Wanted<'_>, _: Wanted<'_>) -> Box<dyn RowReader> {
        let parser = self.parser.only(wanted.or(self.keep.as_deref()));
        Box::new(Self { parser, last: None, ..self.clone() })
    }

    fn read(&mut self, batch: &mut Batch<'_>, most: usize) {
        batch.read_each(most, |line, _, record| {
            let is_read = self.parser.parse_into(line, record).is_ok();
            if is_read && self.keep.is_some() {
                *record = self.kept(record.take());
            }
            is_read
        });
    }

    fn reads_plain_json(&self) -> bool {
        self.keep.is_none() && !self.parser.has_nulls()
    }
}
