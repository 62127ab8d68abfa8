//! Summaries of windows.

use std::time::Duration;

use schemars::JsonSchema;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer, Serialize};

use super::accumulator::Accumulator;
use super::functions::{Call, Functions, fields_read};
use crate::SavedState;
use crate::catalog::common::{
    EventTime, Keys, Limit, Stamped, TimeField, holds_records, stamp_part, watermarks,
};
use crate::config::{
    Build, Effects, FieldRule, Footprint, Interval, KeyShare, Ordered, Passes, Problem, Rejected,
    StageType, reject,
};
use crate::data::formats::PARTIAL;
use crate::prelude::*;
use crate::record::nested::Flattener;
use crate::record::{Record, Text, Value};
use crate::stages::event_time::Mark;
use crate::stages::window::time::from_system;
use crate::stages::{Window, WindowSize, Windows};

/// Sums up the records of each window of time, or of each so many records.
///
/// A result has `start` and `end` (unless it goes by count), the fields of `by`, then `fields`. It
/// leaves when its window closes or the input ends; an empty window gives none. With `time`, a
/// record that comes after its window has closed goes to `late`, or is an error if nothing reads
/// that. One that a stop or an edit has cut short also has `partial: true`.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Windowing {
    /// The length of a window: a time such as `1h`, or a number of records. With `time`, days (`1d`),
    /// weeks (`1w`) and months (`1mo`) follow the calendar.
    size: Option<Extent>,
    /// Starts a window this often, so that they overlap. The default is `size`.
    step: Option<Extent>,
    /// In place of `size`: makes sessions, each of which ends this long after its last record.
    gap: Option<Extent>,
    /// Goes by a time in the records, with windows aligned to midnight of 1970-01-01. Without
    /// it, a record's time is when it arrives.
    time: Option<TimeField>,
    /// How far a record's `time` may be behind the latest of its source. Windows stay open that much
    /// longer. The default is `0s`.
    lateness: Option<Interval>,
    /// Goes on without a live source that has been silent this long. If all are, windows close by
    /// the clock.
    idle: Option<Interval>,
    /// How far a record's `time` may be ahead of the clock. Beyond that it is an error. The default
    /// is `1h`.
    max_ahead: Option<Interval>,
    /// Fails the run if more windows are open, or one function would keep more values. The default is
    /// 10,000,000.
    limit: Option<Limit>,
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
    /// With its usual length.
    Calendar(WindowSize, Duration),
    Months(u32),
}

impl<'de> Deserialize<'de> for Extent {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = String::deserialize(from)?;
        if let Ok(count) = text.replace('_', "").parse() {
            return Ok(Self::Records(count));
        }
        let span =
            text.parse::<jiff::Span>().ok().filter(jiff::Span::is_positive).unwrap_or_default();
        let is_all = |part: jiff::Span| span.fieldwise() == part && !part.is_zero();
        let (days, weeks) = (span.get_days(), span.get_weeks());
        if is_all(jiff::Span::new().years(span.get_years()).months(span.get_months())) {
            return Ok(Self::Months(
                (i32::from(span.get_years()) * 12 + span.get_months()).unsigned_abs(),
            ));
        }
        let Interval(length) = Interval::deserialize(text.into_deserializer())?;
        Ok(if is_all(jiff::Span::new().weeks(weeks)) {
            Self::Calendar(WindowSize::weeks(weeks.unsigned_abs()), length)
        } else if is_all(jiff::Span::new().weeks(weeks).days(days)) {
            Self::Calendar(WindowSize::days((weeks * 7 + days).unsigned_abs()), length)
        } else {
            Self::Time(length)
        })
    }
}

impl Extent {
    /// At most.
    fn length(self) -> Duration {
        match self {
            Self::Records(_) => Duration::ZERO,
            Self::Time(length) | Self::Calendar(_, length) => length,
            Self::Months(count) => Duration::from_secs(31 * 86_400) * count,
        }
    }

    fn size(self, is_by_calendar: bool) -> WindowSize {
        match self {
            Self::Records(count) => count.into(),
            Self::Calendar(size, _) if is_by_calendar => size,
            Self::Time(length) | Self::Calendar(_, length) => length.into(),
            Self::Months(count) => WindowSize::months(count),
        }
    }
}

