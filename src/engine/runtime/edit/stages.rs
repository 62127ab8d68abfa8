//! The steps of an edit that concern whole stages.

use std::any::{Any, TypeId, type_name};

use super::Edit;
use crate::engine::error::Fault;
use crate::engine::graph::{Composite, Flow, ItemType, Node, NodeKind, Stage, split_scope};
use crate::engine::runtime::control::Command;
use crate::engine::stage::{Dispatch, Signal};

impl Edit {
    /// Removes a stage, or a composite with all its stages, and leaves its neighbours' ports loose.
    ///
    /// It drains: a source stops, and any other stage sees its inputs end and runs `on_finish`.
    /// What it sends then comes before the items of its consumers' new producers.
    pub fn remove(&self, name: &str) {
        self.draft.lock().remove(name);
    }

    /// Removes a stage or composite, and puts another in its place under the same name.
    ///
    /// Ports are matched by name, or else in order, so the handles that it returns are connected
    /// already. The new stage starts when the old is gone. Its pipes inherit the options of the
    /// old ones; its error policy and placement are its own.
    pub fn replace<C: Composite>(&self, name: &str, stage: C) -> C::Ports {
        self.replace_stage(name, stage)
    }

    /// Like [`replace`](Self::replace), for one with one input and one output, by the stages that
    /// `build` adds. The last of them takes the name, unless it has one. Optional outputs that are
    /// not connected do not count.
    pub fn replace_with<T, U>(&self, name: &str, build: impl FnOnce(Flow<T>) -> Flow<U>)
    where
        T: Send + 'static,
        U: Send + 'static,
    {
        let Some(mut gap) = self.draft.lock().remove(name) else { return };
        if gap.outputs.len() > 1 {
            gap.outputs.retain(|output| output.to.is_some() || !output.optional);
        }
        let ends = self.step(|_| match (gap.inputs.as_slice(), gap.outputs.as_slice()) {
            ([input], [output]) => {
                ItemType::of::<T>().check(name, "takes", input.item).map(|()| (input.from, output))
            }
            _ => Err(Fault::of_stage(name, "`replace_with` needs one input and one output")),
        });
        let Some((from, old_output)) = ends else { return };
        let scope = split_scope(name).0;
        let end = self.in_scope(scope, || build(self.flow(from)));
        if !self.owns(&end) {
            return;
        }
        let mut draft = self.draft.lock();
        draft.succeed(old_output, end.port);
        let is_free = draft.topology.parts_of(name).is_empty();
        let is_unnamed = |node: &&mut Node| {
            !node.live && node.scope == scope && split_scope(&node.name).1.contains('#')
        };
        if let Some(last) = draft.topology.nodes.get_mut(&end.port.stage).filter(is_unnamed)
            && is_free
        {
            last.name = name.to_owned();
        }
    }

    /// Lets a stage that this edit has [replaced](Self::replace) give its state to its successor.
    ///
    /// The old stage then runs no `on_end` or `on_finish`. The order is: its last handler,
    /// `transfer`, its `on_close`, and the new stage's `on_start`.
    pub fn hand_over<Old: Stage, New: Stage>(
        &self,
        name: &str,
        transfer: impl FnOnce(&mut Old, &mut New) + Send + 'static,
    ) {
        let pair = self.step(|draft| {
            let (old, new) = (self.old.find(name)?, draft.topology.find(name)?);
            if old == new {
                return Err(Fault::of_stage(name, "`hand_over` must follow its `replace`"));
            }
            if self.transfers.lock().iter().any(|(earlier, ..)| *earlier == old) {
                return Err(Fault::of_stage(name, "it has two calls of `hand_over`"));
            }
            check_type::<Old>(&self.old.nodes[&old], "old")?;
            check_type::<New>(&draft.topology.nodes[&new], "new")?;
            Ok((old, new))
        });
        let transfer = |old: &mut dyn Dispatch, new: &mut dyn Dispatch| {
            let (old, new): (&mut dyn Any, &mut dyn Any) = (old, new);
            if let (Some(old), Some(new)) = (old.downcast_mut(), new.downcast_mut()) {
                transfer(old, new);
            }
        };
        self.transfers.lock().extend(pair.map(|(old, new)| (old, new, Box::new(transfer) as _)));
    }

    /// Has a stage or composite that this edit has [replaced](Self::replace) start with no state. The
    /// old one drains, as if it were removed.
    pub fn reset_state(&self, name: &str) {
        self.step(|draft| {
            let mut parts = draft.topology.parts_of(name);
            parts.retain(|id| !draft.topology.nodes[id].live);
            parts.iter().for_each(|&id| draft.node(id).checkpointing.starts_afresh = true);
            let why = "`reset_state` must follow its `replace`";
            if parts.is_empty() { Err(Fault::of_stage(name, why)) } else { Ok(()) }
        });
    }

    /// Sets how many copies a set of [replicas](crate::Flow::replicate) has.
    ///
    /// Unordered copies are added or drained, and the others run on. An ordered or keyed set
    /// drains whole and is built again, because its items would go to other copies. State that can
    /// be saved [follows by key](crate::stages::Replicas::sharing_state), or must be
    /// [reset](Self::reset_state).
    pub fn set_replicas(&self, name: &str, count: usize) {
        self.resize_replicas(name, count);
    }

    /// Stops calling the handlers of a stage, or of all in a composite, so its inputs back up. A
    /// shutdown resumes it, and so does its removal.
    pub fn pause(&self, name: &str) {
        self.post(name, |_| Ok(Command::Pause(true)));
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(&self, name: &str) {
        self.post(name, |_| Ok(Command::Pause(false)));
    }

    /// Calls one stage's `#[signal]` handler for `S`, ahead of the items that wait, even if it is
    /// paused or its outputs are full. The message goes no further.
    pub fn notify<S: Signal>(&self, stage: &str, message: S) {
        if self.step(|draft| draft.topology.find(stage)).is_none() {
            return;
        }
        let mut message = Some(message);
        self.post(stage, |node| {
            let message = message.take().filter(|_| node.signals.contains(&TypeId::of::<S>()));
            let unknown = || format!("has no `#[signal]` handler for `{}`", type_name::<S>());
            message.map(|message| Command::Message(Box::new(message))).ok_or_else(unknown)
        });
    }

    /// Sends a command to the stage `name`, or to each stage of that composite.
    fn post(&self, name: &str, mut command: impl FnMut(&Node) -> Result<Command, String>) {
        self.step(|draft| {
            let ids = draft.topology.parts_of(name).into_iter();
            let mut nodes: Vec<_> = ids.map(|id| (id, &draft.topology.nodes[&id])).collect();
            let exists = !nodes.is_empty();
            nodes.retain(|(_, node)| matches!(node.kind, NodeKind::Stage { .. }));
            if nodes.is_empty() {
                let why = "a sender or receiver has no handlers; address its neighbour";
                return Err(Fault::of_stage(
                    name,
                    if exists { why } else { "there is no such stage" },
                ));
            }
            for (id, node) in nodes {
                let command = command(node).map_err(|why| Fault::of_stage(name, why))?;
                self.messages.lock().push((id, command));
            }
            Ok(())
        });
    }
}

fn check_type<S: Stage>(node: &Node, age: &str) -> Result<(), Fault> {
    match node.kind {
        NodeKind::Stage { of_type, .. } if of_type == TypeId::of::<S>() => Ok(()),
        _ => Err(Fault::of_stage(
            &node.name,
            format!("the {age} stage is no `{}`", type_name::<S>()),
        )),
    }
}
