//! Making one script of those that follow each other.

use crate::config::Error;
use crate::config::registry::effects::Role;
use crate::optimize::editing::{counted, quoted};
use crate::optimize::graph::{Graph, Stage};
use crate::optimize::{Plan, scripts};

/// About what it costs to hand a record from one stage to the next, in nanoseconds.
const HAND_OVER: f64 = 10.0;

pub(in crate::optimize) fn merge(plan: &mut Plan, graph: &Graph) -> Result<(), Error> {
    let fits = |stage: &Stage| {
        stage.effects.script.is_some()
            && stage.effects.role != Role::Other
            && !(stage.has_errors_read || stage.has_capacity || stage.effects.keeps_on_error)
    };
    for chain in graph.chains(fits) {
        let mut rest = &chain[..];
        while !rest.is_empty() {
            let longer = (2..=rest.len()).map_while(|count| Some((count, joined(&rest[..count])?)));
            let (count, source) = longer.last().unzip();
            let (group, later) = rest.split_at(count.unwrap_or(1));
            source.map(|source| replace(plan, group, &source)).transpose()?;
            rest = later;
        }
    }
    Ok(())
}

fn joined(group: &[&Stage]) -> Option<String> {
    let (first, others) = group.split_first()?;
    let kind = |stage: &Stage| (stage.effects.role, stage.skips);
    if !others.iter().all(|stage| kind(stage) == kind(first) && stage.is_removable()) {
        return None;
    }
    let all: Vec<_> = group.iter().filter_map(|stage| stage.effects.script.as_ref()).collect();
    if first.effects.role == Role::Map {
        scripts::join_maps(&all)
    } else {
        scripts::join_filters(&all)
    }
}

fn replace(plan: &mut Plan, group: &[&Stage], source: &str) -> Result<(), Error> {
    let names: Vec<_> = group.iter().map(|stage| &*stage.name).collect();
    let (first, others) = (names[0], &names[1..]);
    let later: Vec<_> = others.iter().filter_map(|name| plan.metrics(name).cloned()).collect();
    let handed_over: f64 = later.iter().map(|metrics| metrics.records_in as f64).sum();
    let gain = match plan.profile {
        Some(_) => plan.saving(handed_over * HAND_OVER),
        None => format!("{} fewer", counted(others.len(), "stage")),
    };
    if let Some(merged) = plan.metrics_mut(first) {
        for metrics in later {
            merged.ns_per_record += metrics.work() / merged.records_in.max(1) as f64;
            merged.errors = merged.errors.saturating_add(metrics.errors);
            merged.records_out = metrics.records_out;
            (merged.bytes_per_record, merged.fields) = (metrics.bytes_per_record, metrics.fields);
        }
    }
    plan.set(first, if group[0].effects.role == Role::Map { "script" } else { "when" }, source)?;
    others.iter().try_for_each(|name| plan.remove(name))?;
    plan.note(&names, format!("merged {} into `{first}`", quoted(others)), gain);
    Ok(())
}
