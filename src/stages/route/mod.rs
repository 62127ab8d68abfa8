//! Stages that tee a flow, or join several.

mod broadcast;
mod merge;
mod zip;

use crate::Flow;

/// The flows of a group that was made with `N` ports.
fn into_array<T, const N: usize>(flows: Vec<Flow<T>>) -> [Flow<T>; N] {
    flows.try_into().expect("the group has N ports")
}
