//! Which origins the inputs of a stage have. Whoever knows the graph says so, again after an edit.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Parts, Tag};
use crate::extend::Valve;
use crate::stages::window::time::Time;
use crate::sync::{AtomicU64, Mutex, Ordering::Relaxed};

/// A source, or a stage whose results have an order of their own.
#[derive(Clone, Default)]
pub(crate) struct Origin {
    pub name: String,
    /// `None` if it is the only one, and its items come in the order in which they were sent.
    pub tag: Option<Arc<Tag>>,
    pub parts: Option<Parts>,
    /// It may fall silent without an end.
    pub is_live: bool,
    /// How far it may put items out of order that were in order. `None` is without limit.
    pub disorder: Option<Time>,
    /// Those of the sources that it is, or is below, each with whether it may be closed.
    pub valves: Vec<(Valve, bool)>,
}

pub(crate) type Plan = Arc<[Origin]>;

/// What the inputs of one stage share.
#[derive(Clone, Default)]
pub(crate) struct Timeline(Arc<Shared>);

#[derive(Default)]
struct Shared {
    version: AtomicU64,
    inputs: Mutex<BTreeMap<String, TimedInput>>,
}

#[derive(Default)]
struct TimedInput {
    plan: Option<Plan>,
    /// Its stage depends on the order in which items come.
    minds_order: bool,
    laggard: Option<(Time, Origin)>,
}

impl Timeline {
    pub fn add_input(&self, name: &str, minds_order: bool) {
        self.0.inputs.lock().entry(name.to_owned()).or_default().minds_order = minds_order;
    }

    /// Each with whether its stage minds the order of its items.
    pub fn inputs(&self) -> Vec<(String, bool)> {
        self.0.inputs.lock().iter().map(|(name, it)| (name.clone(), it.minds_order)).collect()
    }

    pub fn set_plan(&self, input: &str, plan: Plan) {
        self.0.inputs.lock().entry(input.to_owned()).or_default().plan = Some(plan);
        self.0.version.fetch_add(1, Relaxed);
    }

    #[inline]
    pub(super) fn version(&self) -> u64 {
        self.0.version.load(Relaxed)
    }

    pub(super) fn plan(&self, input: &str) -> Option<Plan> {
        self.0.inputs.lock().get(input)?.plan.clone()
    }

    /// Notes the origin that holds this input up, and gives that of the whole stage.
    pub(super) fn share(&self, input: &str, own: Option<(Time, Origin)>) -> Option<(Time, Origin)> {
        let mut inputs = self.0.inputs.lock();
        inputs.get_mut(input)?.laggard = own;
        inputs.values().filter_map(|it| it.laggard.as_ref()).min_by_key(|it| it.0).cloned()
    }
}
