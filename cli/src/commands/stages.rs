//! `teejoin stages`: help that is made from each type's JSON Schema.

use std::collections::BTreeMap;

use serde_json::Value;
use teejoin::config::{Registry, TypeInfo};

use crate::failure::{Failure, unknown};
use crate::terminal::print;

#[derive(clap::Args)]
pub struct Arguments {
    /// The type to describe
    #[arg(value_name = "TYPE")]
    name: Option<String>,
}

pub fn execute(Arguments { name }: Arguments, registry: &Registry) -> Result<(), Failure> {
    let Some(name) = name else { return print(list(registry)) };
    let info = registry.types().find(|info| info.name() == name).ok_or_else(|| {
        Failure::refused(unknown("stage type", &name, registry.types().map(TypeInfo::name)))
    })?;
    print(describe(info).trim_end())
}

fn list(registry: &Registry) -> String {
    let width = registry.types().map(|info| info.name().len()).max().unwrap_or_default();
    let mut families = BTreeMap::<_, String>::new();
    for info in registry.types() {
        let paragraph = info.description().split("\n\n").next().unwrap_or_default();
        let paragraph = paragraph.replace('\n', " ");
        let sentence = paragraph.split_inclusive(". ").next().unwrap_or_default().trim_end();
        *families.entry(info.family()).or_default() +=
            &format!("\n  {:width$}  {sentence}", info.name());
    }
    let families = families.iter().map(|(family, types)| format!("{family}{types}"));
    families.collect::<Vec<_>>().join("\n\n")
}

fn describe(info: &TypeInfo) -> String {
    let inputs =
        if info.inputs().is_empty() { "none".to_owned() } else { info.inputs().join(", ") };
    let outputs = [info.outputs(), &["errors"]].concat().join(", ");
    let settings = match settings(info.schema(), 2) {
        none if none.is_empty() => " none".to_owned(),
        settings => format!("\n{settings}"),
    };
    let (name, family, description) = (info.name(), info.family(), info.description());
    format!(
        "{name} ({family})\n\n{description}\n\n\
         Inputs: {inputs}\nOutputs: {outputs}\n\nSettings:{settings}"
    )
}

/// The required ones come first.
fn settings(schema: &Value, indent: usize) -> String {
    let is_required = |name: &str| items(&schema["required"]).any(|required| required == name);
    let mut all: Vec<_> = schema["properties"].as_object().into_iter().flatten().collect();
    all.sort_by_key(|(name, _)| !is_required(name));
    let mut text = String::new();
    for (name, setting) in all {
        let note = match &setting["default"] {
            _ if is_required(name) => " (required)".to_owned(),
            Value::Null => String::new(),
            default => format!(" (default: {default})"),
        };
        text += &format!("{:indent$}{name}: {}{note}\n", "", kind(setting));
        let inner = indent + 4;
        for line in setting["description"].as_str().unwrap_or_default().lines() {
            text += &format!("{:inner$}{line}\n", "");
        }
        let parts = [setting, &setting["items"]].into_iter().chain(alternatives(setting));
        text.extend(parts.map(|part| settings(part, inner)));
    }
    text
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn alternatives(schema: &Value) -> impl Iterator<Item = &Value> {
    ["anyOf", "oneOf", "allOf"].into_iter().flat_map(move |keyword| items(&schema[keyword]))
}

/// What a setting takes, in the words of the manual. Null only means that it may be left out.
pub fn kind(schema: &Value) -> String {
    let constants = items(&schema["enum"]).chain(schema.get("const")).filter(|one| !one.is_null());
    let constants = constants.map(|one| one.as_str().map_or_else(|| one.to_string(), String::from));
    let others = alternatives(schema).filter(|one| one["type"] != "null").map(kind);
    let mut choices: Vec<_> = constants.chain(others).collect();
    if choices.is_empty() {
        let types = items(&schema["type"]).chain([&schema["type"]]).filter_map(Value::as_str);
        choices.extend(types.filter(|name| *name != "null").map(|name| match name {
            "string" => "text".to_owned(),
            "integer" => "int".to_owned(),
            "boolean" => "bool".to_owned(),
            "array" => format!("list of {}", kind(&schema["items"])),
            "object" if schema["additionalProperties"].is_object() => {
                format!("map of {}", kind(&schema["additionalProperties"]))
            }
            "object" => "map".to_owned(),
            other => other.to_owned(),
        }));
    }
    if choices.is_empty() { "anything".to_owned() } else { choices.join(" | ") }
}
