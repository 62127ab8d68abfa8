//! Stages that sum up groups of records.

mod accumulator;
mod aggregate;
mod functions;
mod window;

pub(crate) use aggregate::Aggregate;

use crate::config::Registry;

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "Summaries";
    registry.stock::<aggregate::Aggregate>(FAMILY, "aggregate");
    registry.stock::<window::Windowing>(FAMILY, "window");
}
