//! The generators that show a plan's graph.

use super::{Generated, Generator};
use crate::config::{Error, Link, Outline};
use crate::extend::HashMap;
use crate::optimize::Plan;

/// Generates `pipeline.mmd`, which has a Mermaid flowchart.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mermaid;

impl Generator for Mermaid {
    fn generate(&self, plan: &Plan) -> Result<Generated, Error> {
        Ok(one_file("pipeline.mmd", &mermaid(plan.outline())))
    }
}

/// Generates `pipeline.dot`, which has a Graphviz digraph.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dot;

impl Generator for Dot {
    fn generate(&self, plan: &Plan) -> Result<Generated, Error> {
        Ok(one_file("pipeline.dot", &dot(plan.outline())))
    }
}

/// Generates `pipeline.json`, which has the [`Outline`] and the `version` of this format, 1.
#[derive(Clone, Copy, Debug, Default)]
pub struct Json;

impl Generator for Json {
    fn generate(&self, plan: &Plan) -> Result<Generated, Error> {
        #[derive(serde::Serialize)]
        struct Graph<'a> {
            version: u64,
            #[serde(flatten)]
            outline: &'a Outline,
        }

        let graph = Graph { version: 1, outline: plan.outline() };
        Ok(one_file("pipeline.json", &serde_json::to_string_pretty(&graph).map_err(Error::new)?))
    }
}

fn one_file(name: &str, text: &str) -> Generated {
    Generated::new().with_file(name, format!("{text}\n"))
}

/// The ports that are worth naming.
fn label(link: &Link) -> String {
    match (&*link.output, &*link.input) {
        ("out", "in") => String::new(),
        (output, "in") => output.to_owned(),
        ("out", input) => format!("to {input}"),
        (output, input) => format!("{output} to {input}"),
    }
}

fn mermaid(outline: &Outline) -> String {
    let escape = |text: &str| {
        let is_markup = |c: char| "\"<>&#`|".contains(c) || c.is_control();
        let one = |c| if is_markup(c) { format!("#{};", c as u32) } else { c.to_string() };
        text.chars().map(one).collect::<String>()
    };
    // A stage's name may be one of Mermaid's own words, such as `end`.
    let ids: HashMap<_, _> = outline.stages.iter().map(|stage| &stage.name).zip(0..).collect();
    let stages = outline.stages.iter().map(|stage| {
        let id: usize = ids[&stage.name];
        format!("\n  s{id}[\"{}<br>{}\"]", escape(&stage.name), escape(&stage.type_name))
    });
    let links = outline.links.iter().map(|link| {
        let arrow = if link.output == "errors" { "-.->" } else { "-->" };
        let label = match label(link) {
            none if none.is_empty() => none,
            label => format!("|\"{}\"|", escape(&label)),
        };
        format!("\n  s{} {arrow}{label} s{}", ids[&link.from], ids[&link.to])
    });
    format!("flowchart LR{}", stages.chain(links).collect::<String>())
}

fn dot(outline: &Outline) -> String {
    let quote = |text: &str| {
        format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
    };
    let stages = outline.stages.iter().map(|stage| {
        let label = format!("{}\n{}", stage.name, stage.type_name);
        format!("  {} [label={}];\n", quote(&stage.name), quote(&label))
    });
    let links = outline.links.iter().map(|link| {
        let style = if link.output == "errors" { ", style=dashed" } else { "" };
        let (from, to) = (quote(&link.from), quote(&link.to));
        format!("  {from} -> {to} [label={}{style}];\n", quote(&label(link)))
    });
    let body: String = stages.chain(links).collect();
    format!("digraph pipeline {{\n  rankdir=LR;\n  node [shape=box];\n{body}}}")
}
