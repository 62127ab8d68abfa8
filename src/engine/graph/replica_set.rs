//! What an edit needs to know about a set of replicas.

use std::ops::RangeInclusive;
use std::panic::RefUnwindSafe;
use std::sync::Arc;

use super::{Draft, Saving, StageId};
use super::{Flow, Pipeline, PortId, ReplicaSet, StageRef, Target};
use crate::engine::error::Fault;
use crate::engine::state::OwnKeys;

/// For the author of a composite whose size edits can change, as [`Flow::replicate`] is.
impl Pipeline {
    /// Says that the composite being built is a set of `count` replicas, named `0`, `1` and so on.
    /// With `bounds`, the count follows the load.
    ///
    /// `resize` is given an edit's pipeline, the set's name, and its old and new counts.
    pub fn declare_replicas(
        &self,
        count: usize,
        bounds: Option<RangeInclusive<usize>>,
        resize: impl Fn(&Self, &str, usize, usize) + Send + Sync + 'static,
    ) {
        let mut draft = self.draft.lock();
        let name = draft.scope.trim_end_matches('/').to_owned();
        if let Some(bounds) = bounds.as_ref().filter(|it| *it.start() == 0 || !it.contains(&count))
        {
            let why = format!("`elastic({bounds:?})` must start at 1 or more, and include {count}");
            draft.faults.push(Fault::of_stage(&name, why));
        }
        let resize = Arc::new(move |draft: &_, name: &_, from, to| {
            resize(&Self::view(draft), name, from, to)
        });
        draft.topology.replicas.insert(name, ReplicaSet { count, bounds, resize });
    }

    /// Has the stages that `build` adds keep only the keys that `is_own`, given their
    /// [hash](crate::extend::stable_hash). Their state then follows a change of the count.
    pub fn keeping_keys<R>(
        &self,
        is_own: impl Fn(u64) -> bool + Clone + Send + Sync + RefUnwindSafe + 'static,
        build: impl FnOnce() -> R,
    ) -> R {
        let first = self.draft.lock().topology.next_id;
        let (built, mut draft) = (build(), self.draft.lock());
        let added: Vec<_> = draft.topology.nodes.range(first..).map(|(&id, _)| id).collect();
        for id in added {
            let it = &mut draft.node(id).checkpointing;
            if matches!(it.saving, Saving::Always | Saving::ByDefault | Saving::Never) {
                let (inner, is_own) = (it.own_keys.take(), is_own.clone());
                let both = move |hash| is_own(hash) && inner.iter().all(|inner| inner.0(hash));
                it.own_keys = Some(OwnKeys(Arc::new(both)));
                (it.about.sharing, it.shared_by) = (Some("key".into()), it.shared_by + 1);
            }
        }
        built
    }

    /// How many replicas the set `name` has.
    pub fn replica_count(&self, name: &str) -> Option<usize> {
        Some(self.draft.lock().topology.replicas.get(name)?.count)
    }

    /// Adds or removes the last replicas of the set `name`, and leaves the others running. They lie
    /// between the groups of ports of its stages `split` and `join`. `build` adds one, given its number.
    pub fn resize_lanes<T, U>(
        &self,
        name: &str,
        from: usize,
        to: usize,
        mut build: impl FnMut(usize, Flow<T>, Target<U>),
    ) {
        let find = |part, of_outputs| {
            let mut draft = self.draft.lock();
            let found = draft.find_group(&format!("{name}/{part}"), of_outputs);
            draft.note(found)
        };
        let Some((split, shares)) = find("split", true) else { return };
        let Some((join, results)) = find("join", false) else { return };
        for index in (to..from).rev() {
            if self.draft.lock().remove_lane(&format!("{name}/{index}"), split, join).is_none() {
                return;
            }
        }
        for index in from..to {
            let mut draft = self.draft.lock();
            let share = draft.add_member(split, shares);
            let end = draft
                .revive_input(join, results.field)
                .unwrap_or_else(|| draft.add_member(join, results));
            drop(draft);
            let stage = |id| StageRef { draft: self.draft.clone(), id };
            let (items, results) = (Flow::new(stage(split), share), Target::new(stage(join), end));
            self.in_scope(&format!("{name}/"), || build(index, items, results));
        }
    }

    pub(crate) fn resize_replicas(&self, name: &str, count: usize) {
        let set = self.draft.lock().topology.replicas.get(name).cloned();
        let refuse = |why: String| self.draft.lock().faults.push(Fault::of_stage(name, why));
        match set {
            None => refuse("there is no such set of replicas".into()),
            Some(_) if count == 0 => refuse("`replicas` must be at least 1".into()),
            Some(ReplicaSet { bounds: Some(bounds), .. }) if !bounds.contains(&count) => {
                refuse(format!("{count} replicas is outside its elastic bounds, {bounds:?}"));
            }
            Some(set) if set.count == count => {}
            Some(set) => {
                (set.resize)(&self.draft, name, set.count, count);
                let replicas = &mut self.draft.lock().topology.replicas;
                replicas.insert(name.to_owned(), ReplicaSet { count, ..set });
            }
        }
    }
}

impl Draft {
    /// Removes the last replica of a set, with its ports on the stages `split` and `join`.
    fn remove_lane(&mut self, replica: &str, split: StageId, join: StageId) -> Option<()> {
        let last = self.topology.nodes[&split].outputs.iter().rfind(|output| !output.removed)?;
        let share = PortId { stage: split, port: last.number };
        let ends = match self.topology.output(share).to {
            // A replica may have no stages at all.
            Some(end) if end.stage == join => vec![end],
            _ => self.remove(replica)?.outputs.iter().filter_map(|out| out.to).collect(),
        };
        self.topology.composites.remove(&replica.to_owned());
        self.remove_output(share);
        ends.into_iter().filter(|end| end.stage == join).for_each(|end| self.remove_input(end));
        Some(())
    }
}
