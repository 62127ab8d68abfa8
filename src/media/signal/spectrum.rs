//! Amplitude spectra of a sliding window.

use std::collections::VecDeque;
use std::f64::consts::TAU;
use std::fmt;
use std::sync::Arc;

use rustfft::num_complex::Complex64;
use rustfft::{Fft, FftPlanner};

use super::{Error, check_count, check_rate};
use crate::media::Array;

const LEAST_SIZE: usize = 4;
const MOST_SIZE: usize = 1 << 20;

/// How strong each frequency is in a run of values, once their mean is taken off.
#[derive(Clone, Debug, PartialEq)]
pub struct Spectrum {
    pub(crate) amplitudes: Array,
    pub(crate) resolution: f64,
    pub(crate) peak_frequency: f64,
    pub(crate) peak_amplitude: f64,
}

impl Spectrum {
    /// From frequency 0 to half the rate. A sine at one of these frequencies shows its amplitude
    /// there, and half of it on each side.
    pub fn amplitudes(&self) -> &Array {
        &self.amplitudes
    }

    /// The frequency from each amplitude to the next.
    pub fn resolution(&self) -> f64 {
        self.resolution
    }

    /// The frequency above 0 with the greatest amplitude, or 0 if all values are the same.
    pub fn peak_frequency(&self) -> f64 {
        self.peak_frequency
    }

    /// The amplitude there.
    pub fn peak_amplitude(&self) -> f64 {
        self.peak_amplitude
    }
}

/// Makes spectra of evenly spaced values, under a Hann window.
#[derive(Clone)]
pub struct SpectrumAnalyzer {
    fft: Arc<dyn Fft<f64>>,
    hann: Arc<[f64]>,
    step: usize,
    rate: f64,
    recent: VecDeque<f64>,
    /// How many more values the next spectrum needs.
    due_in: usize,
}

impl SpectrumAnalyzer {
    /// Makes a spectrum of `size` values every `step` values. `rate` is the number of values in a
    /// unit of time, and frequencies are cycles in that unit.
    ///
    /// # Errors
    ///
    /// Unless `size` is from 4 to 2²⁰, and `step` and `rate` are above 0.
    pub fn new(size: usize, step: usize, rate: f64) -> Result<Self, Error> {
        check_count("size", size, LEAST_SIZE..=MOST_SIZE)?;
        check_rate(rate)?;
        if step == 0 {
            return Err(Error::new("`step` must be at least 1"));
        }
        let hann = (0..size).map(|at| 0.5 - 0.5 * (TAU * at as f64 / size as f64).cos()).collect();
        let fft = FftPlanner::new().plan_fft_forward(size);
        Ok(Self { fft, hann, step, rate, recent: VecDeque::new(), due_in: size })
    }

    /// Takes the next value, and gives the spectrum that it completes. No spectrum spans a missing
    /// value: the window starts afresh after one.
    pub fn push(&mut self, value: f64) -> Option<Spectrum> {
        let size = self.hann.len();
        if !value.is_finite() {
            self.recent.clear();
            self.due_in = size;
            return None;
        }
        if self.recent.len() == size {
            self.recent.pop_front();
        }
        self.recent.push_back(value);
        self.due_in -= 1;
        (self.due_in == 0).then(|| {
            self.due_in = self.step;
            self.spectrum()
        })
    }

    /// All that it has kept of the values so far, for [`recall`](Self::recall).
    #[cfg(feature = "config")]
    pub(crate) fn memory(&self) -> (Vec<f64>, usize) {
        (self.recent.iter().copied().collect(), self.due_in)
    }

    #[cfg(feature = "config")]
    pub(crate) fn recall(&mut self, (recent, due_in): (Vec<f64>, usize)) {
        (self.recent, self.due_in) = (recent.into(), due_in);
    }

    fn spectrum(&self) -> Spectrum {
        let (size, first) = (self.hann.len(), self.recent[0]);
        // From the first value, so that a constant leaves exactly nothing.
        let mean = first + self.recent.iter().map(|value| value - first).sum::<f64>() / size as f64;
        let weighted = self.recent.iter().zip(self.hann.iter());
        let mut bins: Vec<_> =
            weighted.map(|(value, weight)| Complex64::new((value - mean) * weight, 0.0)).collect();
        self.fft.process(&mut bins);

        // The window halves a sine, and so does its mirror image, which the two ends lack.
        let amplitude = |bin: usize| {
            let gain = if bin == 0 || 2 * bin == size { 2.0 } else { 4.0 };
            bins[bin].norm() * gain / size as f64
        };
        // The end's neighbour gets its half from both sides, and would tie with it.
        let higher = |peak: (usize, f64), bin: usize| {
            if amplitude(bin) > peak.1 * (1.0 + 1e-9) { (bin, amplitude(bin)) } else { peak }
        };
        let (peak, peak_amplitude) = (1..=size / 2).rev().fold((0, 0.0), higher);
        let amplitudes: Vec<_> = (0..=size / 2).map(|bin| amplitude(bin) as f32).collect();
        let resolution = self.rate / size as f64;
        let peak_frequency = peak as f64 * resolution;
        Spectrum { amplitudes: amplitudes.into(), resolution, peak_frequency, peak_amplitude }
    }
}

impl fmt::Debug for SpectrumAnalyzer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SpectrumAnalyzer")
            .field("size", &self.hann.len())
            .field("step", &self.step)
            .field("rate", &self.rate)
            .finish_non_exhaustive()
    }
}
