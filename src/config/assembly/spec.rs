//! A file as a flat list of stages, with its composites written out.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use crate::Fault;
use crate::config::document::yaml::{Entry, Kind, Node, Scope, Span};
use crate::config::registry::options::{OPTIONS, Options, PipelineSettings};
use crate::config::{Error, KnownFields, Link, LoadOptions, Problem, TypeInfo};
use crate::extend::HashSet;
use crate::record::Value;

pub(crate) struct Spec {
    pub settings: PipelineSettings,
    pub stages: Vec<StageSpec>,
    pub loading: LoadOptions,
    /// The type to recommend for an output that nothing reads.
    pub dropping_type: Option<String>,
    /// For each use of a composite, the port that is its output.
    pub composites: BTreeMap<String, Option<Reference>>,
}

pub(crate) struct StageSpec {
    pub name: String,
    pub span: Span,
    pub info: Arc<TypeInfo>,
    pub node: Node,
    pub scope: Scope,
    pub options: Options,
    pub fields: KnownFields,
    /// By input. That has no name if the stage has just one.
    pub inputs: Vec<(Option<Reference>, Vec<Reference>)>,
}

/// `stage` or `stage.port`, with the prefix of the composites around it.
#[derive(Clone)]
pub(crate) struct Reference {
    pub path: String,
    pub span: Span,
}

/// A reference without its port, if that is `out`, or the `in` which is taken for an only port.
pub(crate) fn producer(reference: &str) -> &str {
    reference.strip_suffix(".out").or(reference.strip_suffix(".in")).unwrap_or(reference)
}

impl Spec {
    /// Of all the stages, and the outputs of composites.
    pub fn references(&self) -> impl Iterator<Item = &Reference> {
        let inputs = self.stages.iter().flat_map(|stage| &stage.inputs);
        inputs.flat_map(|(_, from)| from).chain(self.composites.values().flatten())
    }

    /// The stages whose `errors` something reads. Those of a composite are the ones of its stages.
    pub fn with_errors_read(&self) -> HashSet<&str> {
        let named: HashSet<_> =
            self.references().filter_map(|from| from.path.strip_suffix(".errors")).collect();
        let is_read = |name: &&str| {
            self.loading.is_unfinished
                || named.contains(name)
                || name.match_indices('/').any(|(at, _)| named.contains(&name[..at]))
        };
        self.stages.iter().map(|stage| stage.name.as_str()).filter(is_read).collect()
    }

    /// Has the stages that are `chosen` ask for their fields along these links from now on.
    pub fn link_fields(&self, links: &[Link], chosen: impl Fn(&str) -> bool) {
        KnownFields::link(self.stages.iter().map(|stage| &stage.fields), links, chosen);
    }

    /// Puts a fault of the graph at the stage of the file that it comes from.
    fn locate(&self, fault: &Fault) -> Problem {
        let is_its = |name: &str| {
            let rest = fault.stage().and_then(|node| node.strip_prefix(name));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        match self.stages.iter().find(|stage| is_its(&stage.name)) {
            Some(stage) if fault.message().ends_with("or reset its state") => {
                let help =
                    "to reset it, give the stage a `reset` with a new label, such as `reset: 2`";
                stage.blame(Problem::new(fault.message()).with_help(help).restart())
            }
            Some(stage) => stage.blame(Problem::new(fault.message())),
            None if fault.message().contains("reset all of its state") => {
                Problem::new(fault).with_help("`teejoin state reset FILE --all` does that")
            }
            None => Problem::new(fault),
        }
    }

    /// Says in the file's terms why the engine has refused a start or an edit.
    pub fn refusal(&self, error: &crate::Error) -> Error {
        let faults = error.faults().iter().map(|fault| self.locate(fault)).collect();
        let has_ended = error.kind() == crate::ErrorKind::Unavailable;
        let other = if has_ended { Problem::new(error).restart() } else { Problem::new(error) };
        Error::unless_empty(faults).err().unwrap_or_else(|| other.into())
    }
}

impl StageSpec {
    pub fn settings(&self) -> Node {
        Node {
            span: self.span.clone(),
            ..self.node.only(|key| !OPTIONS.contains(&key) || self.info.has_its_own(key))
        }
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
        format!("{:x}", hasher.finish())
    }

    /// Differs if it may give other records. It is the same in every run of one release.
    pub fn meaning(&self) -> u64 {
        const TUNING: &[&str] = &[
            "capacity",
            "placement",
            "replicas",
            "schedule",
            "path",
            "saved",
            "on_error",
            "overflow",
        ];
        let (mut hasher, node) =
            (DefaultHasher::new(), self.node.only(|key| !TUNING.contains(&key)));
        self.name.hash(&mut hasher);
        self.digest(&node, &mut hasher);
        hasher.finish()
    }

    /// The same on every machine, for any values of the variables, any `path` and any tuning.
    pub fn stable_digest(&self) -> String {
        const LEFT_OUT: &[&str] =
            &["inputs", "path", "capacity", "placement", "replicas", "schedule"];
        let settings = self.node.entries().unwrap_or_default().iter();
        let settings = settings.filter(|entry| !LEFT_OUT.contains(&&*entry.key));
        let settings = settings.filter(|entry| !self.info.has_secrets || &*entry.key == "type");
        let mut parts: Vec<_> = settings
            .map(|entry| format!("{}: {}\n", entry.key, as_digested(&entry.value.to_value())))
            .collect();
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
pub(crate) fn in_setting(mut problem: Problem, stage: &Node) -> Problem {
    let at = problem.0.span.as_ref().map(|span| span.range.start);
    let holds = |entry: &&Entry| {
        at.is_some_and(|at| (entry.key_span.range.start..=entry.value.span.range.end).contains(&at))
    };
    problem.0.setting =
        stage.entries().unwrap_or_default().iter().find(holds).map(|entry| entry.key.to_string());
    problem
}

/// Profiles store digests, in which a fraction counts as its float and a huge integer as text.
fn as_digested(value: &Value) -> Value {
    match value {
        Value::Number(number) if number.as_str() == "-0" => Value::Int(0),
        Value::Number(number) => Value::Float(number.to_f64()),
        Value::Decimal(integer) => integer.to_string().into(),
        Value::List(items) => Value::List(items.iter().map(as_digested).collect()),
        Value::Record(it) => {
            it.names().record(it.values().iter().map(as_digested).collect()).into()
        }
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_digested_as_stored_profiles_have_them() {
        let written = r#"{"a":[19.90,1e3,-0,7],"b":123456789012345678901234}"#;
        let digested = as_digested(&serde_json::from_str(written).unwrap()).to_string();
        assert_eq!(digested, r#"{"a":[19.9,1000.0,0,7],"b":"123456789012345678901234"}"#);
    }
}
