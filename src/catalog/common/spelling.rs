//! The settings that say how values are written, which `read_csv` and `convert` share.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::{Deserialize, Deserializer, Visitor};

use crate::config::{Ordered, Problem};
use crate::data::formats::times::{TimeFormat, Times, zone_named};
use crate::data::formats::{DecimalMark, Kind, Spelling};
use crate::record::Text;

/// What stands for no value.
#[derive(JsonSchema)]
#[schemars(inline, with = "String")]
pub(crate) struct NullMarker(Text);

/// As a word, since YAML would make no text of `NULL`.
impl<'de> Deserialize<'de> for NullMarker {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Word;
        impl Visitor<'_> for Word {
            type Value = NullMarker;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("text")
            }

            fn visit_str<E>(self, text: &str) -> Result<NullMarker, E> {
                Ok(NullMarker(text.into()))
            }
        }
        from.deserialize_identifier(Word)
    }
}

pub(crate) fn texts(nulls: &[NullMarker]) -> Vec<Text> {
    nulls.iter().map(|null| null.0.clone()).collect()
}

/// Adds them to the settings of a stage that has `types`, with the method `spelling`.
macro_rules! with_spelling {
    ($(#[$attribute:meta])* $visibility:vis struct $name:ident { $($fields:tt)* }) => {
        $(#[$attribute])*
        $visibility struct $name {
            $($fields)*
            /// What stands for no value, such as `[n/a, NULL]`.
            #[serde(default)]
            nulls: Vec<$crate::catalog::common::spelling::NullMarker>,
            /// The decimal mark, which settles `1,234`.
            decimal: Option<crate::data::formats::DecimalMark>,
            /// Columns of amounts, each with its sign, as in `{ price: "€" }`. They may be negative
            /// as `(1.50)` or `1.50-`.
            #[serde(default)]
            currency: Ordered<Text>,
            /// Whether the day or the month comes first, which settles `03/04/2020`.
            date_order: Option<crate::data::formats::times::DateOrder>,
            /// How times are written: a pattern such as `%d/%m/%y %H:%M`, or `epoch_seconds`,
            /// `epoch_millis`, `epoch_micros` or `epoch_nanos`. By default common spellings are read.
            time_format: Option<String>,
            /// The zone of times that have no offset, such as `Europe/Oslo`. The default is UTC.
            time_zone: Option<String>,
            /// The year of times that have none: `2024`, the twelve months from `2023-12`, or `recent`.
            year: Option<crate::data::formats::times::Year>,
            /// The earliest year that two digits can stand for, such as `1950`.
            century_start: Option<i16>,
            /// Which is meant of a local time that comes twice.
            repeated_hour: Option<crate::data::formats::times::RepeatedHour>,
        }

        impl $name {
            fn spelling(&self) -> Result<crate::data::formats::Spelling, Problem> {
                let Self { date_order: order, year, century_start, repeated_hour, .. } = *self;
                let times = crate::data::formats::times::Times {
                    order,
                    year,
                    century_start,
                    repeated_hour,
                    ..Default::default()
                };
                let (format, zone) = (self.time_format.as_deref(), self.time_zone.as_deref());
                let times = $crate::catalog::common::spelling::times(times, "time_", format, zone)?;
                $crate::catalog::common::spelling::of(&self.types, self.decimal, &self.currency, &self.nulls, times)
            }
        }
    };
}
pub(crate) use with_spelling;

/// Gives `times` the settings `format` and `zone`, whose paths begin with `path`.
pub(crate) fn times(
    mut times: Times,
    path: &str,
    format: Option<&str>,
    zone: Option<&str>,
) -> Result<Times, Problem> {
    let blame = |setting| move |why| Problem::of_setting(&format!("{path}{setting}"), why);
    times.format =
        format.map(TimeFormat::named).transpose().map_err(blame("format"))?.unwrap_or_default();
    times.zone = zone.map(zone_named).transpose().map_err(blame("zone"))?.or(times.zone);
    if times.century_start.is_some_and(|year| !(1000..=9900).contains(&year)) {
        let setting = format!("{}century_start", path.trim_end_matches(times.prefix));
        return Err(Problem::of_setting(
            &setting,
            "expected a year of four digits, such as `1950`",
        ));
    }
    Ok(times)
}

pub(crate) fn of(
    types: &Ordered<Kind>,
    decimal: Option<DecimalMark>,
    currency: &Ordered<Text>,
    nulls: &[NullMarker],
    times: Times,
) -> Result<Spelling, Problem> {
    for (name, _) in &currency.0 {
        if !types.0.iter().any(|(typed, kind)| typed == name && kind.is_numeric()) {
            let why = format_args!("`{name}` needs a type in `types`, such as `decimal`");
            return Err(Problem::of_setting("currency", why));
        }
    }
    Ok(Spelling {
        decimal,
        currency: currency.0.clone(),
        nulls: texts(nulls).into(),
        times: Arc::new(times),
    })
}
