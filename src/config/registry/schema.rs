//! The JSON Schema of a pipeline file, for editors.

use serde_json::{Value, json};

use super::options::{Options, PipelineSettings};
use super::resources::Resources;
use super::types::generator;
use crate::config::Registry;

impl Registry {
    /// The JSON Schema of the options that every stage has beside its `type` and `inputs`.
    pub fn options_schema(&self) -> Value {
        generator().subschema_for::<Options>().to_value()
    }

    /// The JSON Schema (draft 7) of the files that it loads.
    pub fn schema(&self) -> Value {
        let mut generator = generator();
        let names = json!({ "type": ["array", "string"], "items": { "type": "string" } });
        let mut options = self.options_schema()["properties"].take();
        options["type"] = json!({
            "description": "A stage type, or a composite of this file.",
            "anyOf": [{ "enum": self.types.keys().collect::<Vec<_>>() }, { "type": "string" }],
        });
        options["inputs"] = json!({
            "description": "The outputs that it reads, as `stage` or `stage.port`; by input if it has several.",
            "anyOf": [names, { "type": "object", "additionalProperties": names }],
        });
        let by_type = self.types().map(|info| {
            let mut own = json!({ "properties": {}, "additionalProperties": false });
            for key in ["description", "properties", "required"]
                .into_iter()
                .filter(|key| info.schema().get(key).is_some())
            {
                own[key] = info.schema()[key].clone();
            }
            super::options::OPTIONS.iter().for_each(|key| own["properties"][key] = true.into());
            json!({ "if": { "properties": { "type": { "const": info.name() } } }, "then": own })
        });
        let stage = json!({ "type": "object", "required": ["type"], "properties": options, "allOf": by_type.collect::<Vec<_>>() });
        let stages =
            json!({ "type": "object", "additionalProperties": { "$ref": "#/definitions/stage" } });
        let composite = json!({
            "type": "object",
            "required": ["stages"],
            "additionalProperties": false,
            "properties": { "parameters": { "type": "object" }, "stages": stages, "output": { "type": "string" } },
        });
        let mut sections = json!({
            "version": { "const": 1 },
            "settings": generator.subschema_for::<PipelineSettings>(),
            "stages": stages,
            "composites": { "type": "object", "additionalProperties": composite },
            "tests": { "description": "The cases of `teejoin test`." },
            "layout": { "description": "Where an editor draws the stages." },
        });
        Resources::schemas(&mut generator)
            .into_iter()
            .for_each(|(key, schema)| sections[key] = schema.to_value());
        let mut schema = json!({
            "$schema": "http://json-schema.org/draft-07/schema#",
            "title": "teejoin pipeline",
            "type": "object",
            "required": ["version", "stages"],
            "properties": sections,
            "patternProperties": { "^x-": true },
            "additionalProperties": false,
            "definitions": { "stage": stage },
        });
        widen(&mut schema);
        schema
    }
}

/// Lets a variable stand for any value, and one value for a list of it, as the loader does.
fn widen(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    for (keyword, inner) in keywords.iter_mut() {
        match (keyword.as_str(), inner) {
            ("properties" | "definitions", Value::Object(all)) => all.values_mut().for_each(widen),
            ("allOf" | "anyOf" | "oneOf", Value::Array(all)) => all.iter_mut().for_each(widen),
            ("items" | "additionalProperties" | "then", one) => widen(one),
            _ => {}
        }
    }
    if let Some(choices) = keywords.remove("oneOf") {
        keywords.insert("anyOf".into(), choices);
    }
    if keywords.contains_key("$schema")
        || !["type", "enum"].iter().any(|key| keywords.contains_key(*key))
    {
        return;
    }
    if keywords.get("type").is_some_and(|kind| kind == "string")
        && !keywords.contains_key("enum")
        && !keywords.contains_key("const")
    {
        return drop(keywords.insert("type".into(), json!(["string", "number", "boolean"])));
    }
    let (description, one) = (keywords.remove("description"), keywords.get("items").cloned());
    let choices: Vec<_> = [schema.take(), json!({ "type": "string", "pattern": "\\$\\{" })]
        .into_iter()
        .chain(one)
        .collect();
    *schema = json!({ "anyOf": choices });
    description.into_iter().for_each(|description| schema["description"] = description);
}
