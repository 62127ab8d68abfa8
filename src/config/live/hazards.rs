//! Changes to a running file that would lose, repeat or corrupt records.

use std::path::PathBuf;

use crate::config::assembly::spec::{Spec, StageSpec};
use crate::config::assembly::unit::{Assembly, Unit};
use crate::config::{Link, Problem};
use crate::data::formats::expand;
use crate::extend::{HashMap, HashSet};
use crate::stages::files::place::identity;

fn is_kept(name: &str, old: &Assembly, new: &Assembly) -> bool {
    old.units.get(name).zip(new.units.get(name)).is_some_and(|(old, new)| old.nodes == new.nodes)
}

/// Whether a new stage contends for the same thing as one that stays.
pub(super) fn may_clash(old: &Assembly, new: &Assembly) -> bool {
    let [kept, added] = [true, false].map(|stays| {
        let units = new.units.iter().filter(|(name, _)| is_kept(name, old, new) == stays);
        units.flat_map(|(_, unit)| &unit.contends_for).collect::<HashSet<_>>()
    });
    !kept.is_disjoint(&added)
}

/// One that is auxiliary ends only because the others do.
fn has_an_end(stage: &StageSpec, unit: &Unit) -> bool {
    unit.has_end && !stage.options.auxiliary
}

pub(super) fn find(spec: &Spec, old: &Assembly, new: &Assembly) -> Vec<Problem> {
    let is_kept = |name: &str| is_kept(name, old, new);
    let gone = || old.units.iter().filter(|(name, _)| !is_kept(name));
    let was_read: HashSet<_> = gone()
        .flat_map(|(_, unit)| files(&unit.reads))
        .filter_map(|path| identity(&path))
        .collect();
    let was_written: HashSet<_> =
        gone().flat_map(|(_, unit)| &unit.writes).filter_map(|path| identity(path)).collect();
    let mut problems = Vec::new();
    for stage in spec.stages.iter().filter(|stage| !is_kept(&stage.name)) {
        let unit = &new.units[&stage.name];
        let again = |paths: &[PathBuf], before: &HashSet<_>| {
            paths.iter().any(|path| identity(path).is_some_and(|file| before.contains(&file)))
        };
        let namesake = old.units.get(&stage.name).filter(|old| old.type_name == unit.type_name);
        let is_meant =
            namesake.is_some_and(|old| unit.goes_on_from(old) || old.reset != unit.reset);
        // A follower of another path or glob begins afresh.
        let has_moved =
            namesake.is_some_and(|old| !unit.has_the_files_of(old) && old.reset == unit.reset);
        // Another list of `values` is other records, but another query may well give the same rows.
        let repeats = |old: &Unit| old.meaning == unit.meaning || stage.info.connects;
        let problem = if again(&files(&unit.reads), &was_read) && (!is_meant || has_moved) {
            Problem::new("it would read its file again, and repeat the records").restart()
        } else if unit.reads.is_empty()
            && has_an_end(stage, unit)
            && namesake.is_some_and(repeats)
            && !is_meant
        {
            let problem = Problem::new("it would begin again, and may repeat records");
            problem.with_help("give it a new `reset` if that is meant").restart()
        } else if !unit.appends && again(&unit.writes, &was_written) {
            Problem::new("it would begin its file again, and lose what has been written").restart()
        } else if old.units.get(&stage.name).is_some_and(|old| old.absorbed != unit.absorbed) {
            Problem::new("the stages that it is fused with would change, and records under way would pass one twice or never").restart()
        } else if unit.is_end {
            Problem::new("it cannot be added or changed while the pipeline runs")
        } else {
            continue;
        };
        problems.push(stage.blame(problem));
    }
    let ends = gone().filter(|(name, unit)| unit.is_end && !new.units.contains_key(*name));
    problems.extend(ends.map(|(name, _)| {
        Problem::new("it cannot be removed while the pipeline runs").in_stage(name)
    }));
    // A job's file is all of its result. Whoever is still writing the pipeline expects that
    // of an endless run too.
    for assembly in [old, new] {
        let replaces = |(_, unit): &(_, &Unit)| !unit.writes.is_empty() && !unit.appends;
        for (name, _) in assembly.units.iter().filter(replaces) {
            let mut sources = upstream(assembly, name);
            sources.insert(name);
            sources.retain(|name| assembly.units[*name].inputs.is_empty());
            let is_job = sources.iter().all(|source| assembly.units[*source].has_end);
            let goes_on = |name: &str| {
                let units = old.units.get(name).zip(new.units.get(name));
                is_kept(name) || units.is_some_and(|(old, new)| new.goes_on_from(old))
            };
            let loses_source = std::ptr::eq(assembly, old) && !sources.into_iter().all(goes_on);
            if (!is_kept(name) && (is_job || spec.loading.is_unfinished))
                || (is_job && loses_source)
            {
                let problem = Problem::new("its file would get only a part of the run");
                problems.push(problem.in_stage(name).restart());
            }
        }
    }
    problems.extend(trading_places(spec, old, new));
    problems
}

/// The paths, and what the patterns among them match now.
fn files(paths: &[PathBuf]) -> Vec<PathBuf> {
    let matches = paths.iter().flat_map(|path| expand(&path.to_string_lossy()).unwrap_or_default());
    matches.chain(paths.iter().cloned()).collect()
}

/// The stages whose records reach `stage`.
fn upstream<'a>(assembly: &'a Assembly, stage: &'a str) -> HashSet<&'a str> {
    let mut producers = HashMap::<_, Vec<_>>::default();
    for link in &assembly.outline.links {
        producers.entry(&*link.to).or_default().push(&*link.from);
    }
    let (mut stack, mut seen) = (vec![stage], HashSet::default());
    while let Some(below) = stack.pop() {
        stack.extend(producers.get(below).into_iter().flatten().filter(|it| seen.insert(**it)));
    }
    seen
}

/// The records that wait between two stages would skip one, or pass one twice.
fn trading_places(spec: &Spec, old: &Assembly, new: &Assembly) -> Option<Problem> {
    let known: HashSet<_> = old.outline.links.iter().collect();
    let mut added = new.outline.links.iter().filter(|link| {
        !known.contains(link) && is_kept(&link.from, old, new) && is_kept(&link.to, old, new)
    });
    let Link { from, to, .. } = added.find(|link| upstream(old, &link.from).contains(&*link.to))?;
    let why =
        format!("it would go from above `{from}` to below it, with records under way between them");
    let problem =
        Problem::of_setting("inputs", why).with_help("rename both stages, or start the run again");
    Some(spec.stages.iter().find(|stage| stage.name == *to)?.blame(problem.restart()))
}
