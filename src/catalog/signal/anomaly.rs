//! `anomaly_score`.

use super::series::{Plain, bad_setting, number, with_series};
use crate::catalog::common::distinct;
use crate::config::{Build, Effects, Problem, StageType};
use crate::media::signal::AnomalyScorer;
use crate::record::{Field, Text};

const WINDOW: usize = 1000;
const THRESHOLD: f64 = 5.0;

with_series! {
    /// Scores how far a field is from its recent values, and flags it beyond a threshold.
    ///
    /// The score is the distance from their median, in standard deviations as estimated from their
    /// quartiles. It is null for a null, and until 100 values or a whole window have come.
    struct AnomalyScore {
        /// How many earlier values it compares with, from 10 to 100,000. The default is 1,000.
        window: Option<usize>,
        /// A score above this is an anomaly. The default is 5.
        threshold: Option<f64>,
        /// The field that gets the score. The default is `score`.
        into: Option<Text>,
        /// The field that says whether it is an anomaly. The default is `is_anomaly`.
        flag: Option<Text>,
    }
}

impl AnomalyScore {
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
        let [mut into, mut flag] = self.targets().map(Field::new);
        let step = Plain::new(false, move |scorer: &mut AnomalyScorer, value, stamped| {
            let (mut record, score) = (stamped.record, scorer.score(value));
            into.set(&mut record, number(score));
            flag.set(&mut record, (score > threshold).into());
            Some(record)
        });
        self.series().build(cx, "the recent values", None, scorer, step)
    }
}
