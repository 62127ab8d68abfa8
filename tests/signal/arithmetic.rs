//! Filters, spectra and scores against answers that are known in closed form.

use std::f64::consts::{PI, TAU};

use teejoin::media::signal::{AnomalyScorer, Butterworth, Spectrum, SpectrumAnalyzer};

const RATE: f64 = 100.0;

fn sine(frequency: f64, at: usize) -> f64 {
    (TAU * frequency * at as f64 / RATE).sin()
}

/// From the power over whole cycles, once the start has died away.
fn gain(mut filter: Butterworth, frequency: f64) -> f64 {
    let outputs: Vec<_> = (0..3000).map(|at| filter.filter(sine(frequency, at))).collect();
    (outputs[2900..].iter().map(|y| y * y).sum::<f64>() / 50.0).sqrt()
}

#[test]
fn each_filter_has_the_gain_of_butterworths_formula() {
    let warp = |frequency: f64| (PI * frequency / RATE).tan();
    for order in [1, 2, 3, 4, 7, 16] {
        for frequency in [1.0, 8.0, 10.0, 12.0, 15.0, 20.0, 45.0] {
            let (w, low, high) = (warp(frequency), warp(10.0), warp(15.0));
            let band = (w * w - low * high) / (w * (high - low));
            for (filter, x) in [
                (Butterworth::low_pass(order, RATE, 10.0), w / low),
                (Butterworth::high_pass(order, RATE, 10.0), low / w),
                (Butterworth::band_pass(order, RATE, 10.0, 15.0), band),
            ] {
                let expected = (1.0 + x.powi(2 * order as i32)).sqrt().recip();
                let got = gain(filter.unwrap(), frequency);
                assert!((got - expected).abs() < 1e-6, "{order}, {frequency}: {got}, {expected}");
            }
        }
    }
}

#[test]
fn a_constant_makes_no_transient() {
    for (filter, expected) in [
        (Butterworth::low_pass(5, RATE, 1.0), 80.0),
        (Butterworth::high_pass(5, RATE, 1.0), 0.0),
        (Butterworth::band_pass(5, RATE, 1.0, 2.0), 0.0),
    ] {
        let mut filter = filter.unwrap();
        assert_eq!([80.0; 50].map(|value| filter.filter(value)), [expected; 50]);
    }
}

#[test]
fn missing_and_overflowing_values_do_not_poison_a_filter() {
    let mut clean = Butterworth::low_pass(4, RATE, 10.0).unwrap();
    let mut dirty = clean.clone();
    for at in 0..20 {
        assert!(dirty.filter([f64::NAN, f64::INFINITY][at % 2]).is_nan());
        assert_eq!(dirty.filter(sine(3.0, at)), clean.filter(sine(3.0, at)));
    }
    let mut filter = Butterworth::low_pass(2, RATE, 10.0).unwrap();
    let outputs = [f64::MIN, f64::MAX, 1.0].map(|value| filter.filter(value));
    assert!(outputs[1].is_nan() && outputs[2] == 1.0, "{outputs:?}");
}

fn spectrum_of(size: usize, value: impl Fn(usize) -> f64) -> Spectrum {
    let mut analyzer = SpectrumAnalyzer::new(size, size, RATE).unwrap();
    (0..size).find_map(|at| analyzer.push(value(at))).unwrap()
}

#[test]
fn a_spectrum_shows_each_sine_with_half_of_it_on_each_side() {
    let spectrum = spectrum_of(50, |at| 70.0 + 3.0 * sine(10.0, at) + sine(30.0, at));
    let mut expected = [0.0; 26];
    expected[4..7].copy_from_slice(&[1.5, 3.0, 1.5]);
    expected[14..17].copy_from_slice(&[0.5, 1.0, 0.5]);
    assert_eq!(spectrum.amplitudes().shape(), [26]);
    let mut pairs = spectrum.amplitudes().values().iter().zip(expected);
    assert!(pairs.all(|(got, expected)| (got - expected).abs() < 1e-5), "{spectrum:?}");
    assert_eq!((spectrum.resolution(), spectrum.peak_frequency()), (2.0, 10.0));
}

#[test]
fn the_peak_is_right_at_the_edges_and_between_two_frequencies() {
    let fastest = spectrum_of(16, |at| [2.0, -2.0][at % 2]);
    assert_eq!((fastest.peak_frequency(), fastest.peak_amplitude() as f32), (50.0, 2.0));
    assert_eq!(spectrum_of(25, |at| sine(4.0, at)).peak_frequency(), 4.0);
    assert_eq!(spectrum_of(15, |_| 0.1).peak_frequency(), 0.0);
    assert!((spectrum_of(100, |at| sine(20.5, at)).peak_amplitude() - 0.849).abs() < 0.001);
}

#[test]
fn spectra_come_each_step_and_never_span_a_missing_value() {
    for (step, expected) in [(2, &[3, 5, 7, 12, 14][..]), (6, &[3, 12])] {
        let mut analyzer = SpectrumAnalyzer::new(4, step, RATE).unwrap();
        let value = |at| if at == 8 { f64::NAN } else { 1.0 };
        let ends: Vec<_> = (0..15).filter(|&at| analyzer.push(value(at)).is_some()).collect();
        assert_eq!(ends, expected);
    }
}

#[test]
fn a_score_counts_deviations_from_the_median_of_the_window_alone() {
    let mut scorer = AnomalyScorer::new(13).unwrap();
    assert!((0..13).all(|_| scorer.score(1e9).is_nan()));
    for value in 0..13 {
        assert!(scorer.score(value.into()).is_finite() && scorer.score(f64::NAN).is_nan());
    }
    // The median is 6, and the quartiles are 3 and 9.
    assert!((scorer.score(-6.0) - 2.0 * 1.349).abs() < 1e-12);
}

#[test]
fn a_past_without_spread_gives_finite_scores() {
    let mut scorer = AnomalyScorer::new(10).unwrap();
    assert_eq!([5.0; 11].map(|value| scorer.score(value))[10], 0.0);
    assert_eq!(scorer.score(6.0), 1e6);
    assert!((scorer.score(6.0) - 7.979).abs() < 1e-9);
}
