//! `anomaly_score`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::series::{Series, Step, bad_setting, number};
use crate::catalog::common::{Stamped, distinct};
use crate::config::{Build, Effects, Problem, Rejected, StageType};
use crate::media::signal::AnomalyScorer;
use crate::prelude::*;
use crate::record::{Field, Record, Text};

const WINDOW: usize = 1000;
const THRESHOLD: f64 = 5.0;

/// Scores how far a field is from its recent values, and flags it beyond a threshold.
///
/// The score is the distance from their median, in standard deviations as estimated from their
/// quartiles. It is null for a null, and until 100 values or a whole window have come.
#[derive(Deserialize, JsonSchema)]
pub(super) struct AnomalyScore {
    /// The field of numbers.
    field: Text,
    /// How many earlier values it compares with, from 10 to 100,000. The default is 1,000.
    window: Option<usize>,
    /// A score above this is an anomaly. The default is 5.
    threshold: Option<f64>,
    /// The field that gets the score. The default is `score`.
    into: Option<Text>,
    /// The field that says whether it is an anomaly. The default is `is_anomaly`.
    flag: Option<Text>,
    /// Treats the records that agree in these fields as a series of their own.
    #[serde(default)]
    by: Vec<Text>,
    /// How many series there may be. A record that needs another is an error. The default is 10,000.
    max_keys: Option<usize>,
}

impl AnomalyScore {
    fn series(&self) -> Series<'_> {
        Series { field: &self.field, by: &self.by, max_keys: self.max_keys }
    }

    fn targets(&self) -> [&str; 2] {
        [self.into.as_deref().unwrap_or("score"), self.flag.as_deref().unwrap_or("is_anomaly")]
    }
}

impl StageType for AnomalyScore {
    fn keys(&self) -> Option<&[Text]> {
        Some(&self.by)
    }

    fn effects(&self) -> Effects {
        self.series().effects().writing(self.targets())
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let scorer = AnomalyScorer::new(self.window.unwrap_or(WINDOW)).map_err(bad_setting)?;
        let threshold = self.threshold.unwrap_or(THRESHOLD);
        if !(threshold.is_finite() && threshold > 0.0) {
            return Err(Problem::of_setting("threshold", "`threshold` must be a number above 0"));
        }
        distinct("into", self.targets())?;
        let [into, flag] = self.targets().map(Field::new);
        self.series().build(cx, None, scorer, Scoring { into, flag, threshold })
    }
}

struct Scoring {
    into: Field,
    flag: Field,
    threshold: f64,
}

impl Step for Scoring {
    type State = AnomalyScorer;

    fn step(
        &mut self,
        scorer: &mut AnomalyScorer,
        value: f64,
        Stamped { mut record, .. }: Stamped,
        out: &mut Output<Record>,
    ) -> Result<(), Rejected> {
        let score = scorer.score(value);
        self.into.set(&mut record, number(score));
        self.flag.set(&mut record, (score > self.threshold).into());
        out.emit(record);
        Ok(())
    }
}
