//! A summary's graph as Mermaid and as DOT.
//!
//! Composites are boxes. A fused run may cross a box's edge, so its pipes are drawn thick instead.

use std::collections::BTreeMap;

use super::{PipeSummary, StageSummary, Summary};

/// One line of a diagram. Numbers stand for names, which may hold any character.
enum Line<'a> {
    Open(usize, &'a str),
    Close,
    Stage(usize, &'a str),
    Pipe { from: usize, to: usize, label: String, fused: bool },
}

impl Summary {
    /// The graph as a Mermaid flowchart. Composites are boxes, and the pipes of a fused run are thick.
    pub fn to_mermaid(&self) -> String {
        let escape = |c| match c {
            '#' | '"' | '<' | '>' | '&' | '`' | '|' | '%' | '\n' | '\r' => {
                format!("#{};", c as u32)
            }
            _ => c.to_string(),
        };
        let quote = |text: &str| format!("\"{}\"", text.chars().map(escape).collect::<String>());
        let lines = self.lines().into_iter().map(|line| match line {
            Line::Open(id, name) => format!("  subgraph c{id}[{}]\n", quote(name)),
            Line::Close => "  end\n".to_owned(),
            Line::Stage(id, name) => format!("  s{id}[{}]\n", quote(name)),
            Line::Pipe { from, to, label, fused } => {
                let label = if label.is_empty() { label } else { format!("|{}|", quote(&label)) };
                format!("  s{from} {}{label} s{to}\n", if fused { "==>" } else { "-->" })
            }
        });
        format!("flowchart LR\n{}", lines.collect::<String>())
    }

    /// The graph in Graphviz's DOT. Composites are boxes, and the pipes of a fused run are thick.
    pub fn to_dot(&self) -> String {
        let quote = |text: &str| {
            let escaped = text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
            format!("\"{escaped}\"")
        };
        let lines = self.lines().into_iter().map(|line| match line {
            Line::Open(id, name) => format!("  subgraph cluster_{id} {{ label={};\n", quote(name)),
            Line::Close => "  }\n".to_owned(),
            Line::Stage(id, name) => format!("  s{id} [label={}];\n", quote(name)),
            Line::Pipe { from, to, label, fused } => {
                let width = if fused { 3 } else { 1 };
                format!("  s{from} -> s{to} [label={}, penwidth={width}];\n", quote(&label))
            }
        });
        format!("digraph {{\n  rankdir=LR; node [shape=box];\n{}}}\n", lines.collect::<String>())
    }

    fn lines(&self) -> Vec<Line<'_>> {
        let mut paths: Vec<_> = (self.stages.iter().enumerate())
            .map(|(id, stage)| {
                let mut scopes: Vec<_> = stage.name().split('/').collect();
                let name = scopes.pop().unwrap_or_default();
                (scopes, id, name)
            })
            .collect();
        paths.sort();
        let (mut lines, mut open) = (Vec::new(), Vec::new());
        for (scopes, id, name) in paths {
            let shared = open.iter().zip(&scopes).take_while(|(a, b)| a == b).count();
            lines.extend((shared..open.len()).map(|_| Line::Close));
            for scope in &scopes[shared..] {
                lines.push(Line::Open(lines.len(), scope));
            }
            lines.push(Line::Stage(id, name));
            open = scopes;
        }
        lines.extend(open.iter().map(|_| Line::Close));
        let stages: BTreeMap<_, _> =
            self.stages.iter().enumerate().map(|(id, stage)| (stage.name(), (id, stage))).collect();
        lines.extend(self.pipes.iter().filter_map(|pipe| pipe_line(pipe, &stages)));
        lines
    }
}

fn pipe_line<'a>(
    pipe: &PipeSummary,
    stages: &BTreeMap<&str, (usize, &StageSummary)>,
) -> Option<Line<'a>> {
    let (&(from, producer), &(to, consumer)) =
        (stages.get(pipe.producer())?, stages.get(pipe.consumer())?);
    let ports =
        [pipe.output(), pipe.input()].map(|path| path.split_once('.').map_or("", |path| path.1));
    // The names that nearly every port has would only be clutter.
    let telling: Vec<_> =
        ports.into_iter().filter(|port| !["out", "input"].contains(port)).collect();
    let fused = producer.task().is_some() && producer.task() == consumer.task();
    Some(Line::Pipe { from, to, label: telling.join(" → "), fused })
}
