//! Resampling and filling, as methods of `Flow`.

use std::time::UNIX_EPOCH;

use teejoin::media::signal::{Fill, Interpolation, Resampler};

use crate::support::*;

const NAN: f64 = f64::NAN;

/// To a period of ten seconds with gaps of up to three. Times count from 100 s before 1970.
async fn resampled(interpolation: Interpolation, readings: &[(u32, f64)]) -> String {
    let zero = UNIX_EPOCH - 100 * SECOND;
    let readings: Vec<_> =
        readings.iter().map(|&(at, value)| (zero + at * SECOND, value)).collect();
    let p = Pipeline::new();
    let resampler = Resampler::new(10 * SECOND, interpolation, 3).unwrap();
    let points = p.iter(readings).resample(resampler).map(move |point| match point {
        Ok((time, value)) => format!("{}={value}", time.duration_since(zero).unwrap().as_secs()),
        Err(_) => "late".to_owned(),
    });
    let points = points.collect::<Vec<_>>();
    p.run().await.unwrap();
    points.get().unwrap().join(" ")
}

async fn filled(fill: Fill) -> String {
    let p = Pipeline::new();
    let values = p.iter([NAN, 1.0, NAN, NAN, 4.0, NAN, NAN, NAN, NAN, 9.0, f64::INFINITY]);
    let values = values.fill_missing(fill).map(|value| format!("{value:.0}")).collect::<Vec<_>>();
    p.run().await.unwrap();
    values.get().unwrap().join(" ")
}

on_a_paused_clock! {
    async fn readings_of_one_period_give_their_mean_in_any_order() {
        let readings = [(98, 1.0), (91, 3.0), (95, NAN), (100, 7.0)];
        assert_eq!(resampled(Interpolation::Linear, &readings).await, "90=2 100=7");
    }

    async fn empty_periods_are_interpolated_from_the_readings_own_times() {
        let readings = [(5, 5.0), (45, 45.0)];
        let linear = resampled(Interpolation::Linear, &readings).await;
        assert_eq!(linear, "0=5 10=10 20=20 30=30 40=45");
        assert_eq!(resampled(Interpolation::Previous, &readings).await, "0=5 10=5 20=5 30=5 40=45");
    }

    async fn a_long_gap_is_one_missing_point() {
        let readings = [(0, 1.0), (50, 2.0)];
        assert_eq!(resampled(Interpolation::Linear, &readings).await, "0=1 10=NaN 50=2");
    }

    async fn a_step_back_is_an_error_and_changes_nothing() {
        let readings = [(30, 1.0), (0, 9.0), (40, 2.0)];
        assert_eq!(resampled(Interpolation::Linear, &readings).await, "late 30=1 40=2");
    }

    async fn one_time_far_ahead_does_not_make_the_rest_late() {
        let readings = [(0, 1.0), (1_000_000_000, 2.0), (20, 3.0), (30, 4.0)];
        let points = resampled(Interpolation::Linear, &readings).await;
        assert_eq!(points, "0=1 10=NaN 1000000000=2 1000000010=NaN 20=3 30=4");
    }

    async fn each_way_of_filling_keeps_the_count_and_the_order() {
        assert_eq!(filled(Fill::Previous).await, "NaN 1 1 1 4 4 4 4 4 9 9");
        assert_eq!(filled(Fill::Constant(0.0)).await, "0 1 0 0 4 0 0 0 0 9 0");
        assert_eq!(filled(Fill::linear(4)).await, "NaN 1 2 3 4 5 6 7 8 9 NaN");
        assert_eq!(filled(Fill::linear(2)).await, "NaN 1 2 3 4 NaN NaN NaN NaN 9 NaN");
    }
}
