//! Reads the settings of a file's stages, and makes their connections.

use std::path::PathBuf;
use std::sync::Arc;

use super::absorb::absorb;
use super::spec::{Spec, StageSpec};
use super::unit::{Assembly, Unit};
use crate::Configure;
use crate::config::registry::options::OPTIONS;
use crate::config::registry::stage_type::{Recipe, recipe_of};
use crate::config::{
    Build, Error, KnownFields, PipelineFile, Problem, Recovery, Registry, Resources, TypeInfo,
};
use crate::engine::graph::Node;
use crate::extend::HashMap;

/// A file whose new and changed stages are ready to be built.
pub(crate) struct Prepared {
    pub spec: Spec,
    pub resources: Resources,
    pub(super) path: Option<PathBuf>,
    pub(super) changed: HashMap<String, Changed>,
    is_connected: bool,
}

pub(super) struct Changed {
    recipe: Arc<dyn Recipe>,
    is_muted: bool,
    pub fingerprint: String,
    /// As in [`Unit`].
    pub absorbed: Option<Vec<String>>,
}

impl Changed {
    pub fn recovery(&self) -> Recovery {
        if self.is_muted { Recovery::Unknown } else { self.recipe.recovery() }
    }
}

impl Prepared {
    /// It reaches nothing outside. `running` is what the run has, if this is for an edit.
    pub fn read(
        file: &PipelineFile,
        registry: &Registry,
        running: Option<(&Assembly, &Resources)>,
    ) -> Result<Self, Error> {
        let mut spec = Spec::of(file, registry)?;
        let resources = Resources::read(file, running.map(|(_, resources)| resources))?;
        let (mut recipes, mut problems) = (Vec::new(), Vec::new());
        for stage in &spec.stages {
            match read_settings(stage, &resources) {
                Ok(recipe) => recipes.push(recipe),
                Err(problem) => problems.push(stage.blame(problem)),
            }
        }
        Error::unless_empty(problems)?;
        let absorbed = absorb(&spec, &mut recipes);
        let (mut changed, with_errors) = (HashMap::default(), spec.with_errors_read());
        let mut fields = Vec::new();
        for ((stage, recipe), absorbed) in spec.stages.iter().zip(recipes).zip(absorbed) {
            let StageSpec { name, info, options, .. } = stage;
            let sorts_errors = options.replicas.is_some() && with_errors.contains(&**name);
            let is_muted = info.outputs.is_empty()
                && (spec.loading.muted.contains(name)
                    || spec.loading.muted_types.contains(info.name()));
            let later = absorbed.iter().flatten().map(|&at| &spec.stages[at]);
            let prints = Vec::from_iter(later.clone().chain([stage]).map(StageSpec::fingerprint));
            let absorbed = absorbed.is_some().then(|| later.map(|it| it.name.clone()).collect());
            let fingerprint = format!("{prints:?} {absorbed:?} {sorts_errors} {is_muted}");
            match running.and_then(|(assembly, _)| assembly.units.get(name)) {
                Some(old) if old.fingerprint == fingerprint => fields.push(old.fields.clone()),
                _ => {
                    fields.push(KnownFields::new(name, recipe.output_fields()));
                    let stage = Changed { recipe: recipe.into(), is_muted, fingerprint, absorbed };
                    changed.insert(name.clone(), stage);
                }
            }
        }
        spec.stages.iter_mut().zip(fields).for_each(|(stage, fields)| stage.fields = fields);
        Ok(Self { spec, resources, path: file.path.clone(), changed, is_connected: false })
    }

    /// Whether [`connect`](Self::connect) would reach anything, and so change what is built.
    pub fn connects(&self) -> bool {
        let is_new = |name| self.changed.get(name).is_some_and(|stage| !stage.is_muted);
        self.resources.connects()
            || self.spec.stages.iter().any(|stage| stage.info.connects && is_new(&stage.name))
    }

    /// Whether what has been built for a stage must make way for what is connected.
    pub(super) fn is_provisional(&self, stage: &StageSpec, unit: &Unit) -> bool {
        let Some(changed) = self.changed.get(&stage.name) else { return false };
        (stage.info.connects && !changed.is_muted)
            || (unit.uses_resources && self.resources.connects())
            // Validation may have bound a stand-in to a field of any stage.
            || self.resources.connects_variables()
    }

    /// Nothing may be left of what the stages that connect have built.
    pub(super) async fn connect(&mut self) -> Result<(), Error> {
        self.resources.connect().await?;
        let mut problems = Vec::new();
        for stage in self.spec.stages.iter().filter(|stage| stage.info.connects) {
            if let Some(changed) = self.changed.get_mut(&stage.name).filter(|it| !it.is_muted) {
                let recipe = Arc::get_mut(&mut changed.recipe).expect("its replicas are gone");
                let connected = recipe.connect(&self.resources).await;
                problems.extend(connected.err().map(|problem| stage.blame(problem)));
            }
        }
        self.is_connected = true;
        Error::unless_empty(problems)
    }

    /// What builds a stage, unless the run has it already.
    pub fn recipe(&self, stage: &StageSpec) -> Option<Arc<dyn Recipe>> {
        let changed = self.changed.get(&stage.name)?;
        Some(if changed.is_muted || (stage.info.needs_connection && !self.is_connected) {
            stand_in(Arc::clone(&stage.info), changed.recovery()).into()
        } else if changed.absorbed.is_none() {
            recipe_of(pass_on).into()
        } else {
            Arc::clone(&changed.recipe)
        })
    }
}

fn read_settings(stage: &StageSpec, resources: &Resources) -> Result<Box<dyn Recipe>, Problem> {
    let (settings, info) = (stage.settings(), &stage.info);
    // Schemas take time to make, so the stock types are taken on trust.
    let is_taken = |key: &&&str| {
        !info.is_stock && info.schema()["properties"].get(**key).is_some() && !info.has_its_own(key)
    };
    if let Some(key) = OPTIONS.iter().find(is_taken) {
        let why = format!("its type has a setting `{key}`, which is an option of every stage");
        return Err(Problem::new(why).with_help("rename that setting"));
    }
    let recipe = (info.read)(&settings, &stage.scope).map_err(|problem| {
        // The name that was meant may be that of an option.
        let known = info.schema()["properties"].as_object().into_iter().flat_map(|all| all.keys());
        let known: Vec<_> = known.map(String::as_str).chain(OPTIONS.iter().copied()).collect();
        let is_unknown = problem.message().starts_with("there is no setting");
        settings.check_keys("setting", &known).err().filter(|_| is_unknown).unwrap_or(problem)
    })?;
    recipe.check(resources)?;
    Ok(recipe)
}

/// Has the ports of a type, and does nothing.
fn stand_in(info: Arc<TypeInfo>, recovery: Recovery) -> Box<dyn Recipe> {
    recipe_of(move |cx| {
        for name in &info.inputs {
            let _ = cx.named_input(name).for_each(drop);
        }
        for (index, name) in info.outputs.iter().enumerate() {
            let nothing = cx.pipeline().iter([]);
            if matches!(recovery, Recovery::Redelivers | Recovery::Exact) {
                nothing.stage_ref().change(|Node { checkpointing: it, .. }| {
                    (it.acknowledges, it.objection) = (true, None);
                });
            }
            if index == 0 {
                cx.named_output(name, nothing)
            } else {
                cx.optional_output(name, nothing)
            }
        }
        Ok(())
    })
}

/// What is left of a stage that another has absorbed.
fn pass_on(cx: &mut Build<'_>) -> Result<(), Problem> {
    let records = cx.input();
    cx.output(records);
    Ok(())
}
