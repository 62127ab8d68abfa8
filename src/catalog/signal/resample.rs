//! `resample`.

use std::time::SystemTime;

use schemars::JsonSchema;
use serde::Deserialize;

use super::series::{Step, bad_setting, number, with_series};
use crate::catalog::common::{Keys, Stamped, TimeField, distinct};
use crate::config::{Build, Effects, Interval, Passes, Problem, Rejected, StageType};
use crate::media::signal::{Interpolation, Resampler};
use crate::prelude::*;
use crate::record::{Names, Record, Text, Value};

const MAX_GAP: usize = 1000;

with_series! {
    /// Turns readings at any times into one record for each period.
    ///
    /// A result has the period's start, the fields of `by`, and the mean of its readings. Nulls are
    /// skipped. A reading for a period that has been sent is an error.
    struct Resample {
        /// The time of a reading. Results have theirs under the same name.
        time: TimeField,
        /// The time from one result to the next. Periods are aligned to midnight UTC of 1970-01-01.
        period: Interval,
        /// For a period with no reading: `linear` (the default) between the readings on both sides, or
        /// the `previous` one.
        method: Option<Method>,
        /// The most periods in a row that are made up, from 1 to 100,000. Where time jumps further,
        /// either way, one null marks the break. The default is 1,000.
        max_gap: Option<usize>,
        /// The field that gets the result. The default is `field`.
        into: Option<Text>,
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Method {
    Linear,
    Previous,
}

impl StageType for Resample {
    fn keys(&self) -> Option<&[Text]> {
        Some(&self.by)
    }

    fn effects(&self) -> Effects {
        self.series().effects().also_reading([&self.time.field]).passing(Passes::Nothing)
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let interpolation = match self.method {
            None | Some(Method::Linear) => Interpolation::Linear,
            Some(Method::Previous) => Interpolation::Previous,
        };
        let resampler =
            Resampler::new(self.period.0, interpolation, self.max_gap.unwrap_or(MAX_GAP));
        let into = self.into.as_ref().unwrap_or(&self.field);
        let names = [&self.time.field].into_iter().chain(&self.by).chain([into]);
        let names = distinct("by", names.map(Text::as_ref))?;
        let step = Resampling { names, keys: Keys::new(&self.by) };
        self.series().build(
            cx,
            format_args!("periods of {:?}", self.period.0),
            Some(&self.time),
            resampler.map_err(bad_setting)?,
            step,
        )
    }
}

struct Resampling {
    names: Names,
    keys: Keys,
}

impl Resampling {
    fn result(&self, key: &Value, (time, value): (SystemTime, f64)) -> Record {
        let keys = self.keys.values(key).iter().cloned();
        self.names
            .record([Value::Time(time)].into_iter().chain(keys).chain([number(value)]).collect())
    }
}

impl Step for Resampling {
    type State = Resampler;

    fn step(
        &mut self,
        resampler: &mut Resampler,
        value: f64,
        Stamped { key, time, record, .. }: Stamped,
        out: &mut Output<Record>,
    ) -> Result<(), Rejected> {
        let pushed = resampler.push((time, value), |point| out.emit(self.result(&key, point)));
        pushed.map_err(|error| Rejected::new(error, record))
    }

    fn holds_values(&self) -> bool {
        true
    }

    fn held(resampler: &Resampler) -> u64 {
        resampler.pending()
    }

    fn finish(&mut self, key: &Value, resampler: &mut Resampler, out: &mut Output<Record>) {
        if let Some(point) = resampler.finish() {
            out.emit(self.result(key, point));
        }
    }
}
