//! Reads a file into a [`Spec`], and writes out its composites on the way.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::spec::{Reference, Spec, StageSpec, in_setting};
use crate::config::document::error::MOST_PROBLEMS;
use crate::config::document::file::check_version;
use crate::config::document::yaml::{Entry, Kind, MOST_BYTES, Node, Scope};
use crate::config::registry::options::OPTIONS;
use crate::config::{Error, KnownFields, PipelineFile, Problem, Purpose, Registry, Resources};
use crate::extend::HashSet;

const SECTIONS: &[&str] = &["version", "settings", "stages", "composites", "tests", "layout"];
const MOST_STAGES: usize = 20_000;
const MOST_NESTING: usize = 16;

/// Where a list of stages stands: in the file itself, or in a use of a composite.
#[derive(Default)]
struct Level<'a> {
    prefix: String,
    scope: Scope,
    /// What `in` stands for.
    inputs: Option<Vec<Reference>>,
    within: Vec<&'a str>,
}

struct Flattener<'a> {
    registry: &'a Registry,
    composites: &'a [Entry],
    spec: Spec,
    problems: Vec<Problem>,
    visited: usize,
    /// The bytes of the stages so far, as they are written out.
    size: usize,
}

impl Spec {
    pub fn of(file: &PipelineFile, registry: &Registry) -> Result<Self, Error> {
        let (root, scope) = (&file.root, &file.scope);
        let missing = |key: &str, help| {
            Problem::new(format_args!("the file has no `{key}`")).with_help(help).at(&root.span)
        };
        let version =
            root.get("version").ok_or_else(|| missing("version", "begin it with `version: 1`"));
        if let Ok(version) = version {
            check_version(scope.read(version)?, version)?;
        }
        // Keys that begin with `x-` are the user's own, such as homes for anchors.
        root.only(|key| !key.starts_with("x-"))
            .check_keys("section", &[SECTIONS, Resources::SECTIONS].concat())?;
        version?;
        let stages = root
            .get("stages")
            .ok_or_else(|| missing("stages", "list each stage there, under its name"))?;
        let settings =
            root.get("settings").map(|node| scope.read(node)).transpose()?.unwrap_or_default();
        let composites = root.get("composites").map_or(Ok(&[][..]), Node::entries)?;
        let spec = Self {
            settings,
            stages: Vec::new(),
            loading: file.load_options.clone(),
            dropping_type: registry.type_for(Purpose::Dropping).map(str::to_owned),
            composites: BTreeMap::new(),
        };
        let mut flattener =
            Flattener { registry, composites, spec, problems: Vec::new(), visited: 0, size: 0 };
        flattener.stages(stages, &Level { scope: scope.clone(), ..Level::default() })?;
        Error::unless_empty(flattener.problems)?;
        super::prune::prune(&mut flattener.spec);
        Ok(flattener.spec)
    }
}

impl<'a> Flattener<'a> {
    fn stages(&mut self, stages: &'a Node, level: &Level<'a>) -> Result<(), Problem> {
        for entry in stages.entries()? {
            let was_within = self.visited <= MOST_STAGES && self.size <= MOST_BYTES;
            let around =
                level.inputs.as_ref().map_or(0, |inputs| 64 * inputs.len()) + level.prefix.len();
            let parameters: usize = level.scope.parameters.values().map(Node::size).sum();
            self.visited += 1;
            self.size += entry.key.len() + entry.value.size() + around + parameters;
            if self.visited > MOST_STAGES || self.size > MOST_BYTES {
                let why = format!(
                    "with its composites written out, the file has over {MOST_STAGES} stages or 32 MiB"
                );
                self.problems.extend(was_within.then(|| Problem::new(why).at(&entry.key_span)));
                break;
            }
            if self.problems.len() >= MOST_PROBLEMS {
                break;
            }
            let name = format!("{}{}", level.prefix, entry.key);
            if self.spec.loading.left_out.contains(&name) {
                continue;
            }
            if let Err(problem) = self.stage(&name, entry, level) {
                self.problems
                    .push(in_setting(problem.at(&entry.key_span).in_stage(&name), &entry.value));
            }
        }
        Ok(())
    }

