//! Generates `docs/reference` from the stage types' schemas and the examples in `stage-types.yaml`,
//! and checks that the committed pages are current.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use serde_json::Value;
use teejoin::config::{PipelineFile, Registry, TypeInfo};

use crate::{ROOT, check, completed, read};

const EXAMPLES: &str = "tests/manual/stage-types.yaml";
const REGENERATE: &str = "TEEJOIN_REGENERATE=1 cargo test --all-features --test manual reference";

/// What the reference says of a type beyond its schema.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    example: String,
    /// The cargo feature that adds the type.
    feature: Option<String>,
    /// The page of `docs` that explains it, with or without an anchor.
    guide: Option<String>,
}

fn entries() -> BTreeMap<String, Entry> {
    let file = PipelineFile::parse(EXAMPLES, &read(EXAMPLES)).unwrap();
    file.get_as(&["types"]).unwrap().unwrap()
}

#[tokio::test]
async fn every_stage_type_has_an_example_that_uses_it_and_passes_a_check() {
    let (entries, registry, manifest) = (entries(), Registry::new(), read("Cargo.toml"));
    let types: BTreeSet<_> = registry.types().map(TypeInfo::name).collect();
    let listed: BTreeSet<_> = entries.keys().map(String::as_str).collect();
    let differing: Vec<_> = types.symmetric_difference(&listed).collect();
    assert!(differing.is_empty(), "{EXAMPLES} and the registry differ in {differing:?}");

    let mut faults = Vec::new();
    for (name, Entry { example, feature, .. }) in &entries {
        if ![",", " ", "\n"].iter().any(|end| example.contains(&format!("type: {name}{end}"))) {
            faults.push(format!("{name}: the example does not use it"));
        }
        if feature.as_ref().is_some_and(|it| !manifest.contains(&format!("\n{it} = ["))) {
            faults.push(format!("{name}: there is no such feature"));
        }
        let checked = async { check(&completed(name, example)?).await };
        faults.extend(checked.await.err().map(|error| format!("{name}: {error}")));
    }
    assert!(faults.is_empty(), "in {EXAMPLES}:\n{}", faults.join("\n"));
}

#[test]
fn the_committed_pages_are_current() {
    let (folder, pages) = (Path::new(ROOT).join("docs/reference"), pages());
    if std::env::var_os("TEEJOIN_REGENERATE").is_some() {
        fs::remove_dir_all(&folder).unwrap();
        fs::create_dir(&folder).unwrap();
        pages.iter().for_each(|(name, text)| fs::write(folder.join(name), text).unwrap());
    }
    let committed = fs::read_dir(&folder).unwrap().map(|file| file.unwrap().file_name());
    let names = committed.map(|name| name.into_string().unwrap()).chain(pages.keys().cloned());
    let stale: BTreeSet<_> = names
        .filter(|name| fs::read_to_string(folder.join(name)).ok().as_ref() != pages.get(name))
        .collect();
    assert!(stale.is_empty(), "docs/reference is stale in {stale:?}. Run: {REGENERATE}");
}

/// The index and a page for each family, by file name.
fn pages() -> BTreeMap<String, String> {
    let (registry, entries) = (Registry::new(), entries());
    let mut families = BTreeMap::<_, Vec<_>>::new();
    registry.types().for_each(|info| families.entry(info.family()).or_default().push(info));

    let notice = format!("<!-- Generated. To update it, run: {REGENERATE} -->");
    let mut index = format!(
        "{notice}\n# Stage types\n\n\
         These are the values of `type` in a [pipeline file](../pipeline-files.md). Each has an \
         example, its ports and its settings.\n\
         Every stage also takes the \
         [common options](../pipeline-files.md#options-of-every-stage). \
         `teejoin stages NAME` prints the same help in a terminal.\n"
    );
    let mut pages = BTreeMap::new();
    for (family, types) in families {
        let file = format!("{}.md", family.to_lowercase().replace(' ', "-"));
        let mut page = format!("{notice}\n# Stage types: {family}\n\n[All types](README.md)\n");
        index += &format!("\n## [{family}]({file})\n\n| type | does |\n| --- | --- |\n");
        for info in types {
            let name = info.name();
            let entry = entries.get(name).unwrap_or_else(|| panic!("add `{name}` to {EXAMPLES}"));
            let paragraph = cell(info.description().split("\n\n").next().unwrap());
            let sentence = paragraph.split_inclusive(". ").next().unwrap().trim_end();
            index += &format!("| [`{name}`]({file}#{name}) | {sentence} |\n");
            page += &section(info, entry);
        }
        pages.insert(file, page);
    }
    pages.insert("README.md".to_owned(), index);
    pages
}

