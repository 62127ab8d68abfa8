//! Moving filters forward, for as long as that lowers a chain's expected cost.
//!
//! A filter that goes ahead must take no record from a stage that would fail on it, and must not
//! itself fail on one that it never saw. Where it might, it stays. A copy goes ahead that cannot
//! fail, and that drops only the records on which the stages between are proven not to.

use crate::config::registry::effects::Role;
use crate::config::{Effects, Error, Passes, StageProfile};
use crate::optimize::editing::quoted;
use crate::optimize::graph::{Graph, Stage};
use crate::optimize::{Plan, proof, scripts};
use crate::record::{Record, Value};

/// Less is within the noise of a profile.
const LEAST_GAIN: f64 = 0.03;
/// About what it costs a copy to test the kinds of a few fields, in nanoseconds.
const TESTING_KINDS: f64 = 40.0;
/// The search takes the fourth power of a chain's length.
const LONGEST: usize = 48;

#[derive(Clone)]
struct Step<'a> {
    name: String,
    stage: &'a Stage,
    is_copy: bool,
    may_fail: bool,
    /// In nanoseconds for each record.
    cost: f64,
    /// The shares of its records that go on, and on which it fails.
    passing: f64,
    failing: f64,
}

impl<'a> Step<'a> {
    fn new(stage: &'a Stage, metrics: &StageProfile) -> Self {
        let share = |count| (count as f64 / metrics.records_in as f64).min(1.0);
        let (passing, failing) = match metrics.records_in {
            0 => (1.0, 0.0),
            _ => (share(metrics.records_out), share(metrics.errors)),
        };
        let (name, cost) = (stage.name.clone(), metrics.ns_per_record);
        let may_fail = !proof::never_fails(&stage.effects);
        Self { name, stage, is_copy: false, may_fail, cost, passing, failing }
    }

    fn has_errors_read(&self) -> bool {
        self.stage.has_errors_read && !self.is_copy
    }

    fn may_cross(&self, other: &Self) -> bool {
        let (wanted, Effects { role, reads, writes, passes, .. }) =
            (&self.stage.effects.reads, &other.stage.effects);
        !other.has_errors_read()
            && match (role, passes) {
                (Role::Filter, _) => !wanted.meets(reads),
                (_, Passes::Read) => !wanted.is_open && wanted.named.is_subset(&reads.named),
                _ => !wanted.meets(writes),
            }
    }

    /// Whether it can itself go ahead of those.
    fn may_leave(&self, crossed: &[Self]) -> bool {
        // A filter that ends up later leaves its pipes fewer records to absorb.
        let may_pass_filters = !self.may_fail && !self.stage.is_in_diamond;
        let may_pass = |other: &Self| {
            !other.may_fail && (may_pass_filters || other.stage.effects.role != Role::Filter)
        };
        !self.has_errors_read() && crossed.iter().all(may_pass)
    }
}

struct Move {
    from: usize,
    to: usize,
    /// The condition of the copy, if it is a copy that goes.
    when: Option<String>,
}

fn cost(chain: &[Step<'_>]) -> f64 {
    chain.iter().rev().fold(0.0, |later, step| step.cost + step.passing * later)
}

/// The chain with the filter at `from`, or a copy of it, at `to`.
fn hoisted<'a>(chain: &[Step<'a>], from: usize, to: usize) -> Vec<Step<'a>> {
    let mut changed = chain.to_vec();
    if chain[from].may_leave(&chain[to..from]) {
        changed[to..=from].rotate_right(1);
        return changed;
    }
    let filter = &mut changed[from];
    let passing = (filter.passing + filter.failing).min(1.0);
    let is_weakened = chain[to..from].iter().any(|step| step.may_fail);
    let cost = filter.cost + if is_weakened { TESTING_KINDS } else { 0.0 };
    let copy =
        Step { is_copy: true, may_fail: false, cost, passing, failing: 0.0, ..filter.clone() };
    filter.passing = if passing > 0.0 { filter.passing / passing } else { 1.0 };
    filter.failing = 1.0 - filter.passing;
    changed.insert(to, copy);
    changed
}

