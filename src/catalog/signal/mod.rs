//! Stages on a numeric field that changes from record to record.

mod anomaly;
mod fill;
mod filters;
mod memory;
mod resample;
mod series;
mod spectrum;

use crate::config::Registry;

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "Time series";
    registry
        .register::<filters::LowPass>(FAMILY, "low_pass")
        .register::<filters::HighPass>(FAMILY, "high_pass")
        .register::<filters::BandPass>(FAMILY, "band_pass")
        .register::<resample::Resample>(FAMILY, "resample")
        .register::<spectrum::Spectra>(FAMILY, "spectrum")
        .register::<fill::FillMissing>(FAMILY, "fill_missing")
        .register::<anomaly::AnomalyScore>(FAMILY, "anomaly_score");
}
