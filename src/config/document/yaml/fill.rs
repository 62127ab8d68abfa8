//! Filling in `${NAME}` and `${NAME:-default}`. It comes after parsing, so a value is never YAML.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Entry, Kind, Node};
use crate::config::Problem;

/// What names stand for: a composite's parameters, then the caller's values, then the environment.
#[derive(Clone, Debug, Default)]
pub(crate) struct Scope {
    pub parameters: Arc<BTreeMap<String, Node>>,
    pub given: Arc<BTreeMap<String, String>>,
    /// The environment is not looked at.
    pub is_sealed: bool,
}

/// So that parameters which repeat each other cannot grow without bound.
const LONGEST: usize = 1 << 20;

impl Scope {
    /// Fills in a scalar. One that is nothing but a parameter takes its value, even a list or a map.
    pub fn fill(&self, node: &Node) -> Result<Node, Problem> {
        let Kind::Scalar { text, is_plain, is_filled: false } = &node.kind else {
            return Ok(node.clone());
        };
        let whole = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
        if let Some(parameter) = whole.and_then(|name| self.parameters.get(name)) {
            return Ok(parameter.clone());
        }
        let filled = self.fill_text(text).map_err(|problem| problem.at(&node.span))?;
        // A variable's value is never taken for a missing one.
        let is_plain = *is_plain
            && (filled == **text
                || !matches!(super::node::resolve(&filled), crate::record::Value::Null));
        Ok(Node {
            kind: Kind::Scalar { text: filled.into(), is_plain, is_filled: true },
            span: node.span.clone(),
        })
    }

    /// Fills in every scalar of a parameter's value.
    pub fn fill_all(&self, node: &Node) -> Result<Node, Problem> {
        let is_parameter = |node: &Node| {
            let Kind::Scalar { text, .. } = &node.kind else { return false };
            let name = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
            name.and_then(|name| self.parameters.get(name))
                .is_some_and(|p| !matches!(p.kind, Kind::Scalar { .. }))
        };
        let part = |node| match is_parameter(node) {
            true => Err(Problem::new("a list or a map can be passed on only as a whole parameter")
                .at(&node.span)),
            false => self.fill_all(node),
        };
        let kind = match &node.kind {
            Kind::Scalar { .. } => return self.fill(node),
            Kind::List(items) => Kind::List(items.iter().map(part).collect::<Result<_, _>>()?),
            Kind::Map(entries) => {
                let entries =
                    entries.iter().map(|e| Ok(Entry { value: part(&e.value)?, ..e.clone() }));
                Kind::Map(entries.collect::<Result<_, Problem>>()?)
            }
        };
        Ok(Node { kind, span: node.span.clone() })
    }

    fn fill_text(&self, mut rest: &str) -> Result<String, Problem> {
        let mut filled = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                filled.extend([before, "${"]);
                rest = after;
                continue;
            }
            let malformed = || {
                Problem::new("this `${` begins no `${NAME}` or `${NAME:-default}`")
                    .with_help("for the text `${`, write `$${`")
            };
            let (inside, after) = after.split_once('}').ok_or_else(malformed)?;
            let (name, default) =
                inside.split_once(":-").map_or((inside, None), |(n, d)| (n, Some(d)));
            if name.is_empty()
                || !name.chars().all(|c| c.is_alphanumeric() || c == '_')
                || inside.contains("${")
            {
                return Err(malformed());
            }
            let value = self.look_up(name)?.filter(|value| !value.is_empty() || default.is_none());
            let unset = || {
                let help = format!(
                    "set it in the environment or with `--set {name}=..`, or write `${{{name}:-default}}`"
                );
                Problem::new(format_args!("the variable `{name}` is not set")).with_help(help)
            };
            filled.extend([before, value.as_deref().or(default).ok_or_else(unset)?]);
            if filled.len() > LONGEST {
                return Err(Problem::new("filled in, this is over 1 MiB"));
            }
            rest = after;
        }
        Ok(filled + rest)
    }

    fn look_up(&self, name: &str) -> Result<Option<String>, Problem> {
        match (self.parameters.get(name), self.given.get(name)) {
            (Some(Node { kind: Kind::Scalar { text, .. }, .. }), _) => Ok(Some(text.to_string())),
            (Some(_), _) => Err(Problem::new(format_args!(
                "`{name}` is a list or a map, so it cannot be part of a text"
            ))),
            (None, Some(value)) => Ok(Some(value.clone())),
            (None, None) if self.is_sealed => Ok(None),
            (None, None) => {
                std::env::var_os(name).map(|value| value.into_string()).transpose().map_err(|_| {
                    Problem::new(format_args!("the variable `{name}` is not valid UTF-8"))
                })
            }
        }
    }
}
