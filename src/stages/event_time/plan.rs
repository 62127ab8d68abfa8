//! Which origins the inputs of a stage have. Whoever knows the graph says so, again after an edit.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::{Parts, Tag};
use crate::extend::Valve;
use crate::stages::window::time::Time;
use crate::sync::{AtomicBool, AtomicU64, Mutex, Ordering::Relaxed};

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
    /// Its items may run ahead of what is still to come, which only its watermarks tell.
    pub sends_watermarks: bool,
    /// The stages that go by event time which it is, or is below.
    pub holders: Vec<Holder>,
    /// Those of the sources that it is, or is below, each with whether it may be closed.
    pub valves: Vec<(Valve, bool)>,
}

impl Origin {
    pub(super) fn id(&self) -> Option<u16> {
        self.tag.as_ref().map(|tag| tag.id)
    }
}

/// Tells whether a stage has records for which it will send results.
#[derive(Clone)]
pub(crate) struct Holder(Weak<()>);

impl Holder {
    pub(super) fn holds_any(&self) -> bool {
        self.0.strong_count() > 1
    }
}

pub(crate) type Plan = Arc<[Origin]>;

/// What the inputs of one stage share.
#[derive(Clone, Default)]
pub(crate) struct Timeline(Arc<Shared>);

#[derive(Default)]
struct Shared {
    version: AtomicU64,
    has_begun: AtomicBool,
    /// An input has a copy while the stage holds records of it.
    holding: Arc<()>,
    inputs: Mutex<BTreeMap<String, TimedInput>>,
}

#[derive(Default)]
struct TimedInput {
    plan: Option<Plan>,
    /// An edit is under way that gives it other origins.
    is_changing: bool,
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
        self.change(input, |it| (it.plan, it.is_changing) = (Some(plan), false));
    }

    pub fn holder(&self) -> Holder {
        Holder(Arc::downgrade(&self.0.holding))
    }

    pub(super) fn hold(&self) -> Arc<()> {
        Arc::clone(&self.0.holding)
    }

    /// Says that `plan` may be set soon.
    pub fn announce(&self, input: &str, plan: &Plan) {
        let differs = |old: &Plan| !old.iter().map(Origin::id).eq(plan.iter().map(Origin::id));
        self.change(input, |it| it.is_changing = it.plan.as_ref().is_some_and(differs));
    }

    fn change(&self, input: &str, change: impl FnOnce(&mut TimedInput)) {
        change(self.0.inputs.lock().entry(input.to_owned()).or_default());
        self.0.version.fetch_add(1, Relaxed);
    }

    /// Whether this input, or another that has asked, has had an item.
    pub(super) fn has_begun(&self, has_had_one: bool) -> bool {
        self.0.has_begun.fetch_or(has_had_one, Relaxed) || has_had_one
    }

    #[inline]
    pub(super) fn version(&self) -> u64 {
        self.0.version.load(Relaxed)
    }

    /// With whether it is about to change.
    pub(super) fn plan(&self, input: &str) -> Option<(Plan, bool)> {
        self.0.inputs.lock().get(input).and_then(|it| Some((it.plan.clone()?, it.is_changing)))
    }

    /// Notes the origin that holds this input up, and gives that of the whole stage.
    pub(super) fn share(&self, input: &str, own: Option<(Time, Origin)>) -> Option<(Time, Origin)> {
        let mut inputs = self.0.inputs.lock();
        inputs.get_mut(input)?.laggard = own;
        inputs.values().filter_map(|it| it.laggard.as_ref()).min_by_key(|it| it.0).cloned()
    }
}
