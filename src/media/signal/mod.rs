//! Filters, resampling, spectra, filling and anomaly scores for a series of numbers.
//!
//! Throughout, a value that is not finite is *missing*. It never enters a state, and a result that
//! is missing is NaN.

mod anomaly;
mod butterworth;
mod fill;
mod resample;
mod spectrum;

pub use anomaly::AnomalyScorer;
pub use butterworth::Butterworth;
pub use fill::Fill;
#[cfg(feature = "config")]
pub(crate) use fill::Filler;
pub use resample::{Interpolation, Resampler};
pub use spectrum::{Spectrum, SpectrumAnalyzer};

use std::ops::RangeInclusive;

use super::Error;
use crate::prelude::*;

fn check_count(name: &str, count: usize, range: RangeInclusive<usize>) -> Result<(), Error> {
    if range.contains(&count) {
        return Ok(());
    }
    let (least, most) = range.into_inner();
    Err(Error::new(format_args!("`{name}` is {count}, and must be from {least} to {most}")))
}

fn check_rate(rate: f64) -> Result<(), Error> {
    if rate.is_finite() && rate > 0.0 {
        return Ok(());
    }
    Err(Error::new(format_args!("`rate` is {rate}, and must be a number above 0")))
}

/// The value that is `share` of the way from one to another.
fn between(from: f64, to: f64, share: f64) -> f64 {
    // In two parts, since `to - from` can overflow.
    from + (to * share - from * share)
}

/// Fails validation if checkpoints must pass the flow's stage.
fn holds_values<T>(flow: &Flow<T>) {
    const WHY: &str = "it holds values until later ones come, and a crash would lose them";
    flow.stage_ref().refuse_checkpoints(WHY);
}
