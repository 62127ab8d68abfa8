//! A file as a flat list of stages, with its composites written out.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::error::MOST_PROBLEMS;
use super::gpu_chains::Chain;
use super::options::{OPTIONS, Options, PipelineSettings};
use super::resources::Resources;
use super::yaml::{Entry, Kind, MOST_BYTES, Node, Scope, Span};
use super::{Error, PipelineFile, Problem, Registry, TypeInfo};

const FORMAT: u64 = 1;
const SECTIONS: &[&str] = &["version", "settings", "stages", "composites", "tests", "layout"];
const MOST_STAGES: usize = 20_000;
const MOST_NESTING: usize = 16;

pub(super) struct Spec {
    pub settings: PipelineSettings,
    pub stages: Vec<StageSpec>,
    pub exploration: Option<super::exploration::Exploration>,
    /// For each use of a composite, the port that is its output.
    pub composites: BTreeMap<String, Option<Reference>>,
}

pub(super) struct StageSpec {
    pub name: String,
    pub span: Span,
    pub info: Arc<TypeInfo>,
    pub node: Node,
    pub scope: Scope,
    pub options: Options,
    pub chain: Chain,
    /// By input. That has no name if the stage has just one.
    pub inputs: Vec<(Option<Reference>, Vec<Reference>)>,
}

/// `stage` or `stage.port`, with the prefix of the composites around it.
#[derive(Clone)]
pub(super) struct Reference {
    pub path: String,
    pub span: Span,
}

impl StageSpec {
    pub fn settings(&self) -> Node {
        Node { span: self.span.clone(), ..self.node.only(|key| !OPTIONS.contains(&key)) }
    }

    /// Differs if the stage must be built anew.
    pub fn fingerprint(&self) -> String {
        let mut entries: Vec<_> = self.node.entries().unwrap_or_default().iter().collect();
        entries.retain(|entry| !["inputs", "capacity"].contains(&&*entry.key));
        entries.sort_by_key(|entry| &entry.key);
        let mut hasher = DefaultHasher::new();
        for entry in entries {
            entry.key.hash(&mut hasher);
            self.digest(&entry.value, &mut hasher);
        }
        self.chain.fingerprint().hash(&mut hasher);
        format!("{:x}", hasher.finish())
    }

    /// The same on every machine, for any values of the variables, any `path` and any tuning.
    pub fn stable_digest(&self) -> String {
        const LEFT_OUT: &[&str] =
            &["inputs", "path", "capacity", "placement", "replicas", "schedule"];
        let settings = self.node.entries().unwrap_or_default().iter();
        let settings = settings.filter(|entry| !LEFT_OUT.contains(&&*entry.key));
        // A connector's settings may hold a password, which could be guessed from a digest.
        let is_a_connector = super::stages::is_a_connector(self.info.name());
        let settings = settings.filter(|entry| !is_a_connector || &*entry.key == "type");
        let mut parts: Vec<_> =
            settings.map(|entry| format!("{}: {}\n", entry.key, entry.value.to_value())).collect();
        for (port, references) in &self.inputs {
            let port = port.as_ref().map_or("in", |port| &port.path);
            let paths = references.iter().map(|from| from.path.trim_end_matches(".out"));
            parts.extend(paths.map(|from| format!("{port} < {from}\n")));
        }
        parts.sort();
        format!("{:016x}", siphasher::sip::SipHasher13::new().hash(parts.concat().as_bytes()))
    }

    /// A scalar counts both as it is written and as it is filled in, since it may be a script.
    fn digest(&self, node: &Node, hasher: &mut DefaultHasher) {
        match &node.kind {
            Kind::Scalar { text, is_filled, .. } => {
                (text, node.to_value().kind()).hash(hasher);
                if !is_filled && text.contains("${") {
                    self.scope.fill(node).iter().for_each(|filled| self.digest(filled, hasher));
                }
            }
            Kind::List(items) => {
                items.iter().for_each(|item| self.digest(item, hasher));
                (items.len() != 1).then(|| items.len().hash(hasher));
            }
            Kind::Map(entries) => {
                entries.iter().map(|entry| &entry.key).collect::<Vec<_>>().hash(hasher);
                entries.iter().for_each(|entry| self.digest(&entry.value, hasher));
            }
        }
    }

    /// Names the stage in `problem`, and puts it at the setting that it blames, or else at the name.
    pub fn blame(&self, problem: Problem) -> Problem {
        let on_the_way = problem.0.keys.iter().scan(&self.node, |node, key| {
            *node = node.get(key)?;
            Some(node.span.clone())
        });
        let span = on_the_way.last().unwrap_or_else(|| self.span.clone());
        in_setting(problem.at(&span).in_stage(&self.name), &self.node)
    }
}

/// Notes which of the stage's settings the problem stands in.
fn in_setting(mut problem: Problem, stage: &Node) -> Problem {
    let at = problem.0.span.as_ref().map(|span| span.range.start);
    let holds = |entry: &&Entry| {
        at.is_some_and(|at| (entry.key_span.range.start..=entry.value.span.range.end).contains(&at))
    };
    problem.0.setting =
        stage.entries().unwrap_or_default().iter().find(holds).map(|entry| entry.key.to_string());
    problem
}

/// Where a list of stages stands: in the file itself, or in a use of a composite.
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

pub(super) fn check_version(version: u64, node: &Node) -> Result<(), Problem> {
    if version == FORMAT {
        return Ok(());
    }
    let why =
        format!("the file has version {version}, and this teejoin reads those of version {FORMAT}");
    let help = if version > FORMAT { "use a newer teejoin" } else { "the first version is 1" };
    Err(Problem::new(why).with_help(help).at(&node.span))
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
            exploration: file.exploration.clone(),
            composites: BTreeMap::new(),
        };
        let mut flattener =
            Flattener { registry, composites, spec, problems: Vec::new(), visited: 0, size: 0 };
        flattener.stages(
            stages,
            &Level {
                prefix: String::new(),
                scope: scope.clone(),
                inputs: None,
                within: Vec::new(),
            },
        )?;
        Error::unless_empty(flattener.problems)?;
        file.exploration.iter().for_each(|exploration| exploration.prune(&mut flattener.spec));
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
            if self.spec.exploration.as_ref().is_some_and(|it| it.parked.contains(&name)) {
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
        let Some(info) = self.registry.types.get(&kind).cloned() else {
            let known = self
                .registry
                .types
                .keys()
                .map(String::as_str)
                .chain(self.composites.iter().map(|c| &*c.key));
            return Err(super::stages::unknown_type(&kind, known).at(kind_span));
        };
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
        let options = scope.read(&node.only(|key| OPTIONS[2..].contains(&key)))?;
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
            chain: Chain::default(),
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
        let mut seen = std::collections::HashSet::new();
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
