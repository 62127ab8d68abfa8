//! Finds the origins of each input that goes by event time, and which of them need a tagger.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::spec::Spec;
use super::unit::{Assembly, PortName, Unit};
use crate::config::Link;
use crate::config::document::outline::ERRORS;
use crate::stages::event_time::Origin;
use crate::stages::window::time;

/// An input of a stage that goes by event time.
pub(super) struct TimedInput {
    stage: String,
    input: String,
    /// By port.
    origins: BTreeMap<PortName, Origin>,
    is_tagged: bool,
}

impl TimedInput {
    /// Its ports that need a tagger, each with the stage that it is of.
    pub fn tagged(&self) -> impl Iterator<Item = (&PortName, &Origin)> {
        self.origins.iter().filter(|_| self.is_tagged)
    }
}

struct Links<'a> {
    spec: &'a Spec,
    units: &'a BTreeMap<String, Unit>,
    into: BTreeMap<&'a str, Vec<&'a Link>>,
    out_of: BTreeMap<&'a str, Vec<&'a Link>>,
}

/// Of the hub that tags a port's records.
pub(super) fn tag_name(port: &PortName) -> String {
    format!("{}#tag", port.replace(['.', '/'], ":"))
}

/// Also notes in `new` which sources' parts are followed.
pub(super) fn find(spec: &Spec, new: &mut Assembly) -> Vec<TimedInput> {
    let timed = new.units.iter().map(|(name, unit)| (name, unit.timing.timeline.inputs()));
    let timed: Vec<_> = timed.filter(|(_, inputs)| !inputs.is_empty()).collect();
    let (into, out_of) = Default::default();
    let mut links = Links { spec, units: &new.units, into, out_of };
    for link in new.outline.links.iter().filter(|_| !timed.is_empty()) {
        links.into.entry(&link.to).or_default().push(link);
        links.out_of.entry(&link.from).or_default().push(link);
    }
    let mut all = Vec::new();
    for (stage, inputs) in timed {
        let mut inputs: Vec<_> =
            inputs.iter().map(|(input, _)| links.trace(stage, input)).collect();
        // One side of a join may have to wait for the other.
        let ports: BTreeSet<_> = inputs.iter().flat_map(|it| it.origins.keys().cloned()).collect();
        inputs.iter_mut().for_each(|input| input.is_tagged |= ports.len() > 1);
        all.extend(inputs);
    }
    let with_parts = all.iter().flat_map(TimedInput::tagged).filter(|it| it.1.parts.is_some());
    new.followed =
        with_parts.map(|(_, it)| (it.name.clone(), links.ignores_order(&it.name))).collect();
    all
}

/// Makes the plans, once the taggers are among the hubs.
pub(super) fn plan(inputs: Vec<TimedInput>, new: &mut Assembly) {
    for TimedInput { stage, input, origins, is_tagged } in inputs {
        let tag = |port: &PortName| {
            new.hubs.get(&tag_name(port))?.timing.tag.clone().filter(|_| is_tagged)
        };
        let plan = origins.into_iter().map(|(port, origin)| Origin { tag: tag(&port), ..origin });
        new.plans.push((stage, input, plan.collect()));
    }
}

impl Assembly {
    /// Has the stages whose origins it changes close nothing until they follow a plan again.
    pub fn announce_plans(&self) {
        for (stage, input, plan) in &self.plans {
            self.units[stage].timing.timeline.announce(input, plan);
        }
    }

    /// Has the stages that are `chosen` go by its plans from now on.
    pub fn follow_plans(&self, chosen: impl Fn(&str) -> bool) {
        for (stage, input, plan) in self.plans.iter().filter(|(stage, ..)| chosen(stage)) {
            self.units[stage].timing.timeline.set_plan(input, plan.clone());
        }
        for (name, unit) in &self.units {
            // To mark records for no one does no harm.
            let may_merge = self.followed.get(name);
            if let Some(parts) =
                unit.timing.streams.as_ref().filter(|_| may_merge.is_some() || chosen(name))
            {
                parts.follow(may_merge.is_some(), may_merge == Some(&true));
            }
        }
    }
}

