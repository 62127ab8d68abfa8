//! A copy of a file that touches nothing outside: its sources become `input`s, or read a scratch
//! file, its sinks become `output`s, and its stores are kept in memory, or simulated.

use std::collections::BTreeMap;

use serde_json::json;
use similar::{DiffOp, TextDiff};
use teejoin::config::{PipelineFile, Registry};
use teejoin::record::{Record, Value};
use tempfile::TempDir;

use super::case::{Case, Given};
use crate::arguments::FileArguments;
use crate::failure::Failure;

/// Settings of a reader that do not suit a case's text.
const OF_THE_REAL_FILE: [&str; 4] = ["follow", "only_new", "saved", "encoding"];

pub struct Fixture {
    pub file: PipelineFile,
    /// For each place that the case has expectations of, the `output` that gets its records.
    pub outlets: BTreeMap<String, String>,
    /// Whether anything of one run may be left for the next.
    pub has_stores: bool,
    scratch: TempDir,
}

impl Fixture {
    pub fn new(
        arguments: &FileArguments,
        case: &Case,
        registry: &Registry,
        is_simulated: bool,
    ) -> Result<Self, Failure> {
        let with_variables = |file| {
            let file = arguments.with_variables(file);
            case.set.iter().fold(file, |file, (name, value)| file.with_var(name, value))
        };
        let original = with_variables(arguments.read()?);
        let scratch = tempfile::tempdir().map_err(Failure::failed)?;
        let mut fixture =
            Self { file: original.clone(), outlets: BTreeMap::new(), has_stores: false, scratch };
        let composites = map_at(&original, &["composites"]);
        let editor = Editor { original: &original, case, registry, composites: &composites };
        editor.replace_ends(&mut fixture, &["stages"])?;
        for (name, _) in composites.iter() {
            editor.replace_ends(&mut fixture, &["composites", name, "stages"])?;
        }
        for (index, place) in case.expect.keys().enumerate() {
            if !fixture.outlets.contains_key(place) {
                let name = format!("expect[{index}]");
                fixture
                    .file
                    .set(&["stages", &name], json!({ "type": "output", "inputs": [place] }))?;
                fixture.outlets.insert(place.clone(), name);
            }
        }
        fixture.has_stores = replace_stores(&mut fixture.file, is_simulated)?;
        let text = on_the_same_lines(&original.to_string(), &fixture.file.to_string());
        fixture.file =
            with_variables(PipelineFile::parse(arguments.path.display().to_string(), &text)?);
        Ok(fixture)
    }

    /// Calls each scratch file by the name of its source, which a case can know.
    pub fn without_scratch(&self, text: &str) -> String {
        let prefix = self.scratch.path().join("").display().to_string();
        text.replace(&prefix.replace('\\', "\\\\"), "").replace(&prefix, "")
    }
}

struct Editor<'a> {
    original: &'a PipelineFile,
    case: &'a Case,
    registry: &'a Registry,
    composites: &'a Record,
}

