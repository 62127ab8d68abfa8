//! The named entries of a section, to which an edit may only add.

use serde::de::DeserializeOwned;

use crate::config::document::yaml::{Node, Span};
use crate::config::{PipelineFile, Problem};

#[derive(Clone)]
pub(super) struct Declared<S, H> {
    pub name: String,
    pub settings: S,
    pub span: Span,
    pub handle: H,
    /// Whether `handle` is no longer a stand-in.
    pub is_open: bool,
}

/// Reads the section of the things called `what`. Those that are not `running` get a `stand_in`.
pub(super) fn read<S: DeserializeOwned + Clone + PartialEq, H: Clone>(
    file: &PipelineFile,
    what: &str,
    running: &[Declared<S, H>],
    stand_in: impl Fn(&str, &S) -> Result<H, Problem>,
) -> Result<Vec<Declared<S, H>>, Problem> {
    let section = file.root.get(&format!("{what}s"));
    let entries = section.map_or(Ok(&[][..]), Node::entries)?;
    let refusal = |name: &str, verb: &str| {
        Problem::new(format_args!(
            "the {what} `{name}` cannot {verb} while the pipeline runs, since the run has it open"
        ))
        .with_help("leave it as it is and add another, or start the pipeline again")
    };
    if let Some(gone) = running.iter().find(|old| entries.iter().all(|new| *new.key != old.name)) {
        return Err(refusal(&gone.name, "be removed").at(&section.unwrap_or(&file.root).span));
    }
    let mut all = Vec::new();
    for entry in entries {
        let (name, span) = (entry.key.to_string(), entry.key_span.clone());
        let settings: S = file.scope.read(&entry.value)?;
        all.push(match running.iter().find(|old| old.name == name) {
            Some(old) if old.settings == settings => old.clone(),
            Some(_) => return Err(refusal(&name, "change").at(&span)),
            None => {
                let handle = stand_in(&name, &settings).map_err(|problem| {
                    let setting = problem.0.keys.first().and_then(|key| entry.value.get(key));
                    problem.at(setting.map_or(&span, |setting| &setting.span))
                })?;
                Declared { name, settings, span, handle, is_open: false }
            }
        });
    }
    Ok(all)
}

/// The one called `name`. The setting that names it is called `what`.
pub(super) fn find<'a, S, H>(
    all: &'a [Declared<S, H>],
    what: &str,
    name: &str,
) -> Result<&'a Declared<S, H>, Problem> {
    all.iter().find(|one| one.name == name).ok_or_else(|| {
        let mut problem = Problem::unknown(what, name, all.iter().map(|one| one.name.as_str()));
        problem.0.keys = vec![what.to_owned()];
        if all.is_empty() {
            return problem.with_help(format_args!("declare it in the section `{what}s`"));
        }
        problem
    })
}
