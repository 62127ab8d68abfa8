//! Replicas, fusion and capacities.

use std::collections::BTreeMap;

use crate::config::{Error, StageProfile};
use crate::optimize::Plan;
use crate::optimize::graph::{Graph, Stage};

/// For less, in nanoseconds a record, sharing the records out costs more than it gives.
const LEAST_TO_REPLICATE: f64 = 1000.0;
/// By this factor a bottleneck is slower than the rest allows.
const LEAST_SPEED_UP: f64 = 1.25;
const MOST_REPLICAS: usize = 64;
const USUAL_CAPACITY: u64 = 1024;
const LEAST_CAPACITY: u64 = 16;
const MOST_BYTES_IN_A_PIPE: u64 = 4 << 20;

pub(in crate::optimize) fn replicate(
    plan: &mut Plan,
    graph: &Graph,
    cores: usize,
    is_for_compiling: bool,
) -> Result<(), Error> {
    let is_candidate = |stage: &Stage| {
        stage.is_editable
            && stage.effects.may_replicate
            && !(stage.has_other_options || stage.has_errors_read)
            && !(stage.needs_its_room || stage.is_stopped_early)
            && plan.metrics(&stage.name).is_some_and(|it| it.ns_per_record >= LEAST_TO_REPLICATE)
    };
    let work = |stage: &Stage| {
        (stage.name.clone(), plan.metrics(&stage.name).map_or(0.0, StageProfile::work))
    };
    let stages = graph.stages.iter().filter(|it| !is_for_compiling || it.effects.script.is_none());
    let (candidates, others): (Vec<_>, Vec<_>) = stages.partition(|stage| is_candidate(stage));
    let [candidates, others] =
        [candidates, others].map(|all| Vec::from_iter(all.into_iter().map(work)));
    // The run takes no less than a core's share, or than a stage that stays alone.
    let total: f64 = candidates.iter().chain(&others).map(|(_, work)| work).sum();
    let floor = others.iter().map(|(_, work)| *work).fold(total / cores as f64, f64::max);
    for (name, work) in candidates.into_iter().filter(|(_, work)| *work > floor * LEAST_SPEED_UP) {
        let count = ((work / floor).ceil() as usize).min(cores).min(MOST_REPLICAS);
        plan.set(&name, "replicas", BTreeMap::from([("count", count)]))?;
        let share = work / total * 100.0;
        let what = format!(
            "gave `{name}` {count} ordered replicas, since it does {share:.0}% of the work"
        );
        plan.note(
            &[&name],
            what,
            format!("up to {:.1}× as fast", (work / floor).min(count as f64)),
        );
    }
    Ok(())
}

/// With more cores the default is best, which splits a fused run where that pays.
pub(in crate::optimize) fn choose_fusion(plan: &mut Plan, cores: usize) -> Result<(), Error> {
    const FUSION: &[&str] = &["settings", "fusion"];
    if cores == 1 && plan.profile.is_some() && plan.file.get(FUSION).is_none() {
        plan.file.set(FUSION, "always")?;
        let what = "set `fusion: always`, since on one core a second task cannot pay";
        plan.note(&[], what.to_owned(), "no switches between fused stages".to_owned());
    }
    Ok(())
}

/// It only lowers them, and leaves those that the file has chosen.
pub(in crate::optimize) fn choose_capacities(plan: &mut Plan, graph: &Graph) -> Result<(), Error> {
    if plan.file.get(&["settings", "capacity"]).is_some() {
        return Ok(());
    }
    let is_open = |stage: &&Stage| {
        stage.is_editable
            && !(stage.has_capacity || stage.has_other_options || stage.needs_its_room)
    };
    for name in graph.stages.iter().filter(is_open).map(|stage| &*stage.name) {
        // A pipe of images or arrays is bounded in bytes already.
        let metrics = plan.metrics(name).filter(|it| it.fields.iter().all(|it| it.elements == 0));
        let bytes = metrics.map_or(0, |metrics| metrics.bytes_per_record);
        let fitting = MOST_BYTES_IN_A_PIPE / bytes.max(1);
        if fitting < USUAL_CAPACITY {
            let capacity = 1_u64 << fitting.max(LEAST_CAPACITY).ilog2();
            plan.set(name, "capacity", capacity)?;
            let size = bytes / 1000;
            let saved = (USUAL_CAPACITY - capacity).saturating_mul(bytes) / 1_000_000;
            let what =
                format!("gave `{name}` a capacity of {capacity}, since its records take {size} kB");
            plan.note(&[name], what, format!("up to {saved} MB less memory"));
        }
    }
    Ok(())
}
