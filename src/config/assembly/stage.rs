//! Builds one stage of a file.

use std::any::TypeId;
use std::sync::Arc;

use super::configure::configure;
use super::replicas::replicate;
use super::spec::StageSpec;
use super::unit::Unit;
use crate::Pipeline;
use crate::config::registry::build::{End, flow_of};
use crate::config::registry::options::Overflow;
use crate::config::registry::stage_type::Recipe;
use crate::config::{Build, LoadOptions, Problem, Resources};
use crate::engine::graph::{Node, split_scope};
use crate::extend::Valve;
use crate::record::Record;

/// `has_errors` is whether anything reads its `errors`.
pub(crate) fn build(
    p: &Pipeline,
    stage: &StageSpec,
    recipe: Arc<dyn Recipe>,
    resources: &Resources,
    has_errors: bool,
    loading: &LoadOptions,
) -> Result<(Unit, Option<End>), Problem> {
    let StageSpec { name, options, fields, .. } = stage;
    let next_id = || p.draft.lock().topology.next_id;
    let (first, (scope, own_name)) = (next_id(), split_scope(name));
    let mut cx = Build::new(p, name, &stage.span.source, resources);
    cx.fields = fields.clone();
    let built = p.in_scope(scope, || {
        p.within(own_name, || match &options.replicas {
            Some(replicas) => replicate(&mut cx, stage, replicas, recipe, has_errors),
            None => recipe.build(&mut cx),
        })
    });
    let mut parts = cx.finish();
    built?;
    if options.replicas.is_none() {
        configure(p, first..next_id(), options)?;
    }
    for &port in &parts.errors {
        p.draft.lock().topology.output_mut(port).into_iter().for_each(|output| output.aside = true);
    }
    if let Some(insert) = loading.after_sources.as_ref().filter(|_| parts.inputs.is_empty()) {
        for port in parts.outputs.iter_mut().map(|(_, port)| port).chain(&mut parts.errors) {
            if p.draft.lock().topology.output(*port).item.id == TypeId::of::<Record>() {
                *port = p.in_scope(&format!("{name}/"), || insert(flow_of(p, *port))).port;
            }
        }
    }
    for (_, port) in parts.outputs.iter().filter(|_| options.overflow != Overflow::Block) {
        let _ = flow_of::<Record>(p, *port).overflow(options.overflow.into());
    }
    let (end, nodes) = (parts.end.take(), first..next_id());
    let mut draft = p.draft.lock();
    draft.topology.opaque.insert(name.clone(), ());
    let valve = parts.inputs.is_empty().then(Valve::default);
    for id in nodes.clone() {
        if draft.topology.nodes.get(&id).is_some_and(Node::is_source) {
            draft.node(id).valve = valve.clone();
        }
    }
    let mut unit = Unit {
        replicas: options.replicas.as_ref().map(|replicas| replicas.count),
        meaning: stage.meaning(),
        reset: options.reset.clone(),
        is_end: end.is_some(),
        fields: fields.clone(),
        ..Unit::new(&mut draft, name, nodes, parts)
    };
    unit.timing.valve = valve;
    unit.timing.reorders =
        options.replicas.as_ref().is_some_and(|it| it.unordered || !it.by.is_empty());
    Ok((unit, end))
}
