//! `fill_missing`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::series::{Step, number, with_series};
use crate::catalog::common::Stamped;
use crate::config::{Build, Effects, Problem, Rejected, StageType};
use crate::media::signal::{Fill, Filler};
use crate::prelude::*;
use crate::record::{Field, Record, Text, Value};

const MAX_GAP: usize = 100;

with_series! {
    /// Fills a numeric field where it is null, absent or not finite.
    ///
    /// Its values leave as floats, but a decimal keeps its digits. One that cannot be filled leaves as null.
    struct FillMissing {
        /// With the `previous` value, a `constant`, or a `linear` run to the next value, for which the
        /// records wait.
        method: Method,
        /// For `constant`: the value.
        value: Option<f64>,
        /// For `linear`: the most records in a row that wait. A longer gap stays null. The default is
        /// 100.
        max_gap: Option<usize>,
        /// The field that gets the result. The default is `field`.
        into: Option<Text>,
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Method {
    Previous,
    Constant,
    Linear,
}

impl FillMissing {
    fn fill(&self) -> Result<Fill, Problem> {
        let refuse = |setting, why| Err(Problem::of_setting(setting, why));
        match (self.method, self.value, self.max_gap) {
            (Method::Previous, None, None) => Ok(Fill::Previous),
            (Method::Constant, Some(value), None) if value.is_finite() => Ok(Fill::Constant(value)),
            (Method::Constant, _, None) => refuse("method", "`constant` needs a number as `value`"),
            (Method::Linear, None, Some(0)) => refuse("max_gap", "`max_gap` must be at least 1"),
            (Method::Linear, None, most) => Ok(Fill::linear(most.unwrap_or(MAX_GAP))),
            (Method::Previous | Method::Linear, Some(_), _) => {
                refuse("value", "`value` is only for the method `constant`")
            }
            _ => refuse("max_gap", "`max_gap` is only for the method `linear`"),
        }
    }
}

impl StageType for FillMissing {
    fn keys(&self) -> Option<&[Text]> {
        Some(&self.by)
    }

    fn effects(&self) -> Effects {
        self.series().effects().writing([self.into.as_ref().unwrap_or(&self.field)])
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let fill = self.fill()?;
        let field = Field::new(self.field.clone());
        let into = Field::new(self.into.as_ref().unwrap_or(&self.field).clone());
        self.series().build(
            cx,
            format_args!(
                "a fill, {}",
                if matches!(fill, Fill::Linear { .. }) { "linear" } else { "at once" }
            ),
            None,
            Filler::new(fill),
            Filling { field, into, fill },
        )
    }
}

struct Filling {
    field: Field,
    into: Field,
    fill: Fill,
}

impl Filling {
    fn send(&mut self, mut record: Record, value: f64, out: &mut Output<Record>) {
        let value = match self.field.get(&record) {
            Some(exact @ (Value::Number(_) | Value::Decimal(_))) => exact.clone(),
            _ => number(value),
        };
        self.into.set(&mut record, value);
        out.emit(record);
    }
}

impl Step for Filling {
    type State = Filler<Record>;

    const FIELD_IS_OPTIONAL: bool = true;

    fn step(
        &mut self,
        filler: &mut Filler<Record>,
        value: f64,
        stamped: Stamped,
        out: &mut Output<Record>,
    ) -> Result<(), Rejected> {
        filler.push(stamped.record, value, |record, value| self.send(record, value, out));
        Ok(())
    }

    fn holds_values(&self) -> bool {
        matches!(self.fill, Fill::Linear { .. })
    }

    fn held(filler: &Filler<Record>) -> u64 {
        filler.waiting()
    }

    fn finish(&mut self, _: &Value, filler: &mut Filler<Record>, out: &mut Output<Record>) {
        filler.give_up(|record, value| self.send(record, value, out));
    }
}
