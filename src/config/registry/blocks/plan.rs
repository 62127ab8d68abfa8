//! Finding the line of stages below each reader, and what its threads are to do for them.

use std::sync::Arc;

use super::offer::{AnyStep, Offer, Terms, Work};
use crate::Configure;
use crate::config::registry::options::{Fusion, PipelineSettings};
use crate::engine::graph::{Node, Topology};
use crate::record::Text;
use crate::script::ir::FieldSet;
use crate::sync::{AtomicU64, Mutex};

/// The most records in a segment, which is what a tap costs.
const LONGEST: usize = 1024;

/// The stages below a reader, each of which gets all that the one before it sends, and nothing else.
#[derive(Clone, Default)]
pub(crate) struct Chain {
    line: Arc<Mutex<Option<Line>>>,
    /// It stands for the reader, whose time it collects.
    pub reader: Offer,
}

struct Line {
    offers: Vec<Offer>,
    longest: usize,
    plan: Option<Arc<Plan>>,
}

/// For as many stages of a chain as had made their offers.
pub(super) struct Plan {
    pub reader: Offer,
    pub steps: Vec<Offer>,
    /// The stage behind them, if that takes something other than records.
    pub end: Option<Offer>,
    /// The fields that the steps and the end depend on, unless that is all.
    pub wanted: Option<Vec<Text>>,
    /// How many of the first steps change no record.
    pub filters: usize,
    /// The fields that those depend on, unless that is all.
    pub tested: Option<Vec<Text>>,
    pub longest: usize,
    /// What the last job cost, in time or in as much of its memory. 0 before the first.
    pub nanos_per_kib: AtomicU64,
    /// Copies of the steps that no job has, with what they have cached.
    pub spare: Mutex<Vec<Vec<Box<dyn AnyStep>>>>,
}

impl Chain {
    pub fn post_at(&self, reader: &impl Configure) {
        let note = Arc::new(self.clone());
        reader.stage_ref().change(|node| node.note = Some(note));
    }

    /// `None` if the reader is to do all by itself.
    pub(super) fn plan(&self) -> Option<Arc<Plan>> {
        let mut line = self.line.lock();
        let Line { offers, longest, plan } = line.as_mut()?;
        let is_whole = |plan: &mut Arc<Plan>| {
            plan.end.is_some() || offers.get(plan.steps.len()).is_none_or(|next| !next.is_made())
        };
        plan.take_if(|plan| !is_whole(plan));
        Some(Arc::clone(
            plan.get_or_insert_with(|| Plan::new(&self.reader, offers, *longest).into()),
        ))
    }
}

impl Plan {
    fn new(reader: &Offer, offers: &[Offer], longest: usize) -> Self {
        let is_a_step = |it: &&Offer| matches!(it.terms(), Some(Terms { work: Work::Step(_), .. }));
        let steps: Vec<_> = offers.iter().take_while(is_a_step).cloned().collect();
        let end = offers.get(steps.len()).filter(|it| it.is_made() && !is_a_step(it)).cloned();
        let terms = || steps.iter().filter_map(Offer::terms);
        let needed_before = |steps: usize, last: FieldSet| {
            let needed = Vec::from_iter(terms().take(steps)).iter().rfold(last, |after, terms| {
                let mut needed = if terms.passes_fields { after } else { FieldSet::default() };
                needed.add(&terms.reads);
                needed
            });
            (!needed.is_open).then(|| Vec::from_iter(needed.named))
        };
        let last = end.as_ref().and_then(Offer::terms).map(|terms| terms.reads.clone());
        let wanted = needed_before(steps.len(), last.unwrap_or_else(FieldSet::all));
        let filters = terms().take_while(|terms| !terms.changes_records).count();
        let tested = needed_before(filters, FieldSet::default());
        let (reader, (nanos_per_kib, spare)) = (reader.clone(), Default::default());
        Self { reader, steps, end, wanted, filters, tested, longest, nanos_per_kib, spare }
    }

    /// Lends `work` a copy of each step.
    pub fn with_steps<T>(&self, work: impl FnOnce(&mut [Box<dyn AnyStep>]) -> T) -> T {
        let copy = |offer: &Offer| match &offer.terms()?.work {
            Work::Step(step) => Some(step.lock().copy()),
            Work::Look | Work::Encode(_) => None,
        };
        let spare = self.spare.lock().pop();
        let mut steps = spare.unwrap_or_else(|| self.steps.iter().filter_map(copy).collect());
        let result = work(&mut steps);
        self.spare.lock().push(steps);
        result
    }
}

fn note_of<T: 'static>(node: &Node) -> Option<&T> {
    node.note.as_ref()?.downcast_ref()
}

/// Tells each reader which stages are below it.
pub(crate) fn plan(topology: &Topology, settings: &PipelineSettings) {
    if settings.fusion == Fusion::Off {
        return plan_nothing(topology);
    }
    for (_, mut node) in topology.nodes.iter() {
        let Some(chain) = note_of::<Chain>(node) else { continue };
        let (mut offers, mut longest) = (Vec::new(), LONGEST);
        while let Some(output) = node.outputs.first() {
            longest = output.capacity.or(settings.capacity).map_or(longest, |it| it.min(longest));
            let Some(to) = output.to.filter(|to| to.port == 0) else { break };
            node = &topology.nodes[&to.stage];
            let Some(offer) = note_of::<Offer>(node) else { break };
            offers.push(offer.clone());
        }
        *chain.line.lock() = Some(Line { offers, longest: longest.max(1), plan: None });
    }
}

/// Has each stage do all its work itself.
pub(crate) fn plan_nothing(topology: &Topology) {
    let chains = topology.nodes.iter().filter_map(|(_, node)| note_of::<Chain>(node));
    chains.for_each(|chain| *chain.line.lock() = None);
}
