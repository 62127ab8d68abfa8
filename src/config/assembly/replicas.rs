//! Builds a stage that has `replicas`.

use std::sync::Arc;

use super::configure::configure;
use super::spec::StageSpec;
use crate::config::registry::build::flow_of;
use crate::config::registry::options;
use crate::config::registry::stage_type::Recipe;
use crate::config::{Build, KeyShare, Problem};
use crate::engine::graph::Node;
use crate::prelude::*;
use crate::record::Record;
use crate::stages::event_time::Parts;
use crate::stages::{Merge, Replicas};
use crate::sync::Mutex;

const MOST_REPLICAS: usize = 1024;

fn sharing(
    stage: &StageSpec,
    recipe: &dyn Recipe,
    replicas: &options::Replicas,
) -> Result<Replicas<Record>, Problem> {
    let options::Replicas { count, unordered, by, max } = replicas.clone();
    let refuse = |why: &str| Err(Problem::of_setting("replicas", why));
    if !(1..=MOST_REPLICAS).contains(&count)
        || max.is_some_and(|max| !(count..=MOST_REPLICAS).contains(&max))
    {
        return refuse("`count` is from 1 to 1,024, and `max` from `count` to 1,024");
    }
    if stage.info.needs_connection {
        return refuse(
            "a stage that connects to something has settings of its own for parallel work",
        );
    }
    if !stage.info.is_stateless {
        // Its state is kept by key, so all of a key's records must meet.
        let Some(keys) = recipe.keys() else {
            return refuse(
                "this stage keeps state across all its records, so it cannot have replicas",
            );
        };
        if by.is_empty() || max.is_some() || !by.iter().all(|field| keys.contains(field)) {
            return refuse(
                "this stage keeps state, so its replicas need a `by` of fields from its own `by`, and no `max`",
            );
        }
    }
    let sharing = match (by.is_empty(), unordered) {
        (true, true) => Replicas::unordered(count),
        (true, false) => Replicas::ordered(count),
        (false, _) => Replicas::by_key(count, move |record| KeyShare::key_of(&by, record)),
    };
    Ok(match max {
        Some(max) => sharing.elastic(count..=max),
        None => sharing,
    })
}

/// A set of replicas has one output, so errors cross it among the results, and are split off after.
pub(super) fn replicate(
    cx: &mut Build<'_>,
    stage: &StageSpec,
    replicas: &options::Replicas,
    recipe: Arc<dyn Recipe>,
    has_errors: bool,
) -> Result<(), Problem> {
    let (sharing, problem) = (sharing(stage, &*recipe, replicas)?, Arc::new(Mutex::new(None)));
    let (name, source, options) =
        (stage.name.clone(), Arc::clone(&stage.span.source), stage.options.clone());
    let (resources, noted) = (cx.resources().clone(), Arc::clone(&problem));
    // Where each copy's results have an order of their own, each copy is a stream.
    let (timeline, streams) = (cx.parts.timeline.clone(), Parts::default());
    let (its_streams, disorder) = (streams.clone(), Arc::new(Mutex::new(None)));
    let its_disorder = Arc::clone(&disorder);
    let copy = move |records: Flow<Record>| {
        let p = records.pipeline();
        let first = p.draft.lock().topology.next_id;
        let mut cx = Build::new(&p, &name, &source, &resources);
        cx.key_share = KeyShare::new(&p, options.replicas.as_ref().map_or(&[], |it| &it.by));
        cx.parts.timeline = timeline.clone();
        let built = recipe.build(&mut cx);
        let parts = cx.finish();
        *its_disorder.lock() = parts.disorder;
        let nodes = first..p.draft.lock().topology.next_id;
        let holds = |node: &Node| node.checkpointing.sends_old_items;
        let has_an_order = p.draft.lock().topology.nodes.range(nodes.clone()).any(|it| holds(it.1));
        let ends = built.and_then(|()| configure(&p, nodes, &options)).and_then(|()| {
            match (&parts.inputs[..], &parts.outputs[..]) {
                ([(_, input)], [(_, output)]) => Ok((*input, *output)),
                _ => Err(Problem::of_setting(
                    "replicas",
                    "only a stage with one input and one output can have replicas",
                )),
            }
        });
        let flow = |port| flow_of::<Record>(&p, port);
        let results = match ends {
            Ok((input, output)) => {
                p.draft.lock().link(records.port, input);
                let streams = its_streams.clone();
                let part =
                    has_an_order.then(|| streams.open(p.name_prefix().trim_end_matches('/')));
                flow(output).map(move |mut record| {
                    part.and_then(|it| streams.mark(it)).inspect(|it| record.origin.set_mark(it.0));
                    Ok(record)
                })
            }
            Err(problem) => {
                *noted.lock() = Some(problem);
                return records.map(Ok);
            }
        };
        if !has_errors || parts.errors.is_empty() {
            return results;
        }
        let errors = parts.errors.iter().map(|&port| flow(port).map(Err));
        p.merge(errors.chain([results]), Merge::fair())
    };
    let results = cx.input().replicate("replicas", sharing, copy);
    let ports = cx.pipeline().add("sort", Sort::default());
    results.to(ports.input);
    cx.output(ports.out);
    cx.errors(ports.errors);
    cx.parts.disorder = *disorder.lock();
    if streams.len() > 1 {
        cx.has_parts(streams);
    }
    problem.lock().take().map_or(Ok(()), Err)
}

#[derive(Stage, Default)]
struct Sort {
    #[input(on_result)]
    input: Input<Result<Record, Record>>,
    #[output(essential)]
    out: Output<Record>,
    #[output(optional)]
    errors: Output<Record>,
}

impl Sort {
    fn on_result(&mut self, result: Result<Record, Record>) -> StageResult {
        match result {
            Ok(record) => self.out.emit(record),
            Err(error) if self.errors.is_closed() => return Err(error.to_string().into()),
            Err(error) => self.errors.emit(error),
        }
        Ok(())
    }
}
