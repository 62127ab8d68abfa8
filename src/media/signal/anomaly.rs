//! A robust z-score against the recent past.

use std::collections::VecDeque;

use super::{Error, between, check_count};

const LEAST_WINDOW: usize = 10;
const MOST_WINDOW: usize = 100_000;
const WARM_UP: usize = 100;
/// Keeps a score finite, as JSON needs, when the past has no spread at all.
const MOST_SCORE: f64 = 1e6;
/// The interquartile range and the mean absolute deviation of the standard normal distribution.
const NORMAL_IQR: f64 = 1.349;
const NORMAL_DEVIATION: f64 = 0.7979;

/// Scores each value by its distance from the median of those before it.
///
/// The unit is a standard deviation, estimated from the interquartile range, so earlier outliers
/// hardly hide later ones. It knows nothing of trends or seasons.
#[derive(Clone, Debug)]
pub struct AnomalyScorer {
    window: usize,
    recent: VecDeque<f64>,
    sorted: Vec<f64>,
}

impl AnomalyScorer {
    /// Compares with the last `window` values.
    ///
    /// # Errors
    ///
    /// Unless `window` is from 10 to 100,000.
    pub fn new(window: usize) -> Result<Self, Error> {
        check_count("window", window, LEAST_WINDOW..=MOST_WINDOW)?;
        Ok(Self { window, recent: VecDeque::new(), sorted: Vec::new() })
    }

    /// The score of the next value, from 0 to a million. It is NaN for a missing value, and until
    /// 100 values or a whole window have come.
    pub fn score(&mut self, value: f64) -> f64 {
        if !value.is_finite() {
            return f64::NAN;
        }
        let is_warm = self.sorted.len() >= self.window.min(WARM_UP);
        let score = if is_warm { self.distance(value) } else { f64::NAN };
        if self.recent.len() == self.window
            && let Some(oldest) = self.recent.pop_front()
        {
            self.sorted.remove(self.rank(oldest));
        }
        self.sorted.insert(self.rank(value), value);
        self.recent.push_back(value);
        score
    }

    /// The values that it goes by, oldest first. Scoring them makes another like it.
    #[cfg(feature = "config")]
    pub(crate) fn recent(&self) -> Vec<f64> {
        self.recent.iter().copied().collect()
    }

    fn rank(&self, value: f64) -> usize {
        self.sorted.partition_point(|&other| other < value)
    }

    fn distance(&self, value: f64) -> f64 {
        let median = self.quantile(0.5);
        if value == median {
            return 0.0;
        }
        let mut spread = (self.quantile(0.75) - self.quantile(0.25)) / NORMAL_IQR;
        // Half of the values are the same, as from a coarse sensor.
        if spread == 0.0 {
            let total: f64 = self.sorted.iter().map(|other| (other - median).abs()).sum();
            spread = total / self.sorted.len() as f64 / NORMAL_DEVIATION;
        }
        ((value - median).abs() / spread).min(MOST_SCORE)
    }

    /// `share` is below 1.
    fn quantile(&self, share: f64) -> f64 {
        let position = share * (self.sorted.len() - 1) as f64;
        let below = position as usize;
        between(self.sorted[below], self.sorted[below + 1], position.fract())
    }
}
