//! Fusing adjacent stages on the GPU. The first runs the scripts of all, and the others pass records on.

use std::collections::HashMap;

use super::Verbatim;
use super::options::Fusion;
use super::outline::producer;
use super::spec::{Spec, StageSpec};
use crate::kernel::Device;

#[derive(Clone)]
pub(crate) enum Chain {
    /// With the names and scripts of those that it has absorbed, which are usually none.
    Leading(Vec<(String, Verbatim)>),
    Absorbed,
}

impl Default for Chain {
    fn default() -> Self {
        Self::Leading(Vec::new())
    }
}

impl Chain {
    /// The names of those that it has absorbed, unless it is absorbed itself.
    pub fn members(&self) -> Option<Vec<String>> {
        let Self::Leading(later) = self else { return None };
        Some(later.iter().map(|(name, _)| name.clone()).collect())
    }

    /// Differs if the stage must be built anew.
    pub fn fingerprint(&self) -> String {
        match self {
            Self::Leading(later) => format!(
                "{:?}",
                Vec::from_iter(later.iter().map(|(name, script)| (name, &**script)))
            ),
            Self::Absorbed => "absorbed".to_owned(),
        }
    }
}

/// The one that all the stages of a run share.
#[derive(Clone)]
pub(crate) struct SharedGpu(pub Device);

impl Default for SharedGpu {
    fn default() -> Self {
        Self(Device::gpu())
    }
}

/// The fields that it reads and writes, if it is a kernel on the GPU that may be fused.
fn fields_on_gpu(stage: &StageSpec) -> Option<[crate::record::Text; 2]> {
    stage.node.get("device").filter(|_| stage.options.suit_any_item())?;
    let kernel = (stage.info.read)(&stage.settings(), &stage.scope).ok()?.effects().kernel?;
    (kernel.is_on_gpu == Some(true)).then_some(kernel.fields)
}

/// Whoever explores wants to see each stage's own results.
pub(crate) fn fuse(spec: &mut Spec) {
    if spec.settings.fusion == Fusion::Off || spec.exploration.is_some() {
        return;
    }
    let stages = &spec.stages;
    let on_gpu = stages
        .iter()
        .enumerate()
        .filter_map(|(at, it)| Some((&*it.name, (at, fields_on_gpu(it)?))));
    let (on_gpu, mut readers): (HashMap<_, _>, HashMap<_, usize>) =
        (on_gpu.collect(), HashMap::new());
    let references = stages.iter().flat_map(|stage| &stage.inputs).flat_map(|(_, from)| from);
    for from in references.chain(spec.composites.values().flatten()) {
        *readers.entry(producer(&from.path)).or_default() += 1;
    }
    let absorber = |(at, [field, into]): &(usize, [_; 2])| {
        let [(_, from)] = &stages[*at].inputs[..] else { return None };
        let [from] = &from[..] else { return None };
        let (before, [_, given]) = on_gpu.get(producer(&from.path))?;
        let is_alike = stages[*before].info.name() == stages[*at].info.name();
        (is_alike && field == given && into == given && readers[producer(&from.path)] == 1)
            .then_some((*before, *at))
    };
    let next: HashMap<usize, usize> = on_gpu.values().filter_map(absorber).collect();
    for &first in next.keys().filter(|at| !next.values().any(|absorbed| absorbed == *at)) {
        let mut scripts = Vec::new();
        for &at in std::iter::successors(next.get(&first), |at| next.get(at)) {
            let stage = &mut spec.stages[at];
            let script =
                stage.node.get("script").and_then(|node| stage.scope.read::<Verbatim>(node).ok());
            scripts.extend(script.map(|script| (stage.name.clone(), script)));
            stage.chain = Chain::Absorbed;
        }
        spec.stages[first].chain = Chain::Leading(scripts);
    }
}
