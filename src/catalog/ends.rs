//! Sources and sinks that touch nothing outside the process.

use schemars::JsonSchema;
use serde::Deserialize;

use super::common::remembers;
use crate::config::{
    Build, Effects, FieldRule, Passes, Problem, Purpose, Recovery, Registry, StageType,
};
use crate::extend::Saving;
use crate::prelude::*;
use crate::record::Record;

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "Ends";
    registry.register::<Values>(FAMILY, "values").register::<Discard>(FAMILY, "discard");
    registry.register::<Inlet>(FAMILY, "input").register::<Outlet>(FAMILY, "output");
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
        let names =
            FieldRule::agreed(self.records.iter().map(|record| Some(record.names().clone())));
        FieldRule::fixed(names.unwrap_or_default().iter())
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let ports =
            cx.pipeline().add_unnamed("values", Listed::new(self.records.clone(), self.cycle));
        remembers(&ports.out, String::new());
        let ends = !self.cycle || self.records.is_empty();
        if !ends {
            ports.out.stage_ref().set_saving(Saving::Nothing);
        }
        cx.output(ports.out.endless(!ends));
        Ok(())
    }
}

#[derive(Stage)]
#[stage(new, on_start = start)]
struct Listed {
    #[feed(on_record)]
    feed: Feed<Record>,
    #[output]
    out: Output<Record>,
    records: Vec<Record>,
    cycles: bool,
    #[state]
    #[stage(default)]
    sent: usize,
}

impl Listed {
    fn start(&mut self) -> StageResult {
        let count = if self.cycles { usize::MAX } else { self.records.len() };
        self.feed =
            Feed::iter(self.records.clone().into_iter().cycle().take(count).skip(self.sent));
        Ok(())
    }

    fn on_record(&mut self, record: Record) -> StageResult {
        self.sent += 1;
        self.out.emit(record);
        Ok(())
    }
}

/// Drops every record.
#[derive(Deserialize, JsonSchema)]
struct Discard {}

impl StageType for Discard {
    const OUTPUTS: &[&str] = &[];
    const PURPOSE: Option<Purpose> = Some(Purpose::Dropping);

    fn effects(&self) -> Effects {
        Effects::blind().passing(Passes::Nothing)
    }

    fn recovery(&self) -> Recovery {
        Recovery::Unaffected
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
    const PURPOSE: Option<Purpose> = Some(Purpose::Sender);

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let (sender, records) = cx.pipeline().sender();
        cx.offer_sender(sender);
        cx.output(records);
        Ok(())
    }
}

/// Hands its records to the program which has loaded the file.
#[derive(Deserialize, JsonSchema)]
struct Outlet {}

impl StageType for Outlet {
    const OUTPUTS: &[&str] = &[];
    const PURPOSE: Option<Purpose> = Some(Purpose::Receiver);

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let receiver = cx.input().receiver();
        cx.offer_receiver(receiver);
        Ok(())
    }
}
