//! Butterworth filters, as cascades of second-order sections.
//!
//! Each section is designed as an analogue one and mapped by the bilinear transform, with the
//! cut-offs warped beforehand so that they land where they were asked for.

use std::f64::consts::PI;

use biquad::{Biquad, Coefficients, DirectForm2Transposed};
use rustfft::num_complex::Complex64;

use super::{Error, check_count, check_rate};

const MOST_ORDER: usize = 16;
/// Of the rate. Below it, rounding in the coefficients moves the poles too far.
const LEAST_CUTOFF: f64 = 1e-6;

/// A low-, high- or band-pass filter for evenly spaced values.
///
/// `rate` is the number of values in a unit of time, and frequencies are cycles in that unit. At a
/// cut-off the gain is 1/√2. It starts as if its first value had always been there.
#[derive(Clone, Debug)]
pub struct Butterworth {
    sections: Vec<DirectForm2Transposed<f64>>,
    passes_constants: bool,
    /// The sections see the difference from this, so at rest they are in its steady state.
    first: Option<f64>,
}

impl Butterworth {
    /// Keeps what is slower than `cutoff`.
    ///
    /// # Errors
    ///
    /// Unless `order` is from 1 to 16, and `cutoff` from a millionth of `rate` to under half of it.
    pub fn low_pass(order: usize, rate: f64, cutoff: f64) -> Result<Self, Error> {
        let w = warp("cutoff", cutoff, rate)?;
        let pairs = poles(order)?.map(|pole| for_pair([0.0, 0.0, w * w], pole * w));
        Ok(Self::of(pairs.chain((order % 2 == 1).then(|| first_order([0.0, w], w))), true))
    }

    /// Keeps what is faster than `cutoff`.
    ///
    /// # Errors
    ///
    /// As for [`low_pass`](Self::low_pass).
    pub fn high_pass(order: usize, rate: f64, cutoff: f64) -> Result<Self, Error> {
        let w = warp("cutoff", cutoff, rate)?;
        let pairs = poles(order)?.map(|pole| for_pair([1.0, 0.0, 0.0], pole * w));
        Ok(Self::of(pairs.chain((order % 2 == 1).then(|| first_order([1.0, 0.0], w))), false))
    }

    /// Keeps what is between `low` and `high`. Each edge has the slope of `order`.
    ///
    /// # Errors
    ///
    /// As for [`low_pass`](Self::low_pass), and unless `low` is below `high`.
    pub fn band_pass(order: usize, rate: f64, low: f64, high: f64) -> Result<Self, Error> {
        let (from, to) = (warp("low", low, rate)?, warp("high", high, rate)?);
        if from >= to {
            return Err(Error::new(format_args!("`low` is {low}, and must be below `high`")));
        }
        let (width, centre_squared) = (to - from, from * to);
        let zeros = [0.0, width, 0.0];
        let pairs = poles(order)?.flat_map(|pole| {
            let middle = pole * (width / 2.0);
            let spread = (middle * middle - centre_squared).sqrt();
            [for_pair(zeros, middle + spread), for_pair(zeros, middle - spread)]
        });
        let odd = (order % 2 == 1).then(|| second_order(zeros, width, centre_squared));
        Ok(Self::of(pairs.chain(odd), false))
    }

    fn of(sections: impl Iterator<Item = Coefficients<f64>>, passes_constants: bool) -> Self {
        let sections = sections.map(DirectForm2Transposed::<f64>::new).collect();
        Self { sections, passes_constants, first: None }
    }

    /// The output for the next value. A missing value gives NaN and is skipped. One so large that
    /// the arithmetic overflows gives NaN, and the filter starts afresh.
    pub fn filter(&mut self, value: f64) -> f64 {
        if !value.is_finite() {
            return f64::NAN;
        }
        let first = *self.first.get_or_insert(value);
        let change = self.sections.iter_mut().fold(value - first, |x, section| section.run(x));
        let output = if self.passes_constants { first + change } else { change };
        if output.is_finite() {
            return output;
        }
        self.sections.iter_mut().for_each(|section| section.reset_state());
        self.first = None;
        f64::NAN
    }

    /// All that it has kept of the values so far, for [`recall`](Self::recall).
    #[cfg(feature = "config")]
    pub(crate) fn memory(&self) -> Vec<f64> {
        let sections = self.sections.iter().flat_map(|section| [section.s1, section.s2]);
        sections.chain(self.first).collect()
    }

    #[cfg(feature = "config")]
    pub(crate) fn recall(&mut self, memory: &[f64]) {
        let (sections, first) = memory.as_chunks();
        self.sections.iter_mut().zip(sections).for_each(|(it, pair)| [it.s1, it.s2] = *pair);
        self.first = first.first().copied();
    }
}

/// The analogue frequency that the bilinear transform takes to `frequency`.
fn warp(name: &str, frequency: f64, rate: f64) -> Result<f64, Error> {
    check_rate(rate)?;
    let share = frequency / rate;
    if (LEAST_CUTOFF..0.5).contains(&share) {
        return Ok((PI * share).tan());
    }
    Err(Error::new(format_args!(
        "`{name}` is {frequency}, and must be under half of `rate`, which is {rate}, and at least \
         a millionth of it"
    )))
}

/// One of each conjugate pair of poles, for a cut-off of 1. An odd order has one more, at -1.
fn poles(order: usize) -> Result<impl Iterator<Item = Complex64>, Error> {
    check_count("order", order, 1..=MOST_ORDER)?;
    let angle = move |pair| PI * (2 * pair + 1 + order) as f64 / (2 * order) as f64;
    Ok((0..order / 2).rev().map(move |pair| Complex64::from_polar(1.0, angle(pair))))
}

fn for_pair(numerator: [f64; 3], pole: Complex64) -> Coefficients<f64> {
    second_order(numerator, -2.0 * pole.re, pole.norm_sqr())
}

/// `(n2 s² + n1 s + n0) / (s² + d1 s + d0)`
fn second_order([n2, n1, n0]: [f64; 3], d1: f64, d0: f64) -> Coefficients<f64> {
    let scale = 1.0 + d1 + d0;
    Coefficients {
        b0: (n2 + n1 + n0) / scale,
        b1: 2.0 * (n0 - n2) / scale,
        b2: (n2 - n1 + n0) / scale,
        a1: 2.0 * (d0 - 1.0) / scale,
        a2: (1.0 - d1 + d0) / scale,
    }
}

/// `(n1 s + n0) / (s + d0)`
fn first_order([n1, n0]: [f64; 2], d0: f64) -> Coefficients<f64> {
    let scale = 1.0 + d0;
    let (b0, b1, a1) = ((n0 + n1) / scale, (n0 - n1) / scale, (d0 - 1.0) / scale);
    Coefficients { b0, b1, b2: 0.0, a1, a2: 0.0 }
}
