//! One stage of a file, as the nodes that it becomes.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::Problem;
use super::build::{Build, End, Parts};
use super::exploration::Exploration;
use super::known_fields::KnownFields;
use super::options::{self, OPTIONS};
use super::registry::Recipe;
use super::resources::Resources;
use super::spec::StageSpec;
use crate::catalog::ReplicaKeys;
use crate::engine::graph::{Draft, NodeKind, PortId, StageId, StageRef, split_scope};
use crate::engine::stage::Extent;
use crate::prelude::*;
use crate::record::Record;
use crate::stages::{Merge, Replicas};
use crate::sync::Mutex;

const MOST_REPLICAS: usize = 1024;

/// A port as `node.port`. Unlike an id, that survives the rebuilding of a set of replicas.
pub(crate) type PortName = String;

#[derive(Clone, Default)]
pub(crate) struct Unit {
    pub fingerprint: String,
    /// What a profile knows it by.
    pub digest: String,
    pub inputs: Vec<(String, PortName)>,
    /// Each with whether it may be left unread.
    pub outputs: Vec<(String, PortName, bool)>,
    pub errors: Vec<PortName>,
    pub nodes: Range<StageId>,
    /// As the file gives it.
    pub capacity: Option<usize>,
    pub replicas: Option<usize>,
    /// What the stage type chose for its first output.
    pub own_capacity: Option<usize>,
    pub reads: Vec<PathBuf>,
    pub writes: Vec<PathBuf>,
    pub appends: bool,
    /// It is a source that ends by itself, or when the others have.
    pub has_end: bool,
    pub is_end: bool,
    /// See [`Chain::members`](super::gpu_chains::Chain::members).
    pub chain: Option<Vec<String>>,
    pub fields: KnownFields,
    pub item_types: std::collections::BTreeMap<String, String>,
}

/// Reads a stage's settings, and unless this is a check, connects.
pub(crate) async fn prepare(
    stage: &StageSpec,
    resources: &Resources,
    is_check: bool,
) -> Result<Arc<dyn Recipe>, Problem> {
    let settings = stage.settings();
    // Only a user's type can have one, and the schemas of the others take time to make.
    let is_taken = |key: &&&str| stage.info.schema()["properties"].get(**key).is_some();
    if let Some(key) = OPTIONS.iter().filter(|_| stage.info.is_stateless.is_none()).find(is_taken) {
        return Err(Problem::new(format_args!(
            "its type has a setting `{key}`, which is an option of every stage"
        ))
        .with_help("rename that setting"));
    }
    let mut recipe = (stage.info.read)(&settings, &stage.scope).map_err(|problem| {
        // The name that was meant may be that of an option.
        let known =
            stage.info.schema()["properties"].as_object().into_iter().flat_map(|all| all.keys());
        let known: Vec<_> = known.map(String::as_str).chain(OPTIONS.iter().copied()).collect();
        let is_unknown = problem.message().starts_with("there is no setting");
        settings.check_keys("setting", &known).err().filter(|_| is_unknown).unwrap_or(problem)
    })?;
    recipe.check(resources)?;
    if !is_check {
        recipe.connect(resources).await?;
    } else if stage.info.connects {
        recipe = Box::new(StandIn(Arc::clone(&stage.info)));
    }
    Ok(recipe.into())
}

/// Has the ports of a type, and does nothing.
pub(crate) struct StandIn(pub Arc<super::TypeInfo>);

impl Recipe for StandIn {
    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        for name in &self.0.inputs {
            let _ = cx.named_input(name).for_each(drop);
        }
        for (index, name) in self.0.outputs.iter().enumerate() {
            let nothing = cx.pipeline().iter([]);
            if index == 0 {
                cx.named_output(name, nothing)
            } else {
                cx.optional_output(name, nothing)
            }
        }
        Ok(())
    }
}