fn section(info: &TypeInfo, Entry { example, feature, guide }: &Entry) -> String {
    let ports = |names: &[&str]| match names {
        [] => "none".to_owned(),
        names => format!("`{}`", names.join("`, `")),
    };
    let (name, description) = (info.name(), info.description());
    let (inputs, outputs) = (ports(info.inputs()), ports(&[info.outputs(), &["errors"]].concat()));
    let mut text = format!(
        "\n## {name}\n\n{description}\n\n```yaml\n{example}```\n\n\
         - Inputs: {inputs}\n- Outputs: {outputs}\n"
    );
    text.extend(feature.iter().map(|feature| format!("- Cargo feature: `{feature}`\n")));
    text.extend(guide.iter().map(|guide| format!("- Guide: [{guide}](../{guide})\n")));
    let rows = rows(info.schema(), "");
    if !rows.is_empty() {
        text += &format!("\n| setting | takes | meaning |\n| --- | --- | --- |\n{rows}");
    }
    text
}

/// A row for each setting, the required ones first. The parts of a map follow it, as `time.field`.
fn rows(schema: &Value, prefix: &str) -> String {
    let is_required = |name: &str| items(&schema["required"]).any(|required| required == name);
    let mut settings: Vec<_> = schema["properties"].as_object().into_iter().flatten().collect();
    settings.sort_by_key(|(name, _)| (!is_required(name), *name));
    let mut text = String::new();
    for (name, setting) in settings {
        let mut meaning = setting["description"].as_str().unwrap_or_default().to_owned();
        for choice in choices(setting) {
            if let (Some(word), Some(does)) =
                (choice["const"].as_str(), choice["description"].as_str())
            {
                meaning += &format!("<br>`{word}`: {does}");
            }
        }
        match &setting["default"] {
            _ if is_required(name) => meaning.insert_str(0, "**Required.** "),
            Value::Null => {}
            default => meaning += &format!("<br>Default: `{default}`"),
        }
        text += &format!("| `{prefix}{name}` | {} | {} |\n", takes(setting), cell(&meaning));
        for part in choices(setting).into_iter().chain([&setting["items"]]) {
            text += &rows(part, &format!("{prefix}{name}."));
        }
    }
    text
}

fn cell(text: &str) -> String {
    text.replace('\n', " ").replace('|', "\\|")
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The alternatives of a schema, however deeply they nest, or else the schema itself.
fn choices(schema: &Value) -> Vec<&Value> {
    let nested = ["anyOf", "oneOf", "allOf"].into_iter().flat_map(|key| items(&schema[key]));
    let choices: Vec<_> = nested.flat_map(choices).collect();
    if choices.is_empty() { vec![schema] } else { choices }
}

fn takes(schema: &Value) -> String {
    let mut kinds = Vec::new();
    for choice in choices(schema) {
        let words = items(&choice["enum"]).chain([&choice["const"]]).filter_map(Value::as_str);
        let words: Vec<_> = words.map(|word| format!("`{word}`")).collect();
        if !words.is_empty() {
            kinds.extend(words);
            continue;
        }
        let types = items(&choice["type"]).chain([&choice["type"]]).filter_map(Value::as_str);
        kinds.extend(types.filter(|name| *name != "null").map(|name| match name {
            "string" => "text".to_owned(),
            "integer" => "int".to_owned(),
            "boolean" => "bool".to_owned(),
            "array" => format!("list of {}", takes(&choice["items"])),
            "object" if choice["additionalProperties"].is_object() => {
                format!("map of {}", takes(&choice["additionalProperties"]))
            }
            "object" => "map".to_owned(),
            other => other.to_owned(),
        }));
    }
    if kinds.is_empty() { "anything".to_owned() } else { kinds.join(" or ") }
}
