//! Stages that make fields from a field of text.

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::common::{changing, wrong_kind};
use crate::config::{
    Build, Effects, FieldRule, Passes, Problem, Registry, Rejected, StageType, Verbatim,
};
use crate::extend::ItemOrigin;
use crate::record::{Field, Names, Record, Text, Value};
use crate::stages::words_of;

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "Text";
    registry.register::<ParseRegex>(FAMILY, "parse_regex").register::<Words>(FAMILY, "words");
    #[cfg(feature = "crypto")]
    registry.register::<Sha256>(FAMILY, "sha256");
}

fn text_of<'r>(field: &mut Field, record: &'r Record) -> Result<&'r str, String> {
    let value = field.require(record)?;
    value.as_text().ok_or_else(|| wrong_kind(field.name(), value, "text"))
}

/// Matches a field against a regular expression, and adds each named group as a field of text.
///
/// A record that does not match is an error. A group that takes no part in the match gives null.
#[derive(Deserialize, JsonSchema)]
struct ParseRegex {
    /// The field to match.
    field: Text,
    /// The expression, such as `'^(?P<level>\w+): (?P<message>.*)'`, best in single quotes. It may
    /// match anywhere in the text. There is no look-around, and there are no backreferences.
    pattern: Verbatim,
}

impl ParseRegex {
    /// `regex` does not tell where a mistake is, but its parser does.
    fn locate(&self, error: &regex::Error) -> Problem {
        let (at, why) = match regex_syntax::parse(&self.pattern) {
            Err(regex_syntax::Error::Parse(e)) => (e.span().start, e.kind().to_string()),
            Err(regex_syntax::Error::Translate(e)) => (e.span().start, e.kind().to_string()),
            _ => return Problem::of_setting("pattern", error),
        };
        self.pattern.problem(at.line, at.column, format_args!("bad pattern: {why}"))
    }
}

impl StageType for ParseRegex {
    const IS_STATELESS: bool = true;

    fn effects(&self) -> Effects {
        Regex::new(&self.pattern).map_or(Effects::opaque(), |regex| {
            Effects::reading([&self.field]).writing(regex.capture_names().flatten()).pure()
        })
    }

    fn output_fields(&self) -> FieldRule {
        let adding = |regex: Regex| FieldRule::adding(regex.capture_names().flatten());
        Regex::new(&self.pattern).map(adding).unwrap_or_default()
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let regex = Regex::new(&self.pattern).map_err(|error| self.locate(&error))?;
        let named = regex.capture_names().enumerate();
        let (groups, mut targets): (Vec<_>, Vec<_>) =
            named.filter_map(|(group, name)| Some((group, Field::new(name?)))).unzip();
        if groups.is_empty() {
            return Err(Problem::of_setting("pattern", "the pattern has no named group")
                .with_help("write `(?P<name>...)` around each part that is to be a field"));
        }
        let (mut field, mut found) = (Field::new(self.field.clone()), regex.capture_locations());
        let mut values = Vec::new();
        changing(cx, self.effects(), move |record| {
            let text = text_of(&mut field, record)?;
            if regex.captures_read(&mut found, text).is_none() {
                return Err(format!("the field `{}` does not match the pattern", field.name()));
            }
            let part = |&group: &usize| found.get(group).map(|(start, end)| &text[start..end]);
            values.extend(groups.iter().map(part).map(Value::from));
            for (target, value) in targets.iter_mut().zip(&mut values) {
                std::mem::swap(target.slot(record), value);
            }
            values.clear();
            Ok(())
        })
    }
}

/// Emits a record `{word}` for each run of letters and digits in a field.
#[derive(Deserialize, JsonSchema)]
struct Words {
    /// The field of text.
    field: Text,
    /// Puts the words in lower case.
    #[serde(default)]
    lowercase: bool,
}

impl StageType for Words {
    const IS_STATELESS: bool = true;

    fn effects(&self) -> Effects {
        Effects::reading([&self.field]).passing(Passes::Nothing)
    }

    fn output_fields(&self) -> FieldRule {
        FieldRule::fixed(["word"])
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let (input, mut field) = (cx.input(), Field::new(self.field.clone()));
        let (names, lowercase) = (Names::new(["word"]).unwrap_or_default(), self.lowercase);
        let texts = cx.each(input, move |record: Record, out| {
            let (text, origin) =
                (text_of(&mut field, &record).map(Text::from), record.origin.clone());
            out.emit((text.map_err(|error| Rejected::new(error, record))?, origin));
            Ok(())
        });
        cx.output(texts.flat_map_as("flatten", move |(text, origin): (Text, ItemOrigin)| {
            let names = names.clone();
            words_of(text, char::is_alphanumeric).map(move |word| {
                let word = if lowercase { word.to_lowercase() } else { word };
                names.record(vec![word.into()]).with_origin(origin.clone())
            })
        }));
        Ok(())
    }
}

/// Adds the SHA-256 of a field, as 64 hex digits.
#[cfg(feature = "crypto")]
#[derive(Deserialize, JsonSchema)]
struct Sha256 {
    /// The field to hash: text, as UTF-8, or bytes.
    field: Text,
    /// The field that gets the digest, which may be the same one. The default is `sha256`.
    into: Option<Text>,
}

#[cfg(feature = "crypto")]
impl StageType for Sha256 {
    const IS_STATELESS: bool = true;

    fn effects(&self) -> Effects {
        Effects::reading([&self.field]).writing([self.into.as_deref().unwrap_or("sha256")]).pure()
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        use crate::stages::Sha256Digest;

        let mut field = Field::new(self.field.clone());
        let mut into = Field::new(self.into.as_deref().unwrap_or("sha256"));
        changing(cx, self.effects(), move |record| {
            let digest = match field.require(record)? {
                Value::Text(text) => Sha256Digest::of(text.as_bytes()),
                Value::Bytes(bytes) => Sha256Digest::of(bytes),
                other => return Err(wrong_kind(field.name(), other, "text or bytes")),
            };
            into.set(record, digest.to_string().into());
            Ok(())
        })
    }
}
