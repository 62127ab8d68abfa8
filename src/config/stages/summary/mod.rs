//! Stages that sum up groups of records.

mod aggregate;
mod functions;
mod total;
mod window;

pub(in crate::config) use aggregate::Aggregate;

use crate::config::Registry;

pub(super) fn register(registry: &mut Registry) {
    const FAMILY: &str = "Summaries";
    registry.stock::<aggregate::Aggregate>(FAMILY, "aggregate");
    registry.stock::<window::Windowing>(FAMILY, "window");
}
