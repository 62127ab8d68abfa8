//! Turning an item into a bounded value for the page, with no secret in it.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use teejoin::media::Image;
use teejoin::record::{Record, Value};

use crate::preview::{outline, thumbnail};

const LONGEST_TEXT: usize = 400;
const MOST_VALUES: usize = 600;
const MOST_POINTS: usize = 256;
const MOST_DEPTH: usize = 8;
const LARGEST_IMAGE: usize = 256 << 10;
/// Hiding anything shorter would garble ordinary data.
const SHORTEST_SECRET: usize = 4;

/// The values that the environment has given to a file's variables, each with its `${NAME}`.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Arc<[(String, String)]>);

impl Secrets {
    pub fn new(environment: Vec<(String, Option<String>)>) -> Self {
        let known = environment
            .into_iter()
            .filter_map(|(name, value)| Some((value?, format!("${{{name}}}"))));
        let mut known: Vec<_> = known.filter(|(value, _)| value.len() >= SHORTEST_SECRET).collect();
        // Messages quote records as JSON.
        let escaped = |(value, name): &(String, String)| {
            (Value::from(&**value).to_string().trim_matches('"').to_owned(), name.clone())
        };
        known.extend(known.iter().map(escaped).collect::<Vec<_>>());
        known.sort_by(|(a, _), (b, _)| (b.len(), b).cmp(&(a.len(), a)));
        known.dedup();
        Self(known.into())
    }

    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (value, name)| text.replace(value, name))
    }

    /// Cut down to size, and with a tag on what JSON lacks.
    pub fn shown(&self, value: &Value) -> Value {
        self.cut(value, 0, &mut Budget::whole())
    }

    pub fn shown_record(&self, record: &Record) -> Value {
        self.cut_record(record, 0, &mut Budget::whole())
    }

    fn text(&self, text: &str) -> String {
        // With room for a secret that begins before the cut.
        let longest = LONGEST_TEXT + self.0.first().map_or(0, |(value, _)| value.len());
        let prefix =
            |text: &str, chars| text.char_indices().nth(chars).map_or(text.len(), |(at, _)| at);
        let taken = prefix(text, longest);
        let mut shown = self.hide(&text[..taken]);
        if taken < text.len() {
            shown.replace_range(
                prefix(
                    &shown,
                    LONGEST_TEXT.min(shown.len().saturating_sub(longest - LONGEST_TEXT)),
                )..,
                "…",
            );
        }
        shown
    }

    fn cut_record(&self, record: &Record, depth: usize, budget: &mut Budget) -> Value {
        // The page draws one, and a stage adds its result at the end.
        let last_image = record.values().iter().rposition(|value| matches!(value, Value::Image(_)));
        let fields = record.iter().enumerate().map_while(|(at, (name, value))| {
            (budget.values > 0).then(|| match value {
                Value::Image(image) if Some(at) != last_image => {
                    budget.values -= 1;
                    (self.text(name), format!("{image:?}").into())
                }
                _ => (self.text(name), self.cut(value, depth + 1, budget)),
            })
        });
        fields.collect::<Record>().into()
    }

    /// A list that stands for more values ends in text that says so.
    fn cut_array(&self, values: &[f32], depth: usize, budget: &mut Budget) -> Value {
        let kept = outline(values, MOST_POINTS.min(budget.values));
        let note = (kept.len() < values.len()).then(|| format!("of {} values", values.len()));
        let numbers = kept.into_iter().map(|value| {
            // By way of text, so that 0.1 is not sent as 0.10000000149011612.
            let value: f64 = value.to_string().parse().unwrap_or(value.into());
            self.cut(&value.into(), depth + 1, budget)
        });
        Value::List(numbers.chain(note.map(Value::from)).collect())
    }

    fn cut(&self, value: &Value, depth: usize, budget: &mut Budget) -> Value {
        budget.values = budget.values.saturating_sub(1);
        let tagged = |tag, value: Value| Record::from_iter([(tag, value)]).into();
        match value {
            _ if depth > MOST_DEPTH => "…".into(),
            Value::Null | Value::Bool(_) => value.clone(),
            Value::Text(text) => self.text(text).into(),
            Value::Float(float) if !float.is_finite() => tagged("$float", float.to_string().into()),
            _ if value.as_float().is_some()
                && !self.0.is_empty()
                && self.0.iter().any(|(secret, _)| *secret == value.to_string()) =>
            {
                self.hide(&value.to_string()).into()
            }
            Value::Float(_) => value.clone(),
            Value::Int(int) if int.unsigned_abs() <= 1 << 53 => value.clone(),
            _ if value.kind() == "int" => tagged("$int", value.to_string().into()),
            Value::Number(_) | Value::Decimal(_) => {
                tagged("$float", self.text(&value.to_string()).into())
            }
            Value::Time(_) | Value::Date(_) => {
                tagged("$time", value.to_string().trim_matches('"').into())
            }
            Value::Bytes(bytes) => match budget.picture(bytes) {
                Some(url) => tagged("$image", url.into()),
                None => tagged("$bytes", (bytes.len() as u64).into()),
            },
            Value::Image(image) => match budget.thumbnail(image) {
                Some(url) => tagged("$image", url.into()),
                None => format!("{image:?}").into(),
            },
            Value::Array(array) => self.cut_array(array.values(), depth, budget),
            Value::List(items) => Value::List(
                items
                    .iter()
                    .map_while(|item| {
                        (budget.values > 0).then(|| self.cut(item, depth + 1, budget))
                    })
                    .collect(),
            ),
            Value::Record(record) => self.cut_record(record, depth, budget),
            other => other.kind().into(),
        }
    }
}

struct Budget {
    values: usize,
    image_bytes: usize,
    has_thumbnail: bool,
}

impl Budget {
    fn whole() -> Self {
        Self { values: MOST_VALUES, image_bytes: LARGEST_IMAGE, has_thumbnail: false }
    }

    /// The `data:` URL of an image file.
    fn picture(&mut self, file: &[u8]) -> Option<String> {
        let kind = image_type(file)?;
        self.image_bytes = self.image_bytes.checked_sub(file.len())?;
        Some(format!("data:image/{kind};base64,{}", BASE64_STANDARD.encode(file)))
    }

    /// An item gets one, since the page draws no more and the producer pays for each.
    fn thumbnail(&mut self, image: &Image) -> Option<String> {
        if std::mem::replace(&mut self.has_thumbnail, true) {
            return None;
        }
        self.picture(&thumbnail(image)?)
    }
}

/// Only formats that cannot hold a script.
fn image_type(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some("png"),
        [0xff, 0xd8, 0xff, ..] => Some("jpeg"),
        [b'G', b'I', b'F', b'8', ..] => Some("gif"),
        _ => None,
    }
}
