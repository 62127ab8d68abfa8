//! Takes out the stages that the options of loading leave out.

use super::spec::{Reference, Spec};
use crate::extend::HashSet;

fn outermost(path: &str) -> &str {
    path.split(['/', '.']).next().unwrap_or(path)
}

/// The links from them go too, and in an unfinished file the stages that are left with no input.
pub(super) fn prune(Spec { stages, loading, .. }: &mut Spec) {
    let mut gone: HashSet<_> = loading.left_out.iter().cloned().collect();
    loop {
        let is_gone = |from: &Reference| gone.contains(outermost(&from.path));
        let references = stages.iter_mut().flat_map(|stage| &mut stage.inputs);
        references.for_each(|(_, from)| from.retain(|from| !is_gone(from)));
        let next = stages.iter().filter(|stage| {
            let fed = stage.inputs.iter().filter(|(_, from)| !from.is_empty()).count();
            loading.left_out_types.contains(stage.info.name())
                || (loading.is_unfinished && fed < stage.info.inputs.len())
        });
        let next: Vec<_> = next.map(|stage| outermost(&stage.name).to_owned()).collect();
        if next.is_empty() {
            return;
        }
        gone.extend(next);
        stages.retain(|stage| !gone.contains(outermost(&stage.name)));
    }
}
