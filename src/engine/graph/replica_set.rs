//! What an edit needs to know about a set of replicas.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::Pipeline;
use crate::engine::error::Fault;

/// Takes an edit's pipeline, the set's name, and its old and new counts.
pub(crate) type Resize = dyn Fn(&Pipeline, &str, usize, usize) + Send + Sync;

#[derive(Clone)]
pub(crate) struct ReplicaSet {
    pub count: usize,
    /// If it has bounds, its count follows its load.
    pub bounds: Option<RangeInclusive<usize>>,
    pub resize: Arc<Resize>,
}

impl Pipeline {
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
                (set.resize)(self, name, set.count, count);
                let replicas = &mut self.draft.lock().topology.replicas;
                replicas.insert(name.to_owned(), ReplicaSet { count, ..set });
            }
        }
    }
}
