//! The names of stages and ports: making them, checking them, and looking them up.

use std::collections::BTreeSet;

use super::overlay::within;
use super::topology::PortName;
use super::{Draft, Node, PortId, StageId, Topology};
use crate::engine::error::{Error, Fault};

/// The stage of `stage` or `stage.port`, and the port.
pub fn split_port(path: &str) -> (&str, Option<&str>) {
    path.split_once('.').map_or((path, None), |(stage, port)| (stage, Some(port)))
}

impl Draft {
    /// `map#1`, `map#2` and so on, counted per kind within each composite.
    pub fn unused_name(&mut self, kind: &str) -> String {
        let key = [&self.scope, kind].concat();
        let count = self.topology.unnamed.get(&key).unwrap_or(&0) + 1;
        self.topology.unnamed.insert(key, count);
        format!("{kind}#{count}")
    }

    /// Checks a name that the user chose.
    pub fn check_name(&mut self, name: &str) {
        if name.is_empty() || name.contains(['.', '/', '#']) {
            let message = "a name must not be empty or contain `.`, `/` or `#`";
            self.faults.push(Fault::of_stage(name, message));
        }
    }

    pub fn resolve_named_links(&mut self) {
        if !self.named_links.is_empty() {
            self.topology.index_added();
        }
        for (from, to) in std::mem::take(&mut self.named_links) {
            match (self.topology.find_output(&from), self.topology.find_input(&to)) {
                (Ok(from), Ok(to)) => self.link(from, to),
                (from, to) => self.faults.extend(from.err().into_iter().chain(to.err())),
            }
        }
    }
}

impl Topology {
    /// What messages call the stage `name`: the nearest opaque stage around it, or else itself.
    pub fn label<'a>(&self, name: &'a str) -> &'a str {
        let outer = name.rmatch_indices(['/', ':']).map(|(at, _)| &name[..at]);
        [name].into_iter().chain(outer).find(|it| self.opaque.contains_key(*it)).unwrap_or(name)
    }

    /// Puts labels in place of the inner stages that `error` quotes.
    pub fn with_labels(&self, error: Error) -> Error {
        let names: BTreeSet<_> = self.nodes.values().map(|node| &*node.name).collect();
        let relabel = |path: &str| {
            let name = split_port(path).0;
            let label = if names.contains(name) { self.label(name) } else { name };
            [label, &path[name.len()..]].concat()
        };
        error.relabelled(|it| it.split(" -> ").map(relabel).collect::<Vec<_>>().join(" -> "))
    }

    pub fn find(&self, name: &str) -> Result<StageId, Fault> {
        let is_so_named = |id: &StageId| self.nodes.get(id).is_some_and(|node| node.name == name);
        let indexed = || self.added_names.get(name).copied().filter(is_so_named);
        let added = || self.added().find(|(_, node)| node.name == name).map(|(&id, _)| id);
        let found = self.find_running(name).or_else(indexed).or_else(added);
        found.ok_or_else(|| Fault::of_stage(name, "there is no such stage"))
    }

    /// Makes [`find`](Self::find) quick for the stages added so far, before many are looked up.
    pub fn index_added(&mut self) {
        self.added_names = self.added().map(|(&id, node)| (node.name.clone(), id)).collect();
    }

    pub fn find_running(&self, name: &str) -> Option<StageId> {
        self.names.get(name).copied().filter(|id| self.nodes.contains_key(id))
    }

    /// The stage `name`, or those within the composite of that name, in the order they were added.
    pub fn parts_of(&self, name: &str) -> Vec<StageId> {
        let inner = self.names.range(within(name)).map(|(_, id)| id);
        let running = inner.chain(self.names.get(name)).filter(|id| self.nodes.contains_key(id));
        let added = self.added().filter(|(_, node)| node.is_part_of(name)).map(|(id, _)| id);
        let mut parts: Vec<_> = running.chain(added).copied().collect();
        parts.sort_unstable();
        parts
    }

    /// The sets of replicas that a node is in, from the outside in.
    pub fn sets_around<'a>(
        &'a self,
        node: &'a Node,
    ) -> impl Iterator<Item = (&'a str, &'a super::ReplicaSet)> {
        let outer = node.name.match_indices('/').map(|(at, _)| &node.name[..at]);
        outer.chain([&*node.name]).filter_map(|name| Some((name, self.replicas.get(name)?)))
    }

    pub fn find_output(&self, path: &str) -> Result<PortId, Fault> {
        let stage = self.find(split_port(path).0)?;
        let outputs = self.nodes[&stage].outputs.iter().filter(|output| !output.removed);
        let port = find_port(path, "output", outputs.map(|it| (it.number, it.name)))?;
        Ok(PortId { stage, port })
    }

    pub fn find_input(&self, path: &str) -> Result<PortId, Fault> {
        let stage = self.find(split_port(path).0)?;
        let inputs = self.nodes[&stage].inputs.iter().enumerate().filter(|(_, it)| !it.removed);
        let port = find_port(path, "input", inputs.map(|(port, it)| (port, it.name)))?;
        Ok(PortId { stage, port })
    }
}

/// `path` is `stage.port`, or `stage` if it has just one port on that side.
fn find_port(
    path: &str,
    side: &str,
    ports: impl Iterator<Item = (usize, PortName)> + Clone,
) -> Result<usize, Fault> {
    let (stage, wanted) = split_port(path);
    let found = match wanted.map(split_member) {
        Some((field, member)) => {
            ports.clone().find(|(_, name)| name.member == member && name.field == field)
        }
        None => ports.clone().next().filter(|_| ports.clone().nth(1).is_none()),
    };
    found.map(|(port, _)| port).ok_or_else(|| {
        let names: Vec<_> = ports.map(|(_, name)| name.to_string()).collect();
        let choice = match names.as_slice() {
            [] => format!("the stage has no {side}s"),
            _ => format!("its {side}s are `{}`", names.join("`, `")),
        };
        match wanted {
            Some(port) => Fault::of_port(stage, port, format!("no such {side}; {choice}")),
            None => Fault::of_stage(stage, format!("name the {side}; {choice}")),
        }
    })
}

/// The field of `field` or `field[member]`, and the member.
fn split_member(port: &str) -> (&str, Option<usize>) {
    let parts = port.strip_suffix(']').and_then(|rest| rest.split_once('['));
    let parts = parts.and_then(|(field, member)| Some((field, Some(member.parse().ok()?))));
    parts.unwrap_or((port, None))
}