/// The value of an open window.
#[derive(Clone, Serialize, Deserialize)]
struct Totals {
    /// Only release 0.1.0 saved them with each window.
    #[serde(default, skip_serializing)]
    settings: Option<Box<Text>>,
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
        match (extent, &self.time) {
            (Extent::Records(_), Some(_)) => refuse(
                setting,
                "with `time` it needs a unit, as in `60s`; a bare number counts records",
            ),
            (Extent::Months(_), None) => refuse(setting, "months need `time`"),
            _ => Ok(extent),
        }
    }

    fn is_by_calendar(&self) -> bool {
        let is_one = |it| matches!(it, Some(Extent::Calendar(..) | Extent::Months(_)));
        self.time.is_some() && is_one(self.size) && is_one(self.step.or(self.size))
    }

    fn functions(&self) -> Result<Functions, Problem> {
        let is_by_time = !matches!(self.extent()?, Extent::Records(_));
        let bounds: &[_] = if is_by_time { &["start", "end"] } else { &[] };
        Functions::new(bounds, &self.by, &self.fields, Limit::or_default(self.limit))
    }

    /// A length of which the end of every window is a multiple.
    fn grid(&self) -> Duration {
        let lengths = self.size.zip(self.step.or(self.size)).map(|(a, b)| (a.length(), b.length()));
        match lengths {
            // Today's zones are all so far apart. In an older one, a window only closes later.
            _ if self.is_by_calendar() => Duration::from_secs(15 * 60),
            Some((size, step)) if size.as_nanos().checked_rem(step.as_nanos()) == Some(0) => step,
            _ => Duration::ZERO,
        }
    }

    fn cut(&self, records: Flow<Stamped>, extent: Extent) -> Windows<Stamped, Value> {
        let size = |extent: Extent| extent.size(self.is_by_calendar());
        let windows = match (self.gap, self.step) {
            (Some(gap), _) => records.session_window(size(gap)),
            (None, Some(step)) => records.sliding_window(size(extent), size(step)),
            (None, None) => records.tumbling_window(size(extent)),
        };
        let zone = self.time.as_ref().and_then(|time| time.zone.as_deref());
        let windows = zone.into_iter().fold(windows, Windows::in_zone);
        windows.limit(Limit::or_default(self.limit)).by_key(|stamped| stamped.key.clone())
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
        let mut flattener = Flattener::new(fields_read(&[], &self.fields));
        let is_ranked = self.time.is_some() && functions.minds_order();
        let add = move |mut open: Totals, Stamped { time, record, .. }: Stamped| {
            let stream = Mark(record.origin.mark()).stream();
            let rank = is_ranked.then(|| (from_system(time), stream));
            if let Ok(flat) = flattener.flat(&record)
                && functions.expect(&flat).is_ok()
            {
                functions.add(&mut open.totals, flat.values(), rank);
            }
            open
        };
        let its_share = share.clone();
        let keep = move |key: &Value, open: &Totals| match open.settings.as_deref() {
            Some(old) if **old != settings => {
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
        if functions.names.position(PARTIAL).is_some() {
            return Err(Problem::new(
                "`partial` marks a window that is cut short. Name yours otherwise",
            ));
        }
        cx.starts_an_order(Duration::ZERO);
        let settings = [self.lateness, self.idle, self.max_ahead];
        // A day on which the clocks go back is longer.
        let reach = extent.length() + Duration::from_secs(7200 * u64::from(self.is_by_calendar()));
        let mut options = watermarks(self.time.as_ref(), settings, reach)?;
        options.grid = self.grid();
        let (mut checks, is_by_calendar) = (functions.clone(), self.is_by_calendar());
        let time = self
            .time
            .as_ref()
            .map(|it| EventTime { is_by_calendar, ..EventTime::new(it, Some(options)) });
        let mut flattener = Flattener::new(fields_read(&[], &self.fields));
        let check = move |record: &Record| {
            let flat = flattener.flat(record)?;
            checks.expect(&flat).and_then(|()| checks.check(flat.values()))
        };
        let records = stamp_part(cx, "in", &self.by, time, Some(self.effects()), check)?;
        let fold = |windows| self.fold(windows, functions.clone(), cx.key_share()).map(Ok);
        let events = if self.time.is_some() {
            let (windows, late) = self.cut(records, extent).event_time(|at| at.time).with_late();
            fold(windows).merge(late.map(|late| Err(late.into_record())))
        } else {
            fold(self.cut(records, extent))
        };

        let (input, out, late, errors, context) = Default::default();
        let (name, keys) = (cx.name(), Keys::new(&self.by));
        let stage =
            Results { input, out, late, errors, context, name, keys, functions, has_warned: false };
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
    has_warned: bool,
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

    fn result(&mut self, window: Window<Value, Totals>) -> Result<Record, Rejected> {
        let is_partial = window.is_partial();
        if is_partial && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "it was cut short, so its open windows leave marked `partial`. With `checkpoints` \
                 the next run would complete them"
            );
        }
        let bounds = window.start().into_iter().chain(window.end()).map(Value::from);
        let values: Vec<_> = bounds.chain(self.keys.values(window.key()).iter().cloned()).collect();
        let mut result = self.functions.result(values, window.into_value().totals)?;
        if is_partial {
            result.set(PARTIAL, true);
            result.origin.set_partial();
        }
        Ok(result)
    }
}
