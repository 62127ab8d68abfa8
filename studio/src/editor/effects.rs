//! What running a file would do outside the studio.

use std::collections::BTreeSet;
use std::path::Path;

use teejoin::config::{Outline, Registry, StageOutline};
use teejoin::record::Value;

use crate::document::{Document, outermost};

/// Sources that change nothing by reading, as long as their `path` is no pipe.
const HARMLESS_SOURCES: &[&str] = &[
    "clock",
    "input",
    "list_files",
    "read_csv",
    "read_images",
    "read_json",
    "read_jsonl",
    "read_lines",
    "read_parquet",
    "values",
    "watch_variable",
];

#[derive(Clone, Default)]
pub(super) struct Effects {
    /// Records leave the process.
    pub writes: bool,
    /// Some source reaches no real sink, but for its failed records.
    has_idle_source: bool,
    /// The sinks that are muted, and would write otherwise.
    pub muted: BTreeSet<String>,
    /// The stages and sections that open, listen to or take from something, with their settings.
    contacts: Vec<(String, Option<Value>)>,
}

impl Effects {
    pub fn of(
        document: &Document,
        outline: &Outline,
        registry: &Registry,
        muted: &BTreeSet<String>,
    ) -> Self {
        let file = &document.file;
        let is_stored = |variable: &Value| {
            let has = |key| variable.as_record().is_some_and(|terms| terms.get(key).is_some());
            ["eternal", "store", "run"].into_iter().any(has)
        };
        let stores_variables = document.section("variables").values().iter().any(is_stored);
        let is_users = |stage: &StageOutline| {
            registry.types().any(|it| it.name() == stage.type_name() && it.family() == "Your own")
        };
        let reads_a_pipe = |name| {
            let path = file.get_as::<String>(&["stages", name, "path"]).ok().flatten();
            let is_special = |path: &Path| path.exists() && !path.is_file() && !path.is_dir();
            path.is_some_and(|path| path == "-" || is_special(path.as_ref()))
        };

        let (mut effects, mut written) = (Self::default(), Vec::new());
        for stage in outline.stages() {
            let (name, kind) = (stage.name(), stage.type_name());
            let is_sink = stage.outputs().is_empty() && !["discard", "output"].contains(&kind);
            if is_sink && muted.contains(name) {
                effects.muted.insert(name.to_owned());
            } else if is_sink || (kind == "update_variable" && stores_variables) {
                effects.writes = true;
                written.push(name);
            } else if is_users(stage)
                || ["enrich_http", "run_command"].contains(&kind)
                || (stage.inputs().is_empty()
                    && (!HARMLESS_SOURCES.contains(&kind) || reads_a_pipe(name)))
            {
                effects.contacts.push((name.to_owned(), file.get(&["stages", outermost(name)])));
            }
        }
        let mut reach_a_sink = BTreeSet::new();
        while let Some(below) = written.pop() {
            let links = outline
                .links()
                .iter()
                .filter(|it| it.consumer() == below && it.output() != "errors");
            written.extend(links.map(|link| link.producer()).filter(|it| reach_a_sink.insert(*it)));
        }
        let mut sources = outline.stages().iter().filter(|stage| stage.inputs().is_empty());
        effects.has_idle_source = sources.any(|source| !reach_a_sink.contains(source.name()));
        let has_contact_inside = effects.contacts.iter().any(|(name, _)| name.contains('/'));
        let sections = [
            ("stores", true),
            ("checkpoints", true),
            ("variables", stores_variables),
            ("composites", has_contact_inside),
        ];
        for (name, _) in sections.into_iter().filter(|(_, counts)| *counts) {
            effects.contacts.extend(file.get(&[name]).map(|it| (format!("#{name}"), Some(it))));
        }
        effects
    }

    /// Whether sources may acknowledge: only if the records go where the file sends them.
    pub fn commits(&self) -> bool {
        self.writes && self.muted.is_empty() && !self.has_idle_source
    }

    pub fn has_contacts(&self) -> bool {
        !self.contacts.is_empty()
    }

    /// Whether a run with these may begin, or go on from one with `before`, unasked.
    pub fn are_harmless_after(&self, before: &Self) -> bool {
        !self.writes
            && !before.writes
            && self.contacts.iter().all(|it| before.contacts.contains(it))
    }

    pub fn are_harmless(&self) -> bool {
        self.are_harmless_after(&Self::default())
    }
}
