//! The stage types that read values from text, or make text of them, as files do.

use schemars::JsonSchema;
use serde::Deserialize;

use super::write::line;
use crate::catalog::common::changing;
use crate::catalog::common::spelling::{NullMarker, texts, with_spelling};
use crate::config::{
    Build, Effects, FieldRule, Ordered, Problem, Recovery, Registry, Rejected, StageType, Step,
};
use crate::data::formats::{Converter, Kind};
use crate::record::json::JsonParser;
use crate::record::{Field, Names, Record, Text, Value};

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "Formats";
    registry.register::<Convert>(FAMILY, "convert").register::<ParseJson>(FAMILY, "parse_json");
    registry.register::<FormatJson>(FAMILY, "format_json");
}

with_spelling! {
    /// Gives fields a type, as `read_csv` does for columns.
    #[derive(Deserialize, JsonSchema)]
    struct Convert {
        /// The types of fields, as in `{ count: int }`.
        types: Ordered<Kind>,
    }
}

impl StageType for Convert {
    const IS_STATELESS: bool = true;

    fn effects(&self) -> Effects {
        // The first value that has a decimal mark settles it, so it is no pure map.
        let fields = self.types.0.iter().map(|(name, _)| name);
        Effects::reading(fields.clone()).writing(fields)
    }

    fn recovery(&self) -> Recovery {
        let learns = |(_, kind): &(Text, Kind)| matches!(kind, Kind::Float | Kind::Decimal);
        let learns = self.decimal.is_none() && self.types.0.iter().any(learns);
        if learns { Recovery::Unknown } else { Recovery::Unaffected }
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let spelling = self.spelling()?;
        let typed = |(name, kind): &(Text, Kind)| {
            (Field::new(name.clone()), Converter::new(name, *kind, &spelling, false), Value::Null)
        };
        cx.step(
            self.effects().replicable(true),
            Converting(self.types.0.iter().map(typed).collect()),
        );
        Ok(())
    }
}

/// Each field with its converter, and its new value until all have one.
#[derive(Clone)]
struct Converting(Vec<(Field, Converter, Value)>);

impl Converting {
    #[inline]
    fn convert(&mut self, record: &mut Record) -> Result<(), String> {
        let mut has_commas = false;
        for (field, converter, _) in &mut self.0 {
            field.require(record)?.as_text().inspect(|text| converter.learn(text));
            has_commas |= converter.has_commas();
        }
        for (field, converter, converted) in &mut self.0 {
            let value = field.require(record)?;
            value.as_text().inspect(|text| converter.assume(text, has_commas));
            let value = converter.convert(value);
            *converted = value.map_err(|why| format!("field `{}`: {why}", field.name()))?;
        }
        for (field, _, converted) in &mut self.0 {
            // Inside a null there is nothing to convert.
            if field.position(record).is_some() || field.get(record) != Some(&Value::Null) {
                std::mem::swap(field.slot(record), converted);
            }
        }
        Ok(())
    }
}

impl Step for Converting {
    fn run(&mut self, record: &mut Record) -> Result<bool, Rejected> {
        self.convert(record).map(|()| true).map_err(|why| Rejected::taking(why, record))
    }

    fn is_settled(&self) -> bool {
        self.0.iter().all(|(_, converter, _)| converter.is_settled())
    }
}

/// Parses the JSON in a field.
#[derive(Deserialize, JsonSchema)]
struct ParseJson {
    /// The field that has the text.
    #[serde(default = "line")]
    field: Text,
    /// The field that gets the value. By default it is the same.
    into: Option<Text>,
    /// Adds the fields of the JSON object to the record, in place of `field`.
    #[serde(default)]
    merge: bool,
    /// What stands for no value, such as `[NaN, n/a]`.
    #[serde(default)]
    nulls: Vec<NullMarker>,
}

impl StageType for ParseJson {
    const IS_STATELESS: bool = true;

    fn output_fields(&self) -> FieldRule {
        let into = self.into.as_ref().unwrap_or(&self.field);
        if self.merge { FieldRule::default() } else { FieldRule::adding([into]) }
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        if self.merge && self.into.is_some() {
            return Err(Problem::of_setting("into", "`into` and `merge` exclude each other"));
        }
        let mut into = Field::new(self.into.as_ref().unwrap_or(&self.field).clone());
        let mut from = Field::new(self.field.clone());
        let (mut parser, mut merger) =
            (JsonParser::with_nulls(&texts(&self.nulls)), self.merge.then(Merger::default));
        changing(cx, self.effects(), move |record| {
            let value = from.require(record)?;
            let about = |why| format!("field `{}`: {why}", from.name());
            let text = value
                .as_text()
                .ok_or_else(|| about(format!("expected text, found {}", value.kind())))?;
            match &mut merger {
                None => drop(into.set(record, parser.parse(text).map_err(about)?)),
                Some(merger) => {
                    let object = parser.parse_object(text).map_err(about)?;
                    merger.merge(record, &mut from, object)?;
                }
            }
            Ok(())
        })
    }
}

/// Remembers the last record's names, the last object's, and theirs together.
#[derive(Clone, Default)]
struct Merger(Option<[Names; 3]>);

impl Merger {
    fn merge(
        &mut self,
        record: &mut Record,
        source: &mut Field,
        object: Record,
    ) -> Result<(), String> {
        let (own, (added, values)) = (record.names().clone(), object.into_parts());
        let both = match &self.0 {
            Some([a, b, both]) if a.is_same(&own) && b.is_same(&added) => both.clone(),
            _ => {
                let kept = own.iter().filter(|name| ***name != *source.name());
                let both = Names::new(kept.chain(added.iter()).cloned()).map_err(|twice| {
                    let name = twice.name();
                    format!("both the record and its JSON have `{name}`. Use `into`, not `merge`")
                })?;
                self.0 = Some([own, added, both.clone()]);
                both
            }
        };
        source.remove(record);
        let (_, mut all) = std::mem::take(record).into_parts();
        all.extend(values);
        *record = both.record(all);
        Ok(())
    }
}

/// Turns a field, or the whole record, into JSON text.
#[derive(Deserialize, JsonSchema)]
struct FormatJson {
    /// The field to turn into text. By default the record becomes one that has only the text.
    field: Option<Text>,
    /// The field that gets the text. The default is `field`, or else `line`.
    into: Option<Text>,
}

impl StageType for FormatJson {
    const IS_STATELESS: bool = true;

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let name = self.into.clone().or(self.field.clone()).unwrap_or_else(line);
        let alone = Names::new([name.clone()]).unwrap_or_default();
        let (mut from, mut into) = (self.field.clone().map(Field::new), Field::new(name));
        changing(cx, self.effects(), move |record| {
            let explain = |error: serde_json::Error| error.to_string();
            if let Some(from) = &mut from {
                let json = serde_json::to_string(from.require(record)?).map_err(explain)?;
                into.set(record, json.into());
            } else {
                *record =
                    alone.record(vec![serde_json::to_string(record).map_err(explain)?.into()]);
            }
            Ok(())
        })
    }
}
