//! Changes to a running file that would lose, repeat or corrupt records.

use std::collections::{HashMap, HashSet};

use super::Problem;
use super::assembly::Assembly;
use super::spec::Spec;
use crate::stages::files::place::identity;

pub(super) fn find(spec: &Spec, old: &Assembly, new: &Assembly) -> Vec<Problem> {
    let is_kept = |name: &str| {
        old.units
            .get(name)
            .zip(new.units.get(name))
            .is_some_and(|(old, new)| old.nodes == new.nodes)
    };
    let gone = || old.units.iter().filter(|(name, _)| !is_kept(name));
    let was_read: HashSet<_> =
        gone().flat_map(|(_, unit)| &unit.reads).filter_map(|path| identity(path)).collect();
    let was_written: HashSet<_> =
        gone().flat_map(|(_, unit)| &unit.writes).filter_map(|path| identity(path)).collect();
    let mut problems = Vec::new();
    for stage in spec.stages.iter().filter(|stage| !is_kept(&stage.name)) {
        let unit = &new.units[&stage.name];
        let again = |paths: &[std::path::PathBuf], before: &HashSet<_>| {
            paths.iter().any(|path| identity(path).is_some_and(|file| before.contains(&file)))
        };
        let problem = if again(&unit.reads, &was_read) {
            Problem::new("it would read its file again, and repeat the records").restart()
        } else if !unit.appends && again(&unit.writes, &was_written) {
            Problem::new("it would begin its file again, and lose what has been written").restart()
        } else if old.units.get(&stage.name).is_some_and(|old| old.chain != unit.chain) {
            Problem::new("its fused kernel would gain or lose a stage, and records under way would get a script twice or never").restart()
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
    // Whoever explores would not expect a part of the records to take a whole file's place.
    let added = new.units.iter().filter(|(name, _)| !is_kept(name));
    let changed = gone().chain(added).filter(|_| spec.exploration.is_some());
    for (name, _) in changed.filter(|(_, unit)| !unit.writes.is_empty() && !unit.appends) {
        problems.push(
            Problem::new("its file would get only a part of the run").in_stage(name).restart(),
        );
    }
    problems.extend(trading_places(spec, old, new, is_kept));
    problems
}

/// The records that wait between two stages would skip one, or pass one twice.
fn trading_places(
    spec: &Spec,
    old: &Assembly,
    new: &Assembly,
    is_kept: impl Fn(&str) -> bool,
) -> Option<Problem> {
    let mut consumers = HashMap::<_, Vec<_>>::new();
    old.outline
        .links
        .iter()
        .for_each(|link| consumers.entry(&link.from).or_default().push(&link.to));
    let was_above = |upper, lower| {
        let (mut stack, mut seen) = (vec![upper], HashSet::new());
        while let Some(stage) = stack.pop() {
            stack.extend(
                consumers
                    .get(stage)
                    .into_iter()
                    .flatten()
                    .copied()
                    .filter(|next| seen.insert(*next)),
            );
        }
        seen.contains(lower)
    };
    let known: HashSet<_> = old.outline.links.iter().collect();
    let mut added = new
        .outline
        .links
        .iter()
        .filter(|link| !known.contains(link) && is_kept(&link.from) && is_kept(&link.to));
    let link = added.find(|link| was_above(&link.to, &link.from))?;
    let why = format!(
        "it would go from above `{}` to below it, with records under way between them",
        link.from
    );
    let stage = spec.stages.iter().find(|stage| stage.name == link.to)?;
    Some(
        stage.blame(
            Problem::of_setting("inputs", why)
                .with_help("rename both stages, or start the run again")
                .restart(),
        ),
    )
}
