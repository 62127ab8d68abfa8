//! Bounding in bytes the pipes that may carry images or arrays. 1,024 photographs take over 30 GB.

use std::collections::HashSet;
use std::sync::Arc;

use super::stages::footprint;
use crate::channel::Pipe;
use crate::prelude::*;
use crate::record::Record;

const PIPE_BYTES: usize = 32 << 20;
/// For the pipes inside a stage, whose items cannot be weighed.
const INNER_CAPACITY: usize = 4;

/// Says that the stage of `flow` makes images or arrays.
pub(super) fn mark<T>(flow: Flow<T>) -> Flow<T> {
    flow.__stage().change(|node| node.sends_payloads = true);
    flow
}

/// Bounds the new pipes below the marked stages, unless their capacity has been chosen.
pub(super) fn bound(p: &Pipeline) {
    let draft = &mut *p.draft.lock();
    let nodes = &mut draft.topology.nodes;
    let marked =
        nodes.iter().filter(|(_, node)| node.sends_payloads && !draft.settings.is_capacity_chosen);
    let (mut due, mut seen): (Vec<_>, _) = (marked.map(|(id, _)| *id).collect(), HashSet::new());
    while let Some(id) = due.pop() {
        let Some(node) = nodes.get_mut(&id).filter(|_| seen.insert(id)) else { continue };
        due.extend(node.successors());
        for output in node.outputs.iter_mut().filter(|it| !it.live && it.capacity.is_none()) {
            match Pipe::<Record>::downcast(&output.pipe) {
                Some(pipe) => {
                    pipe.set_byte_budget(PIPE_BYTES, Arc::new(|it| footprint(it.values())))
                }
                None => {
                    output.capacity = Some(INNER_CAPACITY);
                    output.pipe.credit().set_capacity(INNER_CAPACITY);
                }
            }
        }
    }
}
