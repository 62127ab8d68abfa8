//! The names of stages and ports: making them, checking them, and looking them up.

use std::collections::BTreeSet;

use super::{Draft, Node, PortId, StageId, Topology};
use crate::engine::error::{Error, Fault};

/// The stage of `stage` or `stage.port`, and the port.
pub fn split_port(path: &str) -> (&str, Option<&str>) {
    path.split_once('.').map_or((path, None), |(stage, port)| (stage, Some(port)))
}

impl Draft {
    /// `map#1`, `map#2` and so on, counted per kind within each composite.
    pub fn unused_name(&mut self, kind: &str) -> String {
        let count = self.topology.unnamed.entry(format!("{}{kind}", self.scope)).or_default();
        *count += 1;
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
        [name].into_iter().chain(outer).find(|it| self.opaque.contains(*it)).unwrap_or(name)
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
        let found = self.nodes.iter().find(|(_, node)| node.name == name);
        found.map(|(&id, _)| id).ok_or_else(|| Fault::of_stage(name, "there is no such stage"))
    }

    pub fn find_output(&self, path: &str) -> Result<PortId, Fault> {
        self.find_port(path, "output", |node| {
            node.outputs.iter().map(|o| (!o.removed).then_some(&*o.name)).collect()
        })
    }

    pub fn find_input(&self, path: &str) -> Result<PortId, Fault> {
        self.find_port(path, "input", |node| {
            node.inputs.iter().map(|i| (!i.removed).then_some(&*i.name)).collect()
        })
    }

    /// `path` is `stage.port`, or `stage` if it has just one port on that side.
    fn find_port(
        &self,
        path: &str,
        side: &str,
        names: impl Fn(&Node) -> Vec<Option<&str>>,
    ) -> Result<PortId, Fault> {
        let (name, wanted) = split_port(path);
        let stage = self.find(name)?;
        let ports = names(&self.nodes[&stage]);
        let names: Vec<_> = ports.iter().flatten().copied().collect();
        let name_to_find = wanted.or_else(|| names.first().copied().filter(|_| names.len() == 1));
        let port = ports.iter().position(|name| name.is_some() && *name == name_to_find);
        port.map(|port| PortId { stage, port }).ok_or_else(|| {
            let choice = match names.as_slice() {
                [] => format!("the stage has no {side}s"),
                _ => format!("its {side}s are `{}`", names.join("`, `")),
            };
            match wanted {
                Some(port) => Fault::of_port(name, port, format!("no such {side}; {choice}")),
                None => Fault::of_stage(name, format!("name the {side}; {choice}")),
            }
        })
    }
}
