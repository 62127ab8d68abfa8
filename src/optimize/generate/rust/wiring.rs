//! The function that adds the stages and connects them.

use super::code::{joined, literal};
use super::names::Namer;
use super::scripts::Made;
use crate::config::{Link, Outline, Problem};
use crate::extend::HashMap;

pub(super) fn wire(outline: &Outline, made: &HashMap<&str, Made>) -> Result<String, Problem> {
    if let Some(stage) = outline.stages.iter().find(|stage| !stage.item_types.is_empty()) {
        return Err(Problem::new("a generated program can wire only ports of records")
            .in_stage(&stage.name));
    }
    let (mut namer, mut lines) = (Namer::avoiding(&["stages", "scripts", "ops"]), Vec::new());
    let mut variables = HashMap::default();
    for stage in &outline.stages {
        let variable = namer.variable(&stage.name);
        lines.push(format!("let {variable} = stages.{}?;", made[&*stage.name].call));
        variables.insert(&stage.name, variable);
    }
    let mut flows = HashMap::default();
    for links in groups(&outline.links, |link| (&link.from, &link.output)) {
        let Link { from, output, .. } = links[0];
        let flow = match &**output {
            "out" => format!("{}.output()?", variables[from]),
            "errors" => format!("{}.errors()?", variables[from]),
            name => format!("{}.named_output({})?", variables[from], literal(name)),
        };
        if let [link] = links[..] {
            flows.insert(link, flow);
            continue;
        }
        let copies: Vec<_> =
            links.iter().map(|link| namer.variable(&format!("to {}", link.to))).collect();
        lines.push(format!("let [{}] = {flow}.broadcast();", joined(copies.clone())));
        flows.extend(links.into_iter().zip(copies));
    }
    for links in groups(&outline.links, |link| (&link.to, &link.input)) {
        let (Link { to, input, .. }, all) =
            (links[0], joined(links.iter().map(|link| flows[link].clone())));
        let flow = if links.len() == 1 {
            all
        } else {
            format!("stages.pipeline().merge([{all}], Merge::fair())")
        };
        let target = if input == "in" {
            "input()".to_owned()
        } else {
            format!("named_input({})", literal(input))
        };
        lines.push(format!("{flow}.to({}.{target}?);", variables[to]));
    }
    Ok(format!("pub fn wire(stages: &Stages) -> Result<(), Error> {{ {} Ok(()) }}", lines.concat()))
}

/// The links that share a port, in the order of their first.
fn groups<'a>(
    links: &'a [Link],
    port: impl Fn(&'a Link) -> (&'a String, &'a String),
) -> Vec<Vec<&'a Link>> {
    let mut groups = hashlink::LinkedHashMap::<_, Vec<_>>::new();
    for link in links {
        match groups.get_mut(&port(link)) {
            Some(group) => group.push(link),
            None => drop(groups.insert(port(link), vec![link])),
        }
    }
    groups.into_iter().map(|(_, group)| group).collect()
}
