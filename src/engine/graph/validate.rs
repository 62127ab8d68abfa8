//! One pass that finds every fault in what a draft has added or changed.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;

use futures::FutureExt;

use super::topology::PortName;
use super::{Body, Draft, Node, Settings, Topology};
use crate::engine::error::{Error, Fault};
use crate::engine::stage::{Call, Hook};
use crate::engine::state::{Lifetime, Storage};

impl Draft {
    /// The faults of the graph's shape and settings.
    pub fn check(&mut self) -> Vec<Fault> {
        self.resolve_named_links();
        let mut faults = std::mem::take(&mut self.faults);
        check_settings(&self.settings, &mut faults);
        self.topology.check_names(&mut faults);
        self.topology.check_claims(&mut faults);
        self.topology.nodes.changed().for_each(|(_, node)| check_node(node, &mut faults));
        faults
    }

    /// The faults that the stages find in themselves, by `on_validate`.
    pub async fn ask_stages(&mut self) -> Vec<Fault> {
        let mut faults = Vec::new();
        for (id, body) in &mut self.bodies {
            let name = &self.topology.nodes[id].name;
            if let Err(error) = call_hook(body, name, Hook::Validate).await {
                faults.push(error.as_fault());
            }
        }
        faults
    }

    /// Has each new stage take what it needs from outside, by `on_open`. No item has moved for it.
    pub async fn open_stages(&mut self, storage: &Storage) -> Result<(), Error> {
        // A run that is a second owner must be refused before it has touched anything.
        let mut bodies: Vec<_> = self.bodies.iter_mut().collect();
        bodies.sort_by_key(|(id, _)| self.topology.nodes[id].claim.is_none());
        for (id, body) in bodies {
            let node = &self.topology.nodes[id];
            if let Body::Stage(stage, _) = body
                && node.checkpointing.lifetime > Lifetime::Run
                && !node.checkpointing.starts_afresh
                && stage.layout().hooks.contains(&Hook::Open)
                && let Some(context) = stage.context()
            {
                let state = storage.get(&self.topology.state_key(node));
                context.saved_state = state.filter(|it| it.is_for(&node.checkpointing.about));
            }
            call_hook(body, &node.name, Hook::Open).await?;
        }
        Ok(())
    }
}

impl Topology {
    fn check_names(&self, faults: &mut Vec<Fault>) {
        let mut refuse = |name| faults.push(Fault::of_stage(name, "two stages have this name"));
        for (name, &count) in self.composites.changed() {
            if count > 1 || self.find_running(name).is_some() {
                refuse(name);
            }
        }
        let mut names = BTreeSet::new();
        for (_, Node { name, .. }) in self.added() {
            let is_taken = self.composites.contains_key(name) || self.find_running(name).is_some();
            if !names.insert(name) || is_taken {
                refuse(name);
            }
        }
    }

    fn check_claims(&self, faults: &mut Vec<Fault>) {
        let mut claims = BTreeMap::new();
        for (_, node) in self.added() {
            let Some(claim) = &node.claim else { continue };
            let running = || self.nodes.get(self.claims.get(claim)?);
            if let Some(Node { name, .. }) = claims.insert(claim, node).or_else(running) {
                faults.push(Fault::of_stage(&node.name, format!("`{name}` is {} too", claim.0)));
            }
        }
    }
}

async fn call_hook(body: &mut Body, name: &str, hook: Hook) -> Result<(), Error> {
    let Body::Stage(stage, _) = body else { return Ok(()) };
    match AssertUnwindSafe(stage.run(Call::Hook(hook))).catch_unwind().await {
        Ok(result) => result.map_err(|error| Error::failed(name, error.into_inner())),
        Err(panic) => Err(Error::panicked(name, &*panic)),
    }
}

fn check_settings(settings: &Settings, faults: &mut Vec<Fault>) {
    if settings.checkpoint_interval.is_zero() {
        faults.push(Fault::of_pipeline("the `checkpoint_interval` must be more than zero"));
    }
    for (name, value) in [("capacity", settings.capacity), ("loop_limit", settings.loop_limit)] {
        if value == 0 {
            faults.push(Fault::of_pipeline(format!("the pipeline's `{name}` must be at least 1")));
        }
    }
}

fn check_node(node: &Node, faults: &mut Vec<Fault>) {
    faults.extend(node.faults.iter().map(|message| Fault::of_stage(&node.name, message)));
    let mut at_port = |port: PortName, message| {
        faults.push(Fault::of_port(&node.name, &port.to_string(), message))
    };
    for input in node.inputs.iter().filter(|input| input.from.is_none() && !input.removed) {
        at_port(input.name, "this input is not connected");
    }
    for output in node.outputs.iter().filter(|output| !output.removed) {
        if output.to.is_none() && !output.optional {
            at_port(output.name, "this output is not connected");
        }
        if output.capacity == Some(0) {
            at_port(output.name, "`capacity` must be at least 1");
        }
    }
    if let Some(setup) = node.thread_setup.as_ref().filter(|_| !node.live) {
        let is_stage = matches!(node.kind, super::NodeKind::Stage { .. });
        let refusal = if is_stage && node.placement == crate::Placement::Thread {
            setup.check().err()
        } else {
            Some("only a stage that is placed on a `Thread` can be `scheduled`".into())
        };
        faults.extend(refusal.map(|why| Fault::of_stage(&node.name, why)));
    }
    if node.keeps_open && node.inputs.iter().all(|input| input.pulled) {
        faults.push(Fault::of_stage(&node.name, "`keep_open` needs a stage with a pushed input"));
    }
    if node.auxiliary && node.inputs.iter().any(|input| !input.pulled) {
        let message = "only a source can be `auxiliary`, and this stage has a pushed input";
        faults.push(Fault::of_stage(&node.name, message));
    }
}