impl Editor<'_> {
    /// `at` leads to the stages of the file, or to those of a composite.
    fn replace_ends(&self, fixture: &mut Fixture, at: &[&str]) -> Result<(), Failure> {
        let (stages, is_top) = (map_at(self.original, at), at.len() == 1);
        let mut read: Vec<_> = stages.values().iter().flat_map(inputs_of).collect();
        if is_top {
            read.extend(self.case.expect.keys().filter(|place| place.contains('.')).cloned());
        } else {
            read.extend(self.original.get(&[at[0], at[1], "output"]).iter().flat_map(texts));
        }
        for (name, stage) in stages.iter() {
            let path = [at, &[name]].concat();
            // What is malformed stays as it is, for the loader to refuse.
            let Ok(Some(kind)) = self.original.get_as::<String>(&[&path[..], &["type"]].concat())
            else {
                continue;
            };
            let info = self.registry.types().find(|info| info.name() == kind);
            let is_composite = self.composites.get(&kind).is_some();
            let given = self.case.given.get(name).filter(|_| is_top);
            let is_expected = is_top && self.case.expect.contains_key(name);
            let is_read = read.iter().any(|reference| {
                let (stage, port) = reference.split_once('.').unwrap_or((reference, "out"));
                stage == name && port != "errors"
            });
            let inputs = inputs_of(stage);
            if info.is_none() && !is_composite {
                continue;
            } else if inputs.is_empty() {
                match given {
                    Some(Given::Text(text)) => self.read_text(fixture, &path, text)?,
                    None if is_composite || kind == "values" => {}
                    _ => fixture.file.set(&path, json!({ "type": "input" }))?,
                }
            } else if !is_read && (is_expected || !is_composite) {
                // In this order the two keep their lines.
                let kept = stage.as_record().into_iter().flat_map(Record::iter);
                let sink = kept.filter_map(|(key, _)| match key {
                    "type" => Some((key, Value::from("output"))),
                    "inputs" => {
                        Some((key, Value::List(inputs.iter().cloned().map(Value::from).collect())))
                    }
                    _ => None,
                });
                fixture.file.set(&path, sink.collect::<Record>())?;
                fixture.outlets.extend(is_expected.then(|| (name.to_owned(), name.to_owned())));
            }
        }
        Ok(())
    }

    fn read_text(&self, fixture: &mut Fixture, stage: &[&str], text: &str) -> Result<(), Failure> {
        let (name, setting) = (stage[stage.len() - 1], |key| [stage, &[key]].concat());
        if self.original.get(&setting("path")).is_none() {
            let why =
                format!("`{name}` has no `path` to read text from; give it a list of records");
            return Err(Failure::refused(why));
        }
        let plain_name = name.replace(|c: char| !c.is_alphanumeric() && !"_- ".contains(c), "_");
        let path = fixture.scratch.path().join(plain_name);
        std::fs::write(&path, text).map_err(|error| {
            Failure::failed(format_args!("cannot write `{}`: {error}", path.display()))
        })?;
        fixture.file.set(&setting("path"), path)?;
        Ok(OF_THE_REAL_FILE.into_iter().try_for_each(|key| fixture.file.remove(&setting(key)))?)
    }
}

/// Says whether any store now outlives a run. Only in a simulation is a SQLite store no real file.
fn replace_stores(
    file: &mut PipelineFile,
    is_simulated: bool,
) -> Result<bool, teejoin::config::Error> {
    const SPARE: &str = "in place of the default";
    let mut lasting = 0;
    let mut stand_in = |is_durable: bool| {
        if !(is_durable && is_simulated) {
            return json!("memory");
        }
        lasting += 1;
        json!({ "sqlite": format!("simulated-{lasting}.sqlite") })
    };
    for (name, place) in map_at(file, &["stores"]).iter() {
        let suits = |it: &Record| it.get("sqlite").is_some() || cfg!(feature = "sqlite");
        file.set(&["stores", name], stand_in(place.as_record().is_some_and(suits)))?;
    }
    // What is kept in a store and names none would open the default one, which is a file.
    let variables = map_at(file, &["variables"]);
    let variables = variables.iter().map(|(name, _)| vec!["variables", name]);
    for path in variables.chain([vec!["checkpoints"]]) {
        let terms = map_at(file, &path);
        let has = |key| !matches!(terms.get(key), None | Some(Value::Null | Value::Bool(false)));
        if (has("name") || has("eternal") || has("run")) && !has("store") {
            file.set(&[&path[..], &["store"]].concat(), SPARE)?;
            file.set(&["stores", SPARE], stand_in(true))?;
        }
    }
    Ok(lasting > 0)
}

fn map_at(file: &PipelineFile, path: &[&str]) -> Record {
    file.get(path).and_then(|map| map.as_record().cloned()).unwrap_or_default()
}

/// The outputs that a stage reads, on any of its inputs.
fn inputs_of(stage: &Value) -> Vec<String> {
    let mut inputs =
        stage.as_record().and_then(|it| it.get("inputs")).map(texts).unwrap_or_default();
    let mut seen = std::collections::HashSet::new();
    inputs.retain(|input| seen.insert(input.clone()));
    inputs
}

fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::Text(text) => vec![text.to_string()],
        Value::List(items) => items.iter().flat_map(texts).collect(),
        Value::Record(map) => map.values().iter().flat_map(texts).collect(),
        other => vec![other.to_string()],
    }
}

/// Pads `edited` where it has lost lines, so that an error names the line of the real file.
fn on_the_same_lines(original: &str, edited: &str) -> String {
    let (diff, mut lines) = (TextDiff::from_lines(original, edited), Vec::new());
    for op in diff.ops() {
        if let DiffOp::Equal { old_index, .. } = *op {
            lines.resize(lines.len().max(old_index), "\n");
        }
        lines.extend(&diff.new_slices()[op.new_range()]);
    }
    lines.concat()
}
