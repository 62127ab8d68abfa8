//! What the wrappers of the library's stages share.

mod event_time;
mod footprints;
mod keys;
mod order;
pub(super) mod spelling;
mod state;
pub(super) mod template;

pub(super) use event_time::{EventTime, Stamped, TimeField, stamp, stamp_part, watermarks};
#[cfg(any(feature = "http", feature = "postgres"))]
pub(super) use footprints::IN_A_BATCH;
pub(super) use footprints::IN_A_STAGE;
pub(super) use keys::{Keys, keyed};
pub(super) use order::{Order, compare, rank};
pub(super) use state::{Failures, Limit, counting, holds_records, keeps_its_records, remembers};

use crate::config::{Build, Effects, Footprint, Problem, Rejected};
use crate::prelude::*;
use crate::record::{Names, Record, Text, Value};

/// The whole of a stage that is some methods of `Flow`, from `in` to `out`.
pub(super) fn wrap(
    cx: &mut Build<'_>,
    add: impl FnOnce(Flow<Record>) -> Flow<Record>,
) -> Result<(), Problem> {
    let output = add(cx.input());
    cx.output(output);
    Ok(())
}

/// Makes settings a stage type that is a method of `Flow`, and passes records on unchanged.
macro_rules! passing_on {
    ($settings:ident, $effects:ident, |$it:ident, $records:ident| $method:expr) => {
        impl crate::config::StageType for $settings {
            fn effects(&self) -> crate::config::Effects {
                crate::config::Effects::$effects()
            }

            fn recovery(&self) -> crate::config::Recovery {
                crate::config::Recovery::Unaffected
            }

            fn output_fields(&self) -> crate::config::FieldRule {
                crate::config::FieldRule::unchanged()
            }

            fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
                let $it = self;
                wrap(cx, |$records| $method)
            }
        }
    };
}
pub(super) use passing_on;

/// Adds a stage that changes each record. If `change` fails it must have changed nothing.
pub(super) fn changing(
    cx: &mut Build<'_>,
    effects: Effects,
    mut change: impl FnMut(&mut Record) -> Result<(), String> + Clone + Send + 'static,
) -> Result<(), Problem> {
    cx.step(effects.replicable(true), move |record: &mut Record| {
        change(record).map(|()| true).map_err(|why| Rejected::taking(why, record))
    });
    Ok(())
}

/// Reads something from each record of `input`, and sends what `pack` makes of the two. A record
/// that cannot be read goes to `errors`.
pub(super) fn read_each<T, U: Footprint + Send + 'static>(
    cx: &mut Build<'_>,
    input: &str,
    mut read: impl FnMut(&Record) -> Result<T, String> + Send + 'static,
    pack: impl Fn(T, Record) -> U + Send + 'static,
) -> Flow<U> {
    let records = cx.named_input(input);
    cx.each(records, move |record, out| {
        match read(&record) {
            Ok(found) => out.emit(pack(found, record)),
            Err(why) => return Err(Rejected::new(why, record)),
        }
        Ok(())
    })
}

/// Makes the output `out` of a record for each item. What `make` rejects goes to `errors`.
pub(super) fn emit_each<T: Footprint + Send + 'static>(
    cx: &mut Build<'_>,
    items: Flow<T>,
    mut make: impl FnMut(T) -> Result<Record, Rejected> + Send + 'static,
) -> Result<(), Problem> {
    let records = cx.each(items, move |item, out| make(item).map(|record| out.emit(record)));
    cx.output(records);
    Ok(())
}

/// Blames `setting` for a name that is there twice.
pub(super) fn distinct<'a>(
    setting: &str,
    names: impl IntoIterator<Item = &'a str>,
) -> Result<Names, Problem> {
    Names::new(names).map_err(|twice| Problem::of_setting(setting, twice))
}

/// The names of a setting that lists at least one, and each once.
pub(super) fn listed(setting: &str, names: &[Text]) -> Result<Names, Problem> {
    if names.is_empty() {
        return Err(Problem::of_setting(setting, format_args!("`{setting}` is empty")));
    }
    distinct(setting, names.iter().map(Text::as_ref))
}

#[cold]
pub(super) fn wrong_kind(field: &str, value: &Value, wanted: &str) -> String {
    format!("the field `{field}` is {}, and must be {wanted}", value.kind())
}
