//! Summaries of windows.

use std::time::Duration;

use schemars::JsonSchema;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer, Serialize};

use super::accumulator::Accumulator;
use super::functions::{Call, Functions, fields_read};
use crate::SavedState;
use crate::catalog::common::{Keys, Stamped, TimeField, holds_records, stamp, with_watermarks};
use crate::config::{
    Build, Effects, FieldRule, Footprint, Interval, KeyShare, Ordered, Passes, Problem, Rejected,
    StageType, reject,
};
use crate::prelude::*;
use crate::record::{Record, Text, Value};
use crate::stages::{Window, WindowSize, Windows};

/// Sums up the records of each window of time, or of each so many records.
///
/// A result has `start` and `end` (unless it goes by count), the fields of `by`, then `fields`. It
/// leaves when its window closes or the input ends; an empty window gives none. With `time`, a
/// record that comes after its window has closed goes to `late`, or is an error if nothing reads
/// that.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Windowing {
    /// The length of a window: a time such as `1h`, or a number of records.
    size: Option<Extent>,
    /// Starts a window this often, so that they overlap. The default is `size`.
    step: Option<Extent>,
    /// In place of `size`: makes sessions, each of which ends this long after its last record.
    gap: Option<Extent>,
    /// Goes by a time in the records, with windows aligned to midnight UTC of 1970-01-01. Without
    /// it, a record's time is when it arrives.
    time: Option<TimeField>,
    /// How far a record's `time` may be behind the latest so far. Windows stay open that much
    /// longer. The default is `0s`.
    lateness: Option<Interval>,
    /// Gives the records that agree in these fields windows of their own.
    #[serde(default)]
    by: Vec<Text>,
    /// What to compute, as in `{ requests: count(), bytes: sum(size) }`. The functions are those of
    /// `aggregate`.
    #[serde(default)]
    #[schemars(with = "Ordered<String>", !default)]
    fields: Ordered<Call>,
}

#[derive(Clone, Copy, JsonSchema)]
#[schemars(inline, with = "Value", extend("type" = ["string", "integer"]))]
enum Extent {
    Records(usize),
    Time(Duration),
}

impl<'de> Deserialize<'de> for Extent {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = String::deserialize(from)?;
        match text.replace('_', "").parse() {
            Ok(count) => Ok(Self::Records(count)),
            Err(_) => {
                Interval::deserialize(text.into_deserializer()).map(|time| Self::Time(time.0))
            }
        }
    }
}

impl From<Extent> for WindowSize {
    fn from(extent: Extent) -> Self {
        match extent {
            Extent::Records(count) => count.into(),
            Extent::Time(time) => time.into(),
        }
    }
}

/// The value of an open window.
#[derive(Clone, Serialize, Deserialize)]
struct Totals {
    /// Only release 0.1.0 saved them with each window.
    #[serde(default, skip_serializing)]
    settings: Option<Box<str>>,
    totals: Box<[Accumulator]>,
}

impl Footprint for Window<Value, Totals> {
    fn footprint(&self) -> usize {
        self.key().footprint() + self.value().totals.footprint()
    }
}

impl Totals {
    fn merge(mut self, later: Self) -> Self {
        self.totals.iter_mut().zip(later.totals).for_each(|(total, more)| total.merge(more));
        self
    }
}

impl Windowing {
    /// The size or the gap.
    fn extent(&self) -> Result<Extent, Problem> {
        let refuse = |setting, why| Err(Problem::of_setting(setting, why));
        let (setting, extent) = match (self.size, self.step, self.gap) {
            (Some(size), _, None) => ("size", size),
            (None, None, Some(gap)) => ("gap", gap),
            (None, _, None) => {
                return Err(Problem::new("give it a `size`, or a `gap` for sessions"));
            }
            _ => return refuse("gap", "sessions have no `size` or `step`"),
        };
        match (extent, &self.time, self.lateness) {
            (Extent::Records(_), Some(_), _) => refuse(
                setting,
                "with `time` it needs a unit, as in `60s`; a bare number counts records",
            ),
            (_, None, Some(_)) => refuse("lateness", "`lateness` needs `time`"),
            _ => Ok(extent),
        }
    }

    fn functions(&self) -> Result<Functions, Problem> {
        let is_by_time = matches!(self.extent()?, Extent::Time(_));
        Functions::new(if is_by_time { &["start", "end"] } else { &[] }, &self.by, &self.fields)
    }

    /// A length of which the end of every window is a multiple.
    fn grid(&self) -> Duration {
        match (self.size, self.step.or(self.size)) {
            (Some(Extent::Time(size)), Some(Extent::Time(step)))
                if size.as_nanos().checked_rem(step.as_nanos()) == Some(0) =>
            {
                step
            }
            _ => Duration::ZERO,
        }
    }