    fn stage(&mut self, name: &str, entry: &'a Entry, level: &Level<'a>) -> Result<(), Problem> {
        let (node, scope) = (&entry.value, &level.scope);
        if entry.key.is_empty()
            || entry.key.contains(['.', '/', '#'])
            || (&*entry.key == "in" && level.inputs.is_some())
        {
            return Err(Problem::new(
                "a name is not empty, has no `.`, `/` or `#`, and in a composite is not `in`",
            ));
        }
        node.entries()?;
        let kind = node.get("type").ok_or_else(|| {
            Problem::new("it has no `type`").with_help("`teejoin stages` lists them")
        })?;
        let (kind, kind_span) = (scope.read::<String>(kind)?, &kind.span);
        if let Some(composite) = self.composites.iter().find(|composite| *composite.key == kind) {
            return self.composite(name, node, composite, level);
        }
        let composites = self.composites.iter().map(|composite| &*composite.key);
        let info = self.registry.find(&kind, composites).map_err(|it| it.at(kind_span))?;
        let inputs = match node.get("inputs") {
            None => Vec::new(),
            Some(Node { kind: Kind::Map(ports), .. }) => {
                let port = |port: &Entry| {
                    let name =
                        Reference { path: port.key.to_string(), span: port.key_span.clone() };
                    Ok((Some(name), level.references(&port.value)?))
                };
                ports.iter().map(port).collect::<Result<_, Problem>>()?
            }
            Some(list) => vec![(None, level.references(list)?)],
        };
        let options =
            scope.read(&node.only(|key| OPTIONS[2..].contains(&key) && !info.has_its_own(key)))?;
        let (name, span, node, scope) =
            (name.to_owned(), entry.key_span.clone(), node.clone(), scope.clone());
        self.spec.stages.push(StageSpec {
            name,
            span,
            info,
            node,
            scope,
            options,
            inputs,
            fields: KnownFields::default(),
        });
        Ok(())
    }

    fn composite(
        &mut self,
        name: &str,
        usage: &Node,
        composite: &'a Entry,
        outer: &Level<'a>,
    ) -> Result<(), Problem> {
        let (kind, definition) = (&*composite.key, &composite.value);
        if outer.within.contains(&kind) || outer.within.len() >= MOST_NESTING {
            return Err(Problem::new(format_args!(
                "the composite `{kind}` is inside itself, or over {MOST_NESTING} others"
            )));
        }
        definition.check_keys("part of a composite", &["parameters", "stages", "output"])?;
        let declared = definition.get("parameters").map_or(Ok(&[][..]), Node::entries)?;
        let known: Vec<_> =
            declared.iter().map(|entry| &*entry.key).chain(["type", "inputs"]).collect();
        usage.check_keys("parameter", &known)?;
        let at_the_top = Scope { parameters: Arc::default(), ..outer.scope.clone() };
        let parameters = declared.iter().map(|Entry { key, value: default, .. }| {
            let value = match usage.get(key) {
                Some(value) => outer.scope.fill_all(value)?,
                None if default.is_null() => {
                    return Err(Problem::new(format_args!("the parameter `{key}` is missing")));
                }
                None => at_the_top.fill_all(default)?,
            };
            Ok((key.to_string(), value))
        });
        let level = Level {
            prefix: format!("{name}/"),
            scope: Scope {
                parameters: Arc::new(parameters.collect::<Result<_, _>>()?),
                ..outer.scope.clone()
            },
            inputs: Some(
                usage.get("inputs").map_or(Ok(Vec::new()), |list| outer.references(list))?,
            ),
            within: [&outer.within[..], &[kind]].concat(),
        };
        let output = definition.get("output").map(|output| level.reference(output)).transpose()?;
        self.spec.composites.insert(name.to_owned(), output);
        let no_stages = || {
            Problem::new(format_args!("the composite `{kind}` has no `stages`"))
                .at(&composite.key_span)
        };
        self.stages(definition.get("stages").ok_or_else(no_stages)?, &level)
    }
}

impl Level<'_> {
    fn reference(&self, node: &Node) -> Result<Reference, Problem> {
        Ok(Reference {
            path: format!("{}{}", self.prefix, self.scope.read::<String>(node)?),
            span: node.span.clone(),
        })
    }

    fn references(&self, list: &Node) -> Result<Vec<Reference>, Problem> {
        let mut all = Vec::<Reference>::new();
        let mut seen = HashSet::default();
        for node in list.items() {
            let reference = self.reference(node)?;
            if !seen.insert(reference.path.clone()) {
                return Err(Problem::new("this input is listed twice").at(&node.span));
            }
            match &self.inputs {
                Some(inputs) if reference.path[self.prefix.len()..] == *"in" => {
                    all.extend_from_slice(inputs)
                }
                _ => all.push(reference),
            }
        }
        Ok(all)
    }
}
