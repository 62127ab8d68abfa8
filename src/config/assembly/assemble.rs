//! Makes a draft follow a file.

use std::collections::BTreeMap;

use super::prepared::Prepared;
use super::unit::Assembly;
use super::{saving, stage};
use crate::Pipeline;
use crate::config::registry::build::End;
use crate::config::{Error, Outline};
use crate::engine::stage::Binder;
use crate::extend::HashSet;

/// The ends that stages offer to the program, by stage.
pub(crate) type Ends = BTreeMap<String, End>;

impl Prepared {
    /// Changes `p`, which has `old`, and adds the ends of the new stages to `ends`.
    pub fn assemble(
        &self,
        p: &Pipeline,
        old: &Assembly,
        ends: &mut Ends,
    ) -> Result<Assembly, Error> {
        let names: HashSet<_> = self.spec.stages.iter().map(|stage| &stage.name).collect();
        let mut kept = old.clone();
        kept.remove_units(p, |name| !names.contains(name) || self.changed.contains_key(name));
        self.complete(p, &kept, old, ends)
    }

    /// Makes the connections of a file that has been assembled in `p` and validated, and builds
    /// again only what depends on them. `binder` is what `p` had for variables before.
    pub async fn connect_in(
        &mut self,
        p: &Pipeline,
        binder: Option<Box<dyn Binder>>,
        mut built: Assembly,
        ends: &mut Ends,
    ) -> Result<Assembly, Error> {
        let stages = self.spec.stages.iter();
        let stale = stages.filter(|stage| self.is_provisional(stage, &built.units[&stage.name]));
        let stale: HashSet<_> = stale.map(|stage| &stage.name).collect();
        built.remove_units(p, |name| stale.contains(name));
        ends.retain(|name, _| !stale.contains(name));
        if self.resources.connects_variables() {
            p.draft.lock().topology.binder = binder;
        }
        self.connect().await?;
        self.complete(p, &built, &built, ends)
    }

    /// Builds the stages that `kept` lacks, and links all of them in place of `old`.
    fn complete(
        &self,
        p: &Pipeline,
        kept: &Assembly,
        old: &Assembly,
        ends: &mut Ends,
    ) -> Result<Assembly, Error> {
        let Self { spec, resources, changed, .. } = self;
        let mut new =
            Assembly { units: kept.units.clone(), ticks: old.ticks.clone(), ..Assembly::default() };
        resources.install(p);
        let (with_errors, mut problems) = (spec.with_errors_read(), Vec::new());
        for stage in spec.stages.iter().filter(|stage| !kept.units.contains_key(&stage.name)) {
            let Some(recipe) = self.recipe(stage) else { continue };
            let (name, has_errors) = (&stage.name, with_errors.contains(&*stage.name));
            match stage::build(p, stage, recipe, resources, has_errors, &spec.loading) {
                Ok((mut unit, end)) => {
                    unit.fingerprint = changed[name].fingerprint.clone();
                    unit.absorbed = changed[name].absorbed.clone();
                    unit.type_name = stage.info.name().to_owned();
                    unit.recovery = changed[name].recovery();
                    new.units.insert(name.clone(), unit);
                    ends.extend(end.map(|end| (name.clone(), end)));
                }
                Err(problem) => problems.push(stage.blame(problem)),
            }
        }
        Error::unless_empty(problems)?;
        for stage in &spec.stages {
            new.units.entry(stage.name.clone()).and_modify(|unit| {
                (unit.capacity, unit.digest) = (stage.options.capacity, stage.stable_digest());
            });
        }
        new.outline = Outline::of(spec, &new.units)?;
        Error::unless_empty(self.check_files(&new.units))?;
        // The stages that run already follow once the edit has succeeded.
        spec.link_fields(&new.outline.links, |name| changed.contains_key(name));
        self.route(p, old, &mut new);
        new.follow_plans(|name| changed.contains_key(name));
        self.wire(p, old, &new);
        let has_store = resources.has_checkpoints();
        saving::decide(&mut p.draft.lock().topology, spec, has_store, old, &mut new)?;
        Ok(new)
    }

    /// Links the ports that `new` has pipes between, and gives those their capacities.
    fn wire(&self, p: &Pipeline, old: &Assembly, new: &Assembly) {
        let draft = &mut *p.draft.lock();
        draft.topology.index_added();
        for (output, _) in old.pipes.iter().filter(|(from, to)| new.pipes.get(*from) != Some(to)) {
            if let Ok(from) = draft.topology.find_output(output) {
                draft.unlink_output(from);
            }
        }
        for (output, input) in &new.pipes {
            let (from, to) = (draft.topology.find_output(output), draft.topology.find_input(input));
            if let Some((from, to)) = draft.note(from.and_then(|from| Ok((from, to?))))
                && draft.topology.output(from).to != Some(to)
            {
                draft.unlink_output(from);
                draft.unlink_input(to);
                draft.link(from, to);
            }
        }
        for (name, unit) in &new.units {
            let had_capacity = old.units.get(name).is_some_and(|old| old.capacity.is_some());
            for (_, output, _) in &unit.outputs {
                // A stage that has just been built may have chosen a capacity of its own.
                if let Ok(from) = draft.topology.find_output(output)
                    && let Some(output) = draft.topology.output_mut(from)
                    && (unit.capacity.is_some() || (had_capacity && output.live))
                {
                    output.capacity = unit.capacity.or(unit.own_capacity);
                }
            }
        }
    }
}
