//! Which stages checkpoints pass through, and what makes that valid.

use std::collections::BTreeMap;

use futures::future::BoxFuture;

use super::{Draft, Node, NodeKind, Topology};
use crate::engine::error::{BoxError, Fault};
use crate::engine::stage::{Hook, Layout, Role};

/// The saved states of one pipeline's stages, by [key](Topology::state_key).
pub(crate) type States = BTreeMap<String, Vec<u8>>;

/// New states by key. `None` deletes one.
pub(crate) type StateChanges = Vec<(String, Option<Vec<u8>>)>;

/// Where one pipeline keeps its stages' states, under a name that one run at a time may hold.
pub(crate) trait StateStore: Send + Sync {
    /// Takes the name for this run, and gives its states.
    fn claim(&self) -> BoxFuture<'_, Result<States, BoxError>>;

    /// Makes all the changes durable, or none. Even with none, it fails if the name has been lost.
    fn save(&self, changes: StateChanges, waits_out: bool) -> BoxFuture<'_, Result<(), BoxError>>;

    /// Frees the name, even if the future is dropped.
    fn release(&self) -> BoxFuture<'static, ()>;
}

/// Given which of a node's inputs carry checkpoints, says why they must not.
type InputRule = fn(&[bool]) -> Option<&'static str>;

/// How a node treats checkpoints.
#[derive(Clone, Copy, Default)]
pub(crate) struct Checkpointing {
    /// It is a source that acts on commits.
    pub acknowledges: bool,
    /// It resumes from saved state.
    pub saves: bool,
    /// It has an `on_rewind`.
    pub rewinds: bool,
    /// What it sends may come of items that were committed long ago.
    pub sends_old_items: bool,
    /// Why checkpoints must not pass it.
    pub objection: Option<&'static str>,
    pub input_rule: Option<InputRule>,
    /// Checkpoints pass through it. Once true it stays so, whatever edits do upstream.
    pub takes_part: bool,
}

impl Checkpointing {
    pub fn of(layout: &Layout) -> Self {
        let has = |hook| layout.hooks.contains(&hook);
        let has_field = |wanted: fn(Role) -> bool| layout.fields.iter().any(|f| wanted(f.role));
        let may_hold =
            has(Hook::Finish) || has_field(|role| matches!(role, Role::Feed { .. } | Role::Timer));
        let objection = if has(Hook::Checkpoint) {
            None
        } else if has(Hook::Commit) || has(Hook::Restore) {
            Some("it has `on_commit` or `on_restore` but no `on_checkpoint`")
        } else if may_hold && !has(Hook::Holds) {
            Some(
                "it may hold items and does not say how it treats checkpoints. A stage of your \
                 own needs `on_checkpoint = method` or `checkpoints = holds`",
            )
        } else {
            None
        };
        let is_source = !has_field(|role| matches!(role, Role::Pushed { .. }));
        let acknowledges = is_source && has(Hook::Commit);
        Self {
            acknowledges,
            saves: has(Hook::Restore),
            rewinds: has(Hook::Rewind),
            objection,
            ..Self::default()
        }
    }
}

impl Topology {
    /// A stage's name, and the count of each set of replicas around it, on which its keys depend.
    pub fn state_key(&self, node: &Node) -> String {
        let sets = self.replicas.iter().filter(|(name, _)| node.is_part_of(name));
        sets.fold(node.name.clone(), |key, (_, set)| format!("{key}.of{}", set.count))
    }
}

impl Draft {
    /// Marks the stages at and below those that acknowledge or save, and finds their faults.
    pub fn plan_checkpoints(&mut self, has_store: bool, faults: &mut Vec<Fault>) {
        let nodes = &mut self.topology.nodes;
        let is_root = |Checkpointing { acknowledges, saves, takes_part, .. }| {
            acknowledges || takes_part || (saves && has_store)
        };
        let roots = nodes.iter().filter(|(_, node)| is_root(node.checkpointing));
        let mut stack: Vec<_> = roots.map(|(&id, _)| (id, true)).collect();
        while let Some((id, is_root)) = stack.pop() {
            let Some(node) = nodes.get_mut(&id) else { continue };
            if !std::mem::replace(&mut node.checkpointing.takes_part, true) || is_root {
                stack.extend(node.successors().map(|id| (id, false)));
            }
        }
        for node in nodes.values().filter(|node| node.checkpointing.takes_part) {
            let mut pulled = node.inputs.iter().filter(|input| input.pulled);
            let pulls = node.kind != NodeKind::Receiver
                && pulled.any(|i| i.from.is_some_and(|o| nodes[&o.stage].checkpointing.takes_part));
            let sources = node.inputs.iter().map(|input| input.from.map(|o| &nodes[&o.stage]));
            let carrying: Vec<_> =
                sources.map(|from| from.is_some_and(|n| n.checkpointing.takes_part)).collect();
            let objections = [
                node.checkpointing.objection,
                node.checkpointing.input_rule.and_then(|rule| rule(&carrying)),
                pulls.then_some("they do not travel on its pulled input"),
                (node.checkpointing.saves && !has_store).then_some(
                    "it saves state, and the pipeline has no store. Set up `checkpoints`",
                ),
            ];
            let fault =
                |why| Fault::of_stage(&node.name, format!("checkpoints must pass it, but {why}"));
            faults.extend(objections.into_iter().flatten().map(fault));
        }
    }

    /// Refuses saved state that no stage would take, since its stage would start from nothing.
    pub fn check_states(&self, states: &States, faults: &mut Vec<Fault>) {
        let saving = self.topology.nodes.values().filter(|node| node.checkpointing.saves);
        let keys: Vec<_> = saving.map(|node| self.topology.state_key(node)).collect();
        faults.extend(states.keys().filter(|key| !keys.contains(key)).map(|key| {
            // A file's stage that has gone is no longer among the opaque ones.
            let is_inner = |inner: &str| inner.contains('#') && !self.topology.opaque.is_empty();
            let key = key.rsplit_once('/').filter(|it| is_inner(it.1)).map_or(&**key, |it| it.0);
            Fault::of_pipeline(format!(
                "the store has state for `{key}`, which no stage would resume. Give the stage its \
                 old name and count of replicas, or begin anew under another checkpoint name"
            ))
        }));
    }
}
