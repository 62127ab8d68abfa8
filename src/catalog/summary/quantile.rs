//! Quantiles: exact for a small group, and from a sketch for a large one.

use serde::{Deserialize, Serialize};
use sketches_ddsketch::{Config, DDSketch};

const MOST_EXACT: usize = 10_000;
const RELATIVE_ERROR: f64 = 0.005;
/// Enough for every finite float, so that the sketch never gives up its smallest values.
const MOST_BINS: u32 = 150_000;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Quantile {
    /// From 0 to 1.
    rank: f64,
    exact: Vec<f64>,
    sketch: Option<DDSketch>,
}

impl Quantile {
    pub fn new(rank: f64) -> Self {
        Self { rank, exact: Vec::new(), sketch: None }
    }

    pub fn add(&mut self, value: f64) {
        self.exact.push(value);
        if self.sketch.is_some() || self.exact.len() > MOST_EXACT {
            self.sketch();
        }
    }

    fn sketch(&mut self) -> &mut DDSketch {
        let new = || DDSketch::new(Config::new(RELATIVE_ERROR, MOST_BINS, f64::MIN_POSITIVE));
        let sketch = self.sketch.get_or_insert_with(new);
        self.exact.drain(..).for_each(|value| sketch.add(value));
        self.exact.shrink_to(1);
        sketch
    }

    pub fn merge(&mut self, other: Self) {
        // It fails only for another configuration.
        other.sketch.into_iter().for_each(|theirs| _ = self.sketch().merge(&theirs));
        other.exact.into_iter().for_each(|value| self.add(value));
    }

    /// Between two values it is interpolated.
    pub fn into_value(mut self) -> Option<f64> {
        if let Some(sketch) = &self.sketch {
            let near = sketch.quantile(self.rank).ok()??;
            return Some(near.clamp(sketch.min()?, sketch.max()?));
        }
        self.exact.sort_unstable_by(f64::total_cmp);
        let place = self.rank * self.exact.len().checked_sub(1)? as f64;
        let (below, above) = (self.exact[place as usize], self.exact[place.ceil() as usize]);
        Some(below + (above - below) * place.fract())
    }

    pub fn footprint(&self) -> usize {
        (self.exact.len() + self.sketch.as_ref().map_or(0, DDSketch::length)) * size_of::<f64>()
    }
}
