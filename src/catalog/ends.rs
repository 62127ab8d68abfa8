//! Sources and sinks that touch nothing outside the process.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::build::{Build, End};
use crate::config::effects::{Effects, Passes};
use crate::config::known_fields::{FieldRule, agreed};
use crate::config::stage_type::StageType;
use crate::config::{Problem, Registry};
use crate::record::Record;

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "Ends";
    registry.stock::<Values>(FAMILY, "values").stock::<Discard>(FAMILY, "discard");
    registry.stock::<Inlet>(FAMILY, "input").stock::<Outlet>(FAMILY, "output");
}

/// Emits the records that are written in its settings.
#[derive(Deserialize, JsonSchema)]
struct Values {
    /// The records, as in `[{ name: Ada, born: 1815 }]`.
    records: Vec<Record>,
    /// Emits them over and over, without end.
    #[serde(default)]
    cycle: bool,
}

impl StageType for Values {
    const INPUTS: &[&str] = &[];

    fn output_fields(&self) -> FieldRule {
        let names = agreed(self.records.iter().map(|record| Some(record.names().clone())));
        FieldRule::fixed(names.unwrap_or_default().iter())
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let count = if self.cycle { usize::MAX } else { self.records.len() };
        cx.output(cx.pipeline().iter(self.records.clone().into_iter().cycle().take(count)));
        Ok(())
    }
}

/// Drops every record.
#[derive(Deserialize, JsonSchema)]
struct Discard {}

impl StageType for Discard {
    const OUTPUTS: &[&str] = &[];

    fn effects(&self) -> Effects {
        Effects::blind().passing(Passes::Nothing)
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let _ = cx.input().for_each(drop);
        Ok(())
    }
}

/// Emits the records that the program which has loaded the file sends to it.
#[derive(Deserialize, JsonSchema)]
struct Inlet {}

impl StageType for Inlet {
    const INPUTS: &[&str] = &[];

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let (sender, records) = cx.pipeline().sender();
        cx.parts.end = Some(End::Sender(sender));
        cx.output(records);
        Ok(())
    }
}

/// Hands its records to the program which has loaded the file.
#[derive(Deserialize, JsonSchema)]
struct Outlet {}

impl StageType for Outlet {
    const OUTPUTS: &[&str] = &[];

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        cx.parts.end = Some(End::Receiver(cx.input().receiver()));
        Ok(())
    }
}
