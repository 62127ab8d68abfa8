//! Resolves the references of a file to the ports that its stages turn out to have.

use std::collections::BTreeMap;

use super::spec::{Reference, Spec, StageSpec};
use super::unit::Unit;
use crate::config::document::error::MOST_PROBLEMS;
use crate::config::document::outline::ERRORS;
use crate::config::{Error, Link, Outline, Problem, StageOutline};
use crate::extend::HashSet;

struct Resolver<'a> {
    spec: &'a Spec,
    units: &'a BTreeMap<String, Unit>,
}

impl Resolver<'_> {
    /// The stages and their outputs. `reader` is left out of the errors of a composite around it.
    fn outputs(&self, from: &Reference, reader: &str) -> Result<Vec<(String, String)>, Problem> {
        let (name, port) = crate::engine::graph::split_port(&from.path);
        let found = match (self.units.get(name), self.spec.composites.get(name), port) {
            (Some(_), _, Some(ERRORS)) => Ok(vec![(name.to_owned(), ERRORS.to_owned())]),
            (Some(unit), _, _) => {
                let names: Vec<_> = unit.outputs.iter().map(|(name, ..)| name.as_str()).collect();
                pick(name, "output", &names, port).map(|port| vec![(name.to_owned(), port)])
            }
            (_, Some(_), Some(ERRORS)) => Ok(self.loose_errors(name, reader)),
            (_, Some(Some(output)), None | Some("out")) => self.outputs(output, reader),
            (_, Some(_), None) => {
                Err(Problem::new(format_args!("the composite of `{name}` has no `output`")))
            }
            (_, Some(_), Some(port)) => Err(Problem::unknown("output", port, ["out", ERRORS])),
            (None, None, _) => {
                let known = self.units.keys().chain(self.spec.composites.keys());
                Err(Problem::unknown("stage", name, known.map(String::as_str)))
            }
        };
        found.map_err(|problem| problem.at(&from.span))
    }

    /// Those of a composite's stages that nothing inside it reads.
    fn loose_errors(&self, composite: &str, reader: &str) -> Vec<(String, String)> {
        let prefix = format!("{composite}/");
        let inside = || self.spec.stages.iter().filter(|stage| stage.name.starts_with(&prefix));
        let read = inside().flat_map(|stage| &stage.inputs).flat_map(|(_, from)| from);
        let read: Vec<_> = read
            .filter_map(|from| from.path.strip_suffix(".errors"))
            .filter(|name| name.starts_with(&prefix))
            .collect();
        let is_read = |name: &str| {
            read.iter().any(|read| {
                name.strip_prefix(read).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            })
        };
        let loose = inside().filter(|stage| stage.name != reader && !is_read(&stage.name));
        loose.map(|stage| (stage.name.clone(), ERRORS.to_owned())).collect()
    }

    fn links_to(&self, stage: &StageSpec, problems: &mut Vec<Problem>) -> Vec<Link> {
        let names: Vec<_> =
            self.units[&stage.name].inputs.iter().map(|(name, _)| name.as_str()).collect();
        let (mut links, before) = (Vec::new(), problems.len());
        for (port, references) in
            stage.inputs.iter().filter(|(_, references)| !references.is_empty())
        {
            let input =
                match pick(&stage.name, "input", &names, port.as_ref().map(|port| &*port.path)) {
                    Ok(input) => input,
                    Err(problem) => {
                        problems.push(
                            stage.blame(problem.at(&port.as_ref().unwrap_or(&references[0]).span)),
                        );
                        continue;
                    }
                };
            for reference in references {
                if problems.len() >= MOST_PROBLEMS {
                    return links;
                }
                let link = |(from, output)| Link {
                    from,
                    output,
                    to: stage.name.clone(),
                    input: input.clone(),
                };
                match self.outputs(reference, &stage.name) {
                    Ok(outputs) => links.extend(outputs.into_iter().map(link)),
                    Err(problem) => problems.push(stage.blame(problem)),
                }
            }
        }
        if let Some(loose) = names
            .iter()
            .find(|name| problems.len() == before && links.iter().all(|link| link.input != **name))
        {
            let (why, help) = match names.len() {
                1 => ("it has no `inputs`".to_owned(), "write `inputs: [stage]`".to_owned()),
                _ => (
                    format!("nothing goes to its input `{loose}`"),
                    format!("write `inputs: {{ {loose}: [stage], .. }}`"),
                ),
            };
            problems.push(stage.blame(Problem::new(why).with_help(help)));
        }
        links
    }
}

/// With no name it is the only port, or the output `out`, or the input `in` if that is all there is.
fn pick(stage: &str, side: &str, names: &[&str], wanted: Option<&str>) -> Result<String, Problem> {
    match (wanted, names) {
        (_, []) => Err(Problem::new(format_args!("`{stage}` has no {side}"))),
        (None | Some("in" | "out"), [only]) => Ok((*only).to_owned()),
        (Some(name), _) if names.contains(&name) => Ok(name.to_owned()),
        (Some(name), _) => {
            let errors = (side == "output").then_some(ERRORS);
            Err(Problem::unknown(side, name, names.iter().copied().chain(errors)))
        }
        (None, _) if names.contains(&"out") => Ok("out".to_owned()),
        (None, _) => Err(Problem::new(format_args!(
            "name one of the {side}s of `{stage}`: `{}`",
            names.join("`, `")
        ))),
    }
}

impl Outline {
    pub(crate) fn of(spec: &Spec, units: &BTreeMap<String, Unit>) -> Result<Self, Error> {
        let (resolver, mut problems) = (Resolver { spec, units }, Vec::new());
        let mut links: Vec<_> =
            spec.stages.iter().flat_map(|stage| resolver.links_to(stage, &mut problems)).collect();
        let mut seen = HashSet::default();
        links.retain(|link| seen.insert(link.clone()));
        // After a misspelt name, an unread output is only its echo.
        Error::unless_empty(std::mem::take(&mut problems))?;
        let read: HashSet<_> = links.iter().map(|link| (&link.from, &link.output)).collect();
        for stage in spec.stages.iter().filter(|_| !spec.loading.is_unfinished) {
            let outputs = &units[&stage.name].outputs;
            let unread = outputs.iter().filter(|it| !it.2 && !read.contains(&(&stage.name, &it.0)));
            for (port, ..) in unread {
                let is_main = outputs.len() == 1 || port == "out";
                let path =
                    if is_main { stage.name.clone() } else { format!("{}.{port}", stage.name) };
                let mut help = format!("give another stage `inputs: [{path}]`");
                help.extend(
                    spec.dropping_type.iter().map(|it| format!(". The type `{it}` drops records")),
                );
                let problem = Problem::new(format_args!("nothing reads `{path}`"));
                problems.push(stage.blame(problem.with_help(help)));
            }
        }
        Error::unless_empty(problems)?;
        let stage = |stage: &StageSpec| StageOutline {
            name: stage.name.clone(),
            item_types: units[&stage.name].item_types.clone(),
            guarantee: None,
            type_name: stage.info.name().to_owned(),
            inputs: units[&stage.name].inputs.iter().map(|(name, _)| name.clone()).collect(),
            outputs: units[&stage.name].outputs.iter().map(|(name, ..)| name.clone()).collect(),
        };
        Ok(Self { stages: spec.stages.iter().map(stage).collect(), links })
    }
}
