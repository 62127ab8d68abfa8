//! A plan's stages, with what their place in the graph allows.

use std::ops::Deref;

use super::Plan;
use super::facts::Facts;
use crate::config::{Error, PipelineFile};
use crate::extend::{HashMap, HashSet};
use crate::record::Value;

pub(super) struct Graph {
    pub stages: Vec<Stage>,
    /// Each stage that is in no cycle, after those that read it.
    pub backwards: Vec<usize>,
}

pub(super) struct Stage {
    facts: Facts,
    pub producers: Vec<usize>,
    /// Each with the output that it reads. Those of `errors` are left out.
    pub consumers: Vec<(String, usize)>,
    pub has_errors_read: bool,
    /// A test expects its records, or it is being explored and nothing reads it yet.
    pub is_watched: bool,
    /// It may be moved, changed or removed, as far as its role allows.
    pub is_free: bool,
    /// Its pipes may be what lets the branches of a fork wait for each other.
    pub is_in_diamond: bool,
    /// The same for the pipes of its outputs alone, or they are in a cycle.
    pub needs_its_room: bool,
    /// If it ran further ahead, it might fail on a record that a `take` now spares it.
    pub is_stopped_early: bool,
}

impl Deref for Stage {
    type Target = Facts;

    fn deref(&self) -> &Facts {
        &self.facts
    }
}

impl Stage {
    /// Whether its work may go, or be done by a neighbour.
    pub fn is_removable(&self) -> bool {
        self.is_free
            && !(self.has_errors_read || self.has_capacity || self.is_in_diamond)
            && self.producers.len() == 1
    }
}

impl Graph {
    pub fn of(plan: &Plan) -> Result<Self, Error> {
        let (all, outline) = (plan.registry.facts(&plan.file)?, &plan.outline);
        let index: HashMap<_, _> =
            outline.stages.iter().map(|stage| &stage.name).zip(0..).collect();
        let (mut next, mut previous) = (vec![Vec::new(); all.len()], vec![Vec::new(); all.len()]);
        let mut ports = vec![Vec::new(); all.len()];
        for link in &outline.links {
            let (from, to): (usize, usize) = (index[&link.from], index[&link.to]);
            next[from].push(to);
            previous[to].push(from);
            ports[from].push((link.output.clone(), to));
        }
        let after_fork = reached(&next, |at| next[at].len() > 1);
        let before_join = reached(&previous, |at| previous[at].len() > 1);
        let before_take = reached(&previous, |at| all[at].type_name == "take");
        let mut backwards = peeled(&previous, &next);
        let mut is_placed = vec![false; all.len()];
        backwards.iter().for_each(|&at| is_placed[at] = true);
        let before_cycles = peeled(&next, &previous).into_iter().rev().filter(|&at| !is_placed[at]);
        backwards.extend(before_cycles);
        backwards.iter().for_each(|&at| is_placed[at] = true);
        let expected = expected_by_tests(&plan.file);
        let has_fixed_inputs: Vec<_> =
            all.iter().map(|it| has_fixed_inputs(&plan.file, it)).collect();
        let stage = |(at, (facts, ports)): (usize, (Facts, Vec<(String, usize)>))| {
            let (errors, consumers): (Vec<_>, Vec<_>) =
                ports.into_iter().partition(|(port, _)| port == "errors");
            let outputs = &outline.stages[at].outputs;
            let is_expected = |port: &str| expected.contains(&format!("{}.{port}", facts.name));
            let is_watched = expected.contains(&facts.name)
                || outputs.iter().any(|port| is_expected(port))
                || is_expected("out")
                || (consumers.is_empty() && !outputs.is_empty());
            Stage {
                has_errors_read: !errors.is_empty() || is_expected("errors"),
                is_watched,
                is_free: facts.is_editable
                    && is_placed[at]
                    && !(facts.has_other_options || is_watched)
                    && consumers.iter().all(|&(_, to)| has_fixed_inputs[to]),
                is_in_diamond: after_fork[at] && before_join[at],
                needs_its_room: !is_placed[at]
                    || (before_join[at] && (after_fork[at] || next[at].len() > 1)),
                is_stopped_early: before_take[at],
                producers: previous[at].clone(),
                consumers,
                facts,
            }
        };
        let stages = all.into_iter().zip(ports).enumerate().map(stage).collect();
        Ok(Self { stages, backwards })
    }

    /// The longest lines of free stages that fit, in which each feeds only the next, and alone.
    pub fn chains(&self, fits: impl Fn(&Stage) -> bool) -> Vec<Vec<&Stage>> {
        let is_member = |at: usize| self.stages[at].is_free && fits(&self.stages[at]);
        let successor = |&at: &usize| match self.stages[at].consumers[..] {
            [(_, to)] if is_member(to) && self.stages[to].producers.len() == 1 => Some(to),
            _ => None,
        };
        let members = (0..self.stages.len()).filter(|&at| is_member(at));
        let followers: HashSet<_> = members.clone().filter_map(|at| successor(&at)).collect();
        let chain = |head| std::iter::successors(Some(head), successor).map(|at| &self.stages[at]);
        members.filter(|at| !followers.contains(at)).map(|head| chain(head).collect()).collect()
    }
}

/// Whether each stage is one or more steps from one that `is_start`.
fn reached(steps: &[Vec<usize>], is_start: impl Fn(usize) -> bool) -> Vec<bool> {
    let mut seen = vec![false; steps.len()];
    let mut due: Vec<_> = (0..steps.len()).filter(|&at| is_start(at)).collect();
    while let Some(at) = due.pop() {
        due.extend(steps[at].iter().filter(|&&to| !std::mem::replace(&mut seen[to], true)));
    }
    seen
}

/// The stages that no cycle leads to by `steps`, each after those that do lead to it.
fn peeled(steps: &[Vec<usize>], steps_back: &[Vec<usize>]) -> Vec<usize> {
    let mut waits: Vec<_> = steps_back.iter().map(Vec::len).collect();
    let mut due: Vec<_> = (0..steps.len()).filter(|&at| waits[at] == 0).collect();
    let mut order = Vec::new();
    while let Some(at) = due.pop() {
        order.push(at);
        for &to in &steps[at] {
            waits[to] -= 1;
            due.extend((waits[to] == 0).then_some(to));
        }
    }
    order
}

fn has_fixed_inputs(file: &PipelineFile, stage: &Facts) -> bool {
    let entry = stage.name.split('/').next().unwrap_or_default();
    file.get(&["stages", entry, "inputs"]).is_none_or(|inputs| !inputs.to_string().contains("${"))
}

fn expected_by_tests(file: &PipelineFile) -> HashSet<String> {
    let cases = match file.get(&["tests"]) {
        Some(Value::List(cases)) => cases.into_vec(),
        one => one.into_iter().collect(),
    };
    let expected = cases.iter().filter_map(|case| case.as_record()?.get("expect")?.as_record());
    expected.flat_map(|ports| ports.names().iter().map(ToString::to_string)).collect()
}
