//! Offers each stage the work of the next, if that has its type and is its only reader.

use super::spec::{Spec, StageSpec, producer};
use crate::config::registry::options::Fusion;
use crate::config::registry::stage_type::Recipe;
use crate::extend::{HashMap, HashSet};

/// For each stage, the indices of those that it has absorbed. `None` if it is absorbed itself.
pub(super) fn absorb(spec: &Spec, recipes: &mut [Box<dyn Recipe>]) -> Vec<Option<Vec<usize>>> {
    let mut absorbed = vec![Some(Vec::new()); recipes.len()];
    if spec.settings.fusion == Fusion::Off || spec.loading.is_unfinished {
        return absorbed;
    }
    let next = sole_readers(spec);
    let followers: HashSet<_> = next.values().collect();
    for &first in next.keys().filter(|at| !followers.contains(at)) {
        let mut leader = first;
        for &at in std::iter::successors(next.get(&first), |at| next.get(at)) {
            if recipes.get_disjoint_mut([leader, at]).is_ok_and(|[it, next]| it.absorb(&**next)) {
                absorbed[leader].get_or_insert_default().push(at);
                absorbed[at] = None;
            } else {
                leader = at;
            }
        }
    }
    absorbed
}

/// From a stage to one of its type that reads nothing else, and is all that reads it.
fn sole_readers(spec: &Spec) -> HashMap<usize, usize> {
    let plain = || spec.stages.iter().enumerate().filter(|(_, it)| it.options.suit_any_item());
    let by_name: HashMap<_, _> = plain().map(|(at, stage)| (&*stage.name, at)).collect();
    let mut readers = HashMap::<_, usize>::default();
    spec.references().for_each(|from| *readers.entry(producer(&from.path)).or_default() += 1);
    let link = |(at, stage): (usize, &StageSpec)| {
        let [(_, from)] = &stage.inputs[..] else { return None };
        let [from] = &from[..] else { return None };
        let before = *by_name.get(producer(&from.path))?;
        let is_alike = spec.stages[before].info.name() == stage.info.name();
        (is_alike && readers[producer(&from.path)] == 1).then_some((before, at))
    };
    plain().filter_map(link).collect()
}
