//! Stages that sum up groups of records.

mod accumulator;
mod aggregate;
mod condition;
mod functions;
mod quantile;
mod sum;
mod window;

use crate::config::Registry;

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "Summaries";
    registry.register::<aggregate::Aggregate>(FAMILY, "aggregate");
    registry.register::<window::Windowing>(FAMILY, "window");
}
