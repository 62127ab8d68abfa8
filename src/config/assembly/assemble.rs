//! Makes a draft follow a file.

use std::collections::{BTreeMap, HashSet};

use super::prepared::Prepared;
use super::stage;
use super::unit::Assembly;
use crate::Pipeline;
use crate::config::registry::build::End;
use crate::config::{Error, Outline};

impl Prepared {
    /// Changes `p`, which has `old`. Also gives the ends that the new stages offer to the program.
    pub fn assemble(
        &self,
        p: &Pipeline,
        old: &Assembly,
    ) -> Result<(Assembly, BTreeMap<String, End>), Error> {
        let Self { spec, resources, changed, .. } = self;
        let names: HashSet<_> = spec.stages.iter().map(|stage| &stage.name).collect();
        let mut new = Assembly::default();
        for (name, unit) in &old.units {
            if names.contains(name) && !changed.contains_key(name) {
                new.units.insert(name.clone(), unit.clone());
            } else {
                p.draft.lock().remove(name);
            }
        }
        resources.install(p);
        let (mut ends, mut problems) = (BTreeMap::new(), Vec::new());
        let with_errors = spec.with_errors_read();
        for stage in &spec.stages {
            let Some(recipe) = self.recipe(stage) else { continue };
            let (name, has_errors) = (&stage.name, with_errors.contains(&*stage.name));
            match stage::build(p, stage, recipe, resources, has_errors, &spec.loading) {
                Ok((mut unit, end)) => {
                    unit.fingerprint = changed[name].fingerprint.clone();
                    unit.absorbed = changed[name].absorbed.clone();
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
        self.wire(p, old, &new);
        Ok((new, ends))
    }

    /// Links the ports that `new` has pipes between, and gives those their capacities.
    fn wire(&self, p: &Pipeline, old: &Assembly, new: &Assembly) {
        let draft = &mut *p.draft.lock();
        for output in
            old.pipes.keys().filter(|output| old.pipes.get(*output) != new.pipes.get(*output))
        {
            if let Ok(from) = draft.topology.find_output(output) {
                draft.unlink_output(from);
            }
        }
        for (output, input) in &new.pipes {
            let ends = draft
                .topology
                .find_output(output)
                .and_then(|from| Ok((from, draft.topology.find_input(input)?)));
            if let Some((from, to)) =
                draft.note(ends).filter(|&(from, to)| draft.topology.output(from).to != Some(to))
            {
                draft.unlink_output(from);
                draft.unlink_input(to);
                draft.link(from, to);
            }
        }
        for stage in &self.spec.stages {
            for (_, output, _) in &new.units[&stage.name].outputs {
                let Some(output) = draft
                    .topology
                    .find_output(output)
                    .ok()
                    .and_then(|from| draft.topology.output_mut(from))
                else {
                    continue;
                };
                // A stage that has just been built may have chosen a capacity of its own.
                if stage.options.capacity.is_some()
                    || old
                        .units
                        .get(&stage.name)
                        .is_some_and(|old| old.capacity.is_some() && output.live)
                {
                    output.capacity =
                        stage.options.capacity.or(new.units[&stage.name].own_capacity);
                }
            }
        }
    }
}