    fn cut(&self, records: Flow<Stamped>, extent: Extent) -> Windows<Stamped, Value> {
        let windows = match (self.gap, self.step) {
            (Some(gap), _) => records.session_window(gap),
            (None, Some(step)) => records.sliding_window(extent, step),
            (None, None) => records.tumbling_window(extent),
        };
        windows.by_key(|stamped| stamped.key.clone())
    }

    fn fold(
        &self,
        windows: Windows<Stamped, Value>,
        mut functions: Functions,
        share: KeyShare,
    ) -> Flow<Window<Value, Totals>> {
        let (by, keys) = (self.by.clone(), Keys::new(&self.by));
        let settings = format!("{} by {by:?}", functions.describe());
        let (empty, shape) =
            (Totals { settings: None, totals: functions.empty() }, format!("{settings} in "));
        let add = move |mut open: Totals, stamped: Stamped| {
            functions.add(&mut open.totals, &stamped.record);
            open
        };
        let its_share = share.clone();
        let keep = move |key: &Value, open: &Totals| match open.settings.as_deref() {
            Some(old) if old != settings => {
                Err(SavedState::misfit(format_args!("it was saved for {old}")))
            }
            _ => Ok(its_share.has(&by, keys.values(key))),
        };
        let closed =
            windows.saved().fold_keeping(empty, add, Totals::merge, Box::new(keep), &shape);
        holds_records(&closed);
        share.is_kept_by(closed.stage_ref());
        closed.named("windows").bounded_in_bytes()
    }
}

impl StageType for Windowing {
    fn keys(&self) -> Option<&[Text]> {
        Some(&self.by)
    }

    const OUTPUTS: &[&str] = &["out", "late"];

    fn effects(&self) -> Effects {
        let time = self.time.iter().map(|time| &*time.field);
        Effects::reading(fields_read(&self.by, &self.fields).chain(time))
            .passing(Passes::On("late"))
    }

    fn output_fields(&self) -> FieldRule {
        let names = self.functions().ok().map(|functions| functions.names);
        FieldRule::new(
            move |asked| if asked.output() == "late" { asked.input("in") } else { names.clone() },
        )
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let (extent, functions) = (self.extent()?, self.functions()?);

        let (mut checks, time) = (functions.clone(), self.time.as_ref().map(|time| ("time", time)));
        let records = stamp(cx, "in", &self.by, time, move |record| checks.check(record))?;
        let fold = |windows| self.fold(windows, functions.clone(), cx.key_share()).map(Ok);
        let events = if self.time.is_some() {
            let records =
                with_watermarks(records, self.lateness.unwrap_or_default().0, self.grid());
            let (windows, late) = self.cut(records, extent).event_time(|at| at.time).with_late();
            fold(windows).merge(late.map(|late| Err(late.record)))
        } else {
            fold(self.cut(records, extent))
        };

        let (input, out, late, errors, context) = Default::default();
        let (name, keys) = (cx.name(), Keys::new(&self.by));
        let stage = Results { input, out, late, errors, context, name, keys, functions };
        let ports = cx.pipeline().add("results", stage);
        events.bounded_in_bytes().to(ports.input);
        cx.output(ports.out);
        cx.errors(ports.errors);
        if self.time.is_some() {
            cx.optional_output("late", ports.late);
        }
        Ok(())
    }
}

/// Takes closed windows, and late records as `Err`.
#[derive(Stage)]
struct Results {
    #[input(on_event)]
    input: Input<Result<Window<Value, Totals>, Record>>,
    #[output(essential)]
    out: Output<Record>,
    #[output(optional)]
    late: Output<Record>,
    #[output(optional)]
    errors: Output<Record>,
    #[context]
    context: StageContext,
    name: Text,
    keys: Keys,
    functions: Functions,
}

impl Results {
    fn on_event(&mut self, event: Result<Window<Value, Totals>, Record>) -> StageResult {
        const LATE: &str = "the record came after its window had closed; raise `lateness`, sort \
                            the records, or read the port `late`";
        let sent = match event {
            Ok(window) => self.result(window).map(|result| self.out.emit(result)),
            Err(late) if self.late.is_closed() => Err(Rejected::new(LATE, late)),
            Err(late) => {
                self.late.emit(late);
                Ok(())
            }
        };
        sent.or_else(|rejected| reject(&mut self.errors, &self.context, &self.name, rejected))
    }

    fn result(&self, window: Window<Value, Totals>) -> Result<Record, Rejected> {
        let bounds = window.start().into_iter().chain(window.end()).map(Value::from);
        let values: Vec<_> = bounds.chain(self.keys.values(window.key()).iter().cloned()).collect();
        self.functions.result(values, window.into_value().totals)
    }
}
