//! Filters, resampling, spectra, filling and anomaly scores.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;
#[path = "../config/kit.rs"]
mod kit;

mod arithmetic;
mod files;
mod flows;
mod sensor;
