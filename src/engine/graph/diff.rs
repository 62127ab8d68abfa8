//! What an edit does to the links and the ports of a graph.

use std::sync::Arc;

use super::{InPort, Node, OutPort, PortId, Topology};

/// A pipe's output and its input.
pub(crate) type Link = (PortId, PortId);

#[derive(Default)]
pub(crate) struct Diff {
    /// The links that only the old graph has.
    pub cut: Vec<Link>,
    /// Those that only the new one has.
    pub made: Vec<Link>,
}

impl Diff {
    /// `new` is a changed copy of `old`.
    pub fn between(old: &Topology, new: &Topology) -> Self {
        let mut diff = Self::default();
        let changed = new.nodes.changed().map(|(id, node)| (id, old.nodes.get(id), Some(node)));
        let removed = new.nodes.removed().map(|(id, node)| (id, Some(node), None));
        for (&stage, before, after) in changed.chain(removed) {
            let link = |output: Option<&OutPort>| {
                output.and_then(|it| Some((PortId { stage, port: it.number }, it.to?)))
            };
            for (before, after) in pair_outputs(before, after) {
                let (before, after) = (link(before), link(after));
                if before != after {
                    diff.cut.extend(before);
                    diff.made.extend(after);
                }
            }
        }
        diff
    }
}

/// Each output that a stage has before or after an edit, in both forms.
pub(crate) fn pair_outputs<'a>(
    before: Option<&'a Node>,
    after: Option<&'a Node>,
) -> impl Iterator<Item = (Option<&'a OutPort>, Option<&'a OutPort>)> {
    let [mut before, mut after] = [before, after].map(|it| it.map_or(&[][..], |it| &it.outputs));
    std::iter::from_fn(move || {
        let first = |ports: &[OutPort]| ports.first().map_or(usize::MAX, |port| port.number);
        let number = first(before).min(first(after));
        let take = |ports: &mut &'a [OutPort]| {
            if first(ports) == number { ports.split_off_first() } else { None }
        };
        (number < usize::MAX).then(|| (take(&mut before), take(&mut after)))
    })
}

/// Whether a running stage gets an input, or a pipe that has a consumer.
pub(crate) fn has_new_ports(before: &Node, after: &Node) -> bool {
    let is_renewed = |(was, is): (&InPort, &InPort)| !Arc::ptr_eq(&was.queue, &is.queue);
    after.inputs.len() > before.inputs.len()
        || before.inputs.iter().zip(&after.inputs).any(is_renewed)
        || after.outputs.iter().any(|output| !output.live && output.to.is_some())
}

pub(crate) fn has_same_ports(before: &Node, after: &Node) -> bool {
    let is_kept = |(was, is): (&OutPort, &OutPort)| Arc::ptr_eq(&was.pipe, &is.pipe);
    before.outputs.len() == after.outputs.len()
        && before.outputs.iter().zip(&after.outputs).all(is_kept)
        && !has_new_ports(before, after)
}