/// `has_errors` is whether anything reads its `errors`.
pub(crate) fn build(
    p: &Pipeline,
    stage: &StageSpec,
    recipe: Arc<dyn Recipe>,
    resources: &Resources,
    has_errors: bool,
    exploration: Option<&Exploration>,
) -> Result<(Unit, Option<End>), Problem> {
    let first = p.draft.lock().topology.next_id;
    let (scope, own_name) = split_scope(&stage.name);
    let mut cx = Build::new(p, &stage.name, &stage.span.source, resources);
    (cx.chain, cx.fields) = (stage.chain.clone(), stage.fields.clone());
    let built = p.in_scope(scope, || {
        p.within(own_name, || match &stage.options.replicas {
            Some(replicas) => replicate(&mut cx, stage, replicas, recipe, has_errors),
            None => recipe.build(&mut cx),
        })
    });
    let Parts { inputs, mut outputs, mut errors, reads, writes, appends, end } = cx.finish();
    built?;
    let own = first..p.draft.lock().topology.next_id;
    for &port in &errors {
        p.draft.lock().topology.output_mut(port).into_iter().for_each(|output| output.aside = true);
    }
    let ports = outputs.iter_mut().map(|(_, port)| port).chain(&mut errors);
    for port in ports.filter(|_| inputs.is_empty()) {
        let is_of_records =
            p.draft.lock().topology.output(*port).item.id == std::any::TypeId::of::<Record>();
        let Some(exploration) = exploration.filter(|_| is_of_records) else { continue };
        let flow = Flow::new(StageRef { draft: p.draft.clone(), id: port.stage }, *port);
        *port = p.in_scope(&format!("{}/", stage.name), || (exploration.pace)(flow)).port;
    }
    let nodes = first..p.draft.lock().topology.next_id;
    if stage.options.replicas.is_none() {
        configure(p, own, &stage.options)?;
    }
    for (_, port) in outputs.iter().filter(|_| stage.options.overflow != options::Overflow::Block) {
        let flow = Flow::<Record>::new(StageRef { draft: p.draft.clone(), id: port.stage }, *port);
        let _ = flow.overflow(stage.options.overflow.into());
    }
    let mut draft = p.draft.lock();
    name_if_alone(&mut draft, nodes.clone(), &stage.name);
    draft.topology.opaque.insert(stage.name.clone());
    let topology = &draft.topology;
    let input =
        |to: PortId| format!("{}.{}", topology.nodes[&to.stage].name, topology.input(to).name);
    let output = |from: PortId| {
        format!("{}.{}", topology.nodes[&from.stage].name, topology.output(from).name)
    };
    let items = inputs.iter().map(|(name, to)| (name, topology.input(*to).item));
    let items = items.chain(outputs.iter().map(|(name, from)| (name, topology.output(*from).item)));
    let items = items.filter(|(_, item)| item.id != std::any::TypeId::of::<Record>());
    let unit = Unit {
        item_types: items.map(|(name, item)| (name.clone(), item.name.to_owned())).collect(),
        fingerprint: String::new(),
        digest: String::new(),
        own_capacity: outputs.first().and_then(|(_, from)| topology.output(*from).capacity),
        replicas: stage.options.replicas.as_ref().map(|replicas| replicas.count),
        inputs: inputs.into_iter().map(|(name, to)| (name, input(to))).collect(),
        outputs: outputs
            .into_iter()
            .map(|(name, from)| (name, output(from), topology.output(from).optional))
            .collect(),
        errors: errors.into_iter().map(output).collect(),
        has_end: topology.nodes.range(nodes.clone()).any(|(_, node)| {
            node.inputs.is_empty() && (node.extent == Extent::Finite || node.auxiliary)
        }),
        nodes,
        capacity: None,
        reads,
        writes,
        appends,
        is_end: end.is_some(),
        chain: stage.chain.members(),
        fields: stage.fields.clone(),
    };
    Ok((unit, end))
}

/// A stage that became one node is that node, and no composite.
pub(crate) fn name_if_alone(draft: &mut Draft, nodes: Range<StageId>, name: &str) {
    let mut nodes = draft.topology.nodes.range_mut(nodes);
    if let (Some((_, node)), None) = (nodes.next(), nodes.next()) {
        (node.name, node.scope) = (name.to_owned(), split_scope(name).0.to_owned());
        draft.topology.composites.retain(|composite| composite != name);
    }
}

fn configure(
    p: &Pipeline,
    nodes: Range<StageId>,
    options: &options::Options,
) -> Result<(), Problem> {
    let mut draft = p.draft.lock();
    let nodes = draft.topology.nodes.range_mut(nodes).map(|(_, node)| node);
    let mut has_a_source = false;
    for node in nodes {
        let is_source = node.inputs.is_empty();
        has_a_source |= is_source;
        node.auxiliary |= options.auxiliary && is_source;
        if !matches!(node.kind, NodeKind::Stage { .. }) {
            continue;
        }
        if options.on_error != options::OnError::Fail {
            node.on_error = options.on_error.into();
        }
        if options.placement != options::Placement::Runtime {
            node.placement = options.placement.into();
        }
        #[cfg(feature = "realtime")]
        if let Some(schedule) = &options.schedule {
            (node.schedule, node.placement) = (Some(schedule.into()), Placement::Thread);
        }
    }
    if options.schedule.is_some() && !cfg!(feature = "realtime") {
        return Err(Problem::of_setting(
            "schedule",
            "this teejoin was built without the feature `realtime`",
        ));
    }
    if options.auxiliary && !has_a_source {
        return Err(Problem::of_setting("auxiliary", "only a source can be `auxiliary`"));
    }
    Ok(())
}