impl<'a> Links<'a> {
    fn all_into(&self, stage: &str) -> impl Iterator<Item = &'a Link> {
        self.into.get(stage).into_iter().flatten().copied()
    }

    fn is_to_a_table(&self, link: &Link) -> bool {
        self.units[&link.to].timing.tables.contains(&link.input)
    }

    fn trace(&self, stage: &str, input: &str) -> TimedInput {
        let mut due: Vec<_> = self.all_into(stage).filter(|link| link.input == input).collect();
        let (mut origins, mut passed, mut is_reordered) = (BTreeMap::new(), BTreeSet::new(), false);
        while let Some(link) = due.pop() {
            let (name, unit) = (&link.from, &self.units[&link.from]);
            // Only records have an origin.
            let takes_others = unit.inputs.iter().any(|(it, _)| unit.item_types.contains_key(it));
            let has_no_order = unit.timing.disorder == Some(Duration::MAX);
            let is_origin =
                unit.inputs.is_empty() || unit.timing.disorder.is_some() || takes_others;
            // There is no end to wait for, so the marks that it passes on are the best guide.
            let origin = is_origin.then(|| self.origin(link, takes_others));
            if let Some(origin) = origin.filter(|it| !(has_no_order && it.is_live && !takes_others))
            {
                for port in unit.ports_of(&link.output) {
                    is_reordered |= origins.insert(port.clone(), origin.clone()).is_some();
                }
            } else if passed.insert(name) {
                is_reordered |= unit.timing.reorders;
                due.extend(self.all_into(name).filter(|link| !self.is_to_a_table(link)));
            } else {
                is_reordered = true;
            }
        }
        let is_plain = |origin: &Origin| {
            origin.parts.is_none() && origin.disorder.is_some() && !origin.sends_watermarks
        };
        let is_tagged = is_reordered || origins.len() > 1 || !origins.values().all(is_plain);
        TimedInput { stage: stage.to_owned(), input: input.to_owned(), origins, is_tagged }
    }

    fn origin(&self, link: &'a Link, takes_others: bool) -> Origin {
        let timing = &self.units[&link.from].timing;
        let (mut is_live, mut valves, mut streams) = (false, Vec::new(), 0);
        let mut holders = Vec::new();
        for (name, is_a_table) in self.above(&link.from) {
            let unit = &self.units[name];
            if !unit.inputs.is_empty() {
                let timeline = &unit.timing.timeline;
                holders.extend(
                    (!is_a_table && !timeline.inputs().is_empty()).then(|| timeline.holder()),
                );
                continue;
            }
            let is_auxiliary =
                || self.spec.stages.iter().any(|it| it.name == name && it.options.auxiliary);
            is_live |= !is_a_table && (!unit.has_end || is_auxiliary());
            streams += usize::from(!is_a_table) * if unit.timing.streams.is_some() { 2 } else { 1 };
            valves.extend(unit.timing.valve.clone().map(|valve| (valve, !self.is_awaited(name))));
        }
        let disorder = timing.disorder.unwrap_or_default();
        let has_no_order = disorder == Duration::MAX || (takes_others && streams > 1);
        Origin {
            name: link.from.clone(),
            tag: None,
            parts: timing.streams.clone().filter(|_| link.output != ERRORS),
            is_live,
            disorder: if has_no_order { is_live.then_some(0) } else { Some(time::nanos(disorder)) },
            sends_watermarks: timing.sends_watermarks,
            holders,
            valves,
        }
    }

    /// A stage and those above it, each with whether it is so by way of a table.
    fn above(&self, stage: &'a str) -> BTreeSet<(&'a str, bool)> {
        let (mut due, mut seen) = (vec![(stage, false)], BTreeSet::from([(stage, false)]));
        while let Some((stage, is_a_table)) = due.pop() {
            let above =
                self.all_into(stage).map(|it| (&*it.from, is_a_table || self.is_to_a_table(it)));
            due.extend(above.filter(|it| seen.insert(*it)));
        }
        seen
    }

    /// The links below a stage, as far as `goes_on` says.
    fn below(&self, stage: &str, goes_on: impl Fn(&Link) -> bool) -> Vec<&'a Link> {
        let out_of = |stage: &str| self.out_of.get(stage).into_iter().flatten().copied();
        let (mut due, mut seen, mut all) =
            (Vec::from_iter(out_of(stage)), BTreeSet::new(), Vec::new());
        while let Some(link) = due.pop() {
            all.push(link);
            if goes_on(link) && seen.insert(&link.to) {
                due.extend(out_of(&link.to));
            }
        }
        all
    }

    /// Whether a stage may wait for this source while it holds another up, so that to hold this one
    /// back could stop both.
    fn is_awaited(&self, source: &str) -> bool {
        self.below(source, |_| true).into_iter().any(|link| {
            let timing = &self.units[&link.to].timing;
            self.is_to_a_table(link) || (timing.waits && timing.tables.is_empty())
        })
    }

    /// Whether a source's records reach only stages that go by their time, through stateless ones.
    fn ignores_order(&self, source: &str) -> bool {
        let passes_on = |link: &Link| {
            let is_stateless =
                self.spec.stages.iter().any(|it| it.name == link.to && it.info.is_stateless);
            let unit = &self.units[&link.to];
            let looks_up = !unit.timing.tables.is_empty() && !self.is_to_a_table(link);
            link.output != ERRORS && !unit.outputs.is_empty() && (is_stateless || looks_up)
        };
        self.below(source, passes_on).into_iter().all(|link| {
            let is_timed = || {
                self.units[&link.to].timing.timeline.inputs().contains(&(link.input.clone(), false))
            };
            link.output == ERRORS || passes_on(link) || is_timed()
        })
    }
}
