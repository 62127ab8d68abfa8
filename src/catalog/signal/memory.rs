//! What checkpoints store of each series.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::media::signal::{AnomalyScorer, Butterworth, Filler, Resampler, SpectrumAnalyzer};
use crate::record::{Record, Value};

pub(super) trait Memory: Clone + Send + 'static {
    type Saved: Serialize + DeserializeOwned;

    fn save(&self) -> Self::Saved;

    /// It is as new.
    fn restore(&mut self, saved: Self::Saved);
}

impl Memory for AnomalyScorer {
    type Saved = Vec<f64>;

    fn save(&self) -> Self::Saved {
        self.recent()
    }

    fn restore(&mut self, saved: Self::Saved) {
        saved.into_iter().for_each(|value| _ = self.score(value));
    }
}

impl Memory for Butterworth {
    type Saved = Vec<f64>;

    fn save(&self) -> Self::Saved {
        self.memory()
    }

    fn restore(&mut self, saved: Self::Saved) {
        self.recall(&saved);
    }
}

impl Memory for SpectrumAnalyzer {
    type Saved = (Vec<f64>, usize);

    fn save(&self) -> Self::Saved {
        self.memory()
    }

    fn restore(&mut self, saved: Self::Saved) {
        self.recall(saved);
    }
}

impl Memory for Resampler {
    /// The time is a value, since serde's own form has none before 1970.
    type Saved = Option<(Value, [f64; 3])>;

    fn save(&self) -> Self::Saved {
        self.memory().map(|((time, value), mean, count)| (Value::Time(time), [value, mean, count]))
    }

    fn restore(&mut self, saved: Self::Saved) {
        if let Some((Value::Time(time), [value, mean, count])) = saved {
            self.recall(((time, value), mean, count));
        }
    }
}

impl Memory for Filler<Record> {
    type Saved = (f64, Vec<Record>);

    fn save(&self) -> Self::Saved {
        (self.previous, self.waiting.clone())
    }

    fn restore(&mut self, saved: Self::Saved) {
        (self.previous, self.waiting) = saved;
    }
}