fn sharing(stage: &StageSpec, replicas: &options::Replicas) -> Result<Replicas<Record>, Problem> {
    let options::Replicas { count, unordered, by, max } = replicas.clone();
    let refuse = |why: &str| Err(Problem::of_setting("replicas", why));
    if !(1..=MOST_REPLICAS).contains(&count)
        || max.is_some_and(|max| !(count..=MOST_REPLICAS).contains(&max))
    {
        return refuse("`count` is from 1 to 1,024, and `max` from `count` to 1,024");
    }
    if stage.info.connects {
        return refuse(
            "a stage that connects to something has settings of its own for parallel work",
        );
    }
    if stage.info.is_stateless == Some(false) {
        if !stage.info.keeps_keys_apart {
            return refuse(
                "this stage keeps state across all its records, so it cannot have replicas",
            );
        }
        // Its state is kept by key, so all of a key's records must meet.
        let keys =
            stage.node.get("by").map(|keys| stage.scope.read::<Vec<crate::record::Text>>(keys));
        let keys = keys.transpose()?.unwrap_or_default();
        if by.is_empty() || max.is_some() || !by.iter().all(|field| keys.contains(field)) {
            return refuse(
                "this stage keeps state, so its replicas need a `by` of fields from its own `by`, and no `max`",
            );
        }
    }
    let sharing = match (by.is_empty(), unordered) {
        (true, true) => Replicas::unordered(count),
        (true, false) => Replicas::ordered(count),
        (false, _) => Replicas::by_key(count, move |record| ReplicaKeys::key_of(&by, record)),
    };
    Ok(match max {
        Some(max) => sharing.elastic(count..=max),
        None => sharing,
    })
}

/// A set of replicas has one output, so errors cross it among the results, and are split off after.
fn replicate(
    cx: &mut Build<'_>,
    stage: &StageSpec,
    replicas: &options::Replicas,
    recipe: Arc<dyn Recipe>,
    has_errors: bool,
) -> Result<(), Problem> {
    let (sharing, problem) = (sharing(stage, replicas)?, Arc::new(Mutex::new(None)));
    let (name, source, options) =
        (stage.name.clone(), Arc::clone(&stage.span.source), stage.options.clone());
    let (resources, noted) = (cx.resources().clone(), Arc::clone(&problem));
    let copy = move |records: Flow<Record>| {
        let p = records.pipeline();
        let first = p.draft.lock().topology.next_id;
        let mut cx = Build::new(&p, &name, &source, &resources);
        cx.replica_keys = options.replicas.as_ref().and_then(|it| ReplicaKeys::new(&p, &it.by));
        let built = recipe.build(&mut cx);
        let parts = cx.finish();
        let nodes = first..p.draft.lock().topology.next_id;
        let ends = built.and_then(|()| configure(&p, nodes, &options)).and_then(|()| {
            match (&parts.inputs[..], &parts.outputs[..]) {
                ([(_, input)], [(_, output)]) => Ok((*input, *output)),
                _ => Err(Problem::of_setting(
                    "replicas",
                    "only a stage with one input and one output can have replicas",
                )),
            }
        });
        let flow = |port: PortId| {
            Flow::<Record>::new(StageRef { draft: p.draft.clone(), id: port.stage }, port)
        };
        let results = match ends {
            Ok((input, output)) => {
                p.draft.lock().link(records.port, input);
                flow(output).map(Ok)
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
        let both = p.merge(errors.chain([results]), Merge::fair());
        // So that the signal which ends a turn stays behind the turn's records on both ways.
        both.__stage().change(|node| node.aligns_raised = true);
        both
    };
    let results = cx.input().replicate("replicas", sharing, copy);
    let ports = cx.pipeline().add("sort", Sort::default());
    results.to(ports.input);
    cx.output(ports.out);
    cx.errors(ports.errors);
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