/// `producer` is the stage before the chain.
fn best_move(plan: &Plan, chain: &[Step<'_>], producer: &StageProfile) -> Option<Move> {
    // A copy's condition is for its place.
    let may_move = |step: &Step<'_>| step.stage.effects.role == Role::Filter && !step.is_copy;
    let moves = (0..chain.len()).filter(|&at| may_move(&chain[at])).flat_map(|from| {
        let places = (0..from).rev().take_while(move |&to| chain[from].may_cross(&chain[to]));
        places.map(move |to| (cost(&hoisted(chain, from, to)), from, to))
    });
    let most = cost(chain) * (1.0 - LEAST_GAIN);
    let mut moves: Vec<_> = moves.filter(|(cost, ..)| *cost < most).collect();
    moves.sort_by(|a, b| a.0.total_cmp(&b.0));
    moves.into_iter().find_map(|(_, from, to)| {
        let (filter, crossed) = (&chain[from], &chain[to..from]);
        if filter.may_leave(crossed) {
            return Some(Move { from, to, when: None });
        }
        let before = chain[..to].last().map_or(&producer.name, |step| &step.name);
        let seen = plan.profile.as_ref()?.fields(before).unwrap_or_default();
        let stages = crossed.iter().filter(|step| !step.is_copy).map(|step| &step.stage.effects);
        let conditions = proof::conditions(&stages.collect::<Vec<_>>(), &seen)?;
        let (source, program) = filter.stage.effects.script.as_ref()?;
        let is_fit = conditions.is_empty() || scripts::is_one_expression(program);
        Some(Move {
            from,
            to,
            when: Some(is_fit.then(|| scripts::weakened(source, &conditions))??),
        })
    })
}

pub(in crate::optimize) fn reorder(plan: &mut Plan, graph: &Graph) -> Result<(), Error> {
    let chains = graph.chains(|stage| stage.effects.role != Role::Other);
    for stages in chains.iter().flat_map(|chain| chain.chunks(LONGEST)) {
        let steps = stages.iter().map(|stage| Some(Step::new(stage, plan.metrics(&stage.name)?)));
        let Some(mut chain) = steps.collect::<Option<Vec<_>>>() else { continue };
        let records = plan.metrics(&stages[0].name).map_or(0, |first| first.records_in);
        let producer = match stages[0].producers[..] {
            [only] => plan.metrics(&graph.stages[only].name).cloned(),
            _ => None,
        };
        let producer = producer.unwrap_or_default();
        for _ in 0..2 * stages.len() {
            let Some(best) = best_move(plan, &chain, &producer) else { break };
            let changed = apply(plan, &chain, &best, records as f64)?;
            expect(plan, &changed, records as f64, producer.clone(), best.to);
            chain = changed;
        }
    }
    Ok(())
}

fn apply<'a>(
    plan: &mut Plan,
    chain: &[Step<'a>],
    &Move { from, to, ref when }: &Move,
    records: f64,
) -> Result<Vec<Step<'a>>, Error> {
    let (mut changed, filter) = (hoisted(chain, from, to), &chain[from]);
    let (name, overtaken) = (&*filter.name, &*chain[to].name);
    let crossed = quoted(chain[to..from].iter().map(|step| &step.name));
    let dropped = format!("{:.0}%", (1.0 - changed[to].passing) * 100.0);
    let gain = plan.saving((cost(chain) - cost(&changed)) * records);
    let inputs = plan.inputs_of(overtaken);
    if let Some(when) = when {
        let copy = add_copy(plan, filter, when, inputs)?;
        let what = format!(
            "put `{copy}`, a copy of `{name}` that cannot fail, ahead of {crossed}, since it drops \
             {dropped} of its records"
        );
        plan.note(&[&copy, name, overtaken], what, gain);
        changed[to].name = copy;
    } else {
        plan.redirect(name, &chain[from - 1].name)?;
        plan.set(name, "inputs", inputs)?;
        let what =
            format!("moved `{name}` ahead of {crossed}, since it drops {dropped} of its records");
        plan.note(&[name, overtaken], what, gain);
    }
    plan.set(overtaken, "inputs", [&changed[to].name])?;
    Ok(changed)
}

/// Gives the copy's name.
fn add_copy(
    plan: &mut Plan,
    filter: &Step<'_>,
    when: &str,
    inputs: Vec<String>,
) -> Result<String, Error> {
    let mut name = format!("{}_early", filter.name);
    while plan.file.get(&["stages", &name]).is_some() {
        name.push('_');
    }
    let entry = Record::from_iter([
        ("type", Value::from("filter")),
        ("inputs", Value::List(inputs.into_iter().map(Value::from).collect())),
        ("when", when.into()),
        ("keep_on_error", true.into()),
    ]);
    plan.file.set(&["stages", &name], entry)?;
    let metrics = plan.metrics(&filter.name).cloned().unwrap_or_default();
    if let Some(profile) = &mut plan.profile {
        profile.stages.push(StageProfile { name: name.clone(), ..metrics });
    }
    Ok(name)
}

/// Puts the counts that are now expected into the profile, and the fields of the filter `moved`.
fn expect(
    plan: &mut Plan,
    chain: &[Step<'_>],
    mut records: f64,
    producer: StageProfile,
    moved: usize,
) {
    let before = chain[..moved].last().and_then(|step| plan.metrics(&step.name)).cloned();
    let before = before.unwrap_or(producer);
    if let Some(metrics) = plan.metrics_mut(&chain[moved].name) {
        (metrics.bytes_per_record, metrics.fields) = (before.bytes_per_record, before.fields);
    }
    for step in chain {
        if let Some(metrics) = plan.metrics_mut(&step.name) {
            [metrics.records_in, metrics.records_out, metrics.errors] =
                [1.0, step.passing, step.failing].map(|share| (records * share).round() as u64);
        }
        records *= step.passing;
    }
}
