//! Stages on a numeric field that changes from record to record.

mod anomaly;
mod fill;
mod filters;
mod resample;
mod series;
mod spectrum;

use crate::config::Registry;

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "Signals and cleaning";
    registry
        .stock::<filters::LowPass>(FAMILY, "low_pass")
        .stock::<filters::HighPass>(FAMILY, "high_pass")
        .stock::<filters::BandPass>(FAMILY, "band_pass")
        .stock::<resample::Resample>(FAMILY, "resample")
        .stock::<spectrum::Spectra>(FAMILY, "spectrum")
        .stock::<fill::FillMissing>(FAMILY, "fill_missing")
        .stock::<anomaly::AnomalyScore>(FAMILY, "anomaly_score");
}
