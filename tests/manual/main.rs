//! Every snippet in the manual is checked: Rust as doctests, the shell in `cli/tests/cli/manual.rs`,
//! and the rest here. So are its links, and the generated reference of stage types.

mod links;
mod pages;
mod reference;

use std::collections::BTreeSet;
use std::path::Path;

use pages::{Block, Page};
use teejoin::config::{Error, PipelineFile, Registry};
use teejoin::optimize::Plan;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn manual() -> Vec<Page> {
    pages::read(Path::new(ROOT))
}

fn read(path: &str) -> String {
    std::fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

fn blocks(kind: &str) -> impl Iterator<Item = Block> {
    manual().into_iter().flat_map(|page| page.blocks).filter(move |block| block.kind == kind)
}

async fn check(file: &PipelineFile) -> Result<(), Error> {
    Plan::from_file(&Registry::new(), file).await.map(drop)
}

#[test]
fn every_block_is_of_a_kind_that_is_checked() {
    let mut doctested = read("src/lib.rs");
    // A package holds only what is in its folder, so these reach their pages through links.
    for member in ["cli", "studio"] {
        let page = std::fs::read_link(Path::new(ROOT).join(member).join("MANUAL.md")).unwrap();
        doctested +=
            &read(&format!("{member}/src/lib.rs")).replace("../MANUAL.md", page.to_str().unwrap());
    }
    for Page { name, blocks, .. } in manual() {
        for Block { place, kind, .. } in blocks {
            match &*kind {
                "rust" | "rust,no_run" | "rust,should_panic" => {
                    assert!(doctested.contains(&format!("../{name}\")]")), "{place} is no doctest");
                }
                "yaml" | "toml" | "sh" | "console" | "text" => {}
                _ => panic!("{place}: nothing checks a block of the kind `{kind}`"),
            }
        }
    }
}

/// What `inputs` names, be it one output, a list of them, or a map of such lists.
fn outputs_in(inputs: &serde_json::Value) -> Vec<&str> {
    match inputs {
        serde_json::Value::Array(list) => list.iter().flat_map(outputs_in).collect(),
        serde_json::Value::Object(ports) => ports.values().flat_map(outputs_in).collect(),
        one => one.as_str().into_iter().collect(),
    }
}

/// Makes a whole file of one that is whole, of some sections, or of some stages. Stages get a source
/// for each input that is not among them, and a sink for each `out` that none of them reads.
fn completed(place: &str, text: &str) -> Result<PipelineFile, Error> {
    let fragment = PipelineFile::parse(place, text)?;
    if fragment.get(&["version"]).is_some() {
        return Ok(fragment);
    }
    let all = serde_json::to_value(fragment.get(&[]).unwrap()).unwrap();
    let stages = all.as_object().unwrap();
    if stages.values().all(|stage| stage["type"].is_null()) {
        let stages = "stages: { from: { type: input }, to: { type: output, inputs: [from] } }";
        return PipelineFile::parse(place, &format!("{text}version: 1\n{stages}"));
    }
    let (registry, mut lines) = (Registry::new(), text.to_owned());
    let inputs: BTreeSet<_> = stages.values().flat_map(|it| outputs_in(&it["inputs"])).collect();
    for (name, stage) in stages {
        let info = registry.types().find(|info| stage["type"] == info.name());
        if info.is_some_and(|it| it.outputs().contains(&"out")) && !inputs.contains(&**name) {
            lines.push_str(&format!("after_{name}: {{ type: output, inputs: [{name}] }}\n"));
        }
    }
    let missing = inputs.iter().filter(|it| !it.contains('.') && !stages.contains_key(**it));
    lines.extend(missing.map(|name| format!("{name}: {{ type: input }}\n")));
    PipelineFile::parse(place, &format!("version: 1\nstages:\n  {}", lines.replace('\n', "\n  ")))
}

#[tokio::test]
async fn every_yaml_block_passes_a_check_with_its_scripts() {
    assert!(blocks("yaml").count() >= 10);
    let mut faults = Vec::new();
    for block in blocks("yaml") {
        let checked = async { check(&completed(&block.place, &block.text)?).await };
        faults.extend(checked.await.err().map(|error| format!("{}: {error}", block.place)));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// The command's tests run those files, and the cases under their `tests`.
#[test]
fn a_block_that_follows_a_link_to_an_example_is_a_copy_of_its_end() {
    let mut pages_with_copies = Vec::new();
    for page in manual() {
        let blocks = page.blocks.iter().zip(&page.prose);
        for (Block { place, text, .. }, before) in blocks.filter(|(it, _)| it.kind == "yaml") {
            let paragraph = before.trim_end().rsplit("\n\n").next().unwrap();
            let Some((_, link)) = paragraph.split_once("(../examples/") else {
                assert!(
                    !text.lines().any(|line| line == "tests:"),
                    "{place}: nothing runs its cases"
                );
                continue;
            };
            let example = read(&format!("examples/{}", link.split(')').next().unwrap()));
            assert!(example.ends_with(text), "{place} differs from its example");
            pages_with_copies.push(page.name.clone());
        }
    }
    assert!(pages_with_copies.contains(&"docs/tutorial-yaml.md".to_owned()));
}

/// Whether it uses the record `r`, and leaves nothing out.
fn is_script(code: &str) -> bool {
    let uses_r = ["r.", "r[", "r = "].iter().any(|start| code.starts_with(start));
    (uses_r || code.contains(" r.") || code.ends_with(" r")) && !code.contains("..")
}

#[tokio::test]
async fn every_script_within_a_sentence_or_a_table_compiles() {
    /// Those that the manual gives as refused.
    const REFUSED: [&str; 2] = ["r.a == 1;", "for item in r.items { item.n += 1; }"];
    const FILE: &str = "
version: 1
stages:
  from: { type: input }
  it: { type: map, inputs: [from] }
  to: { type: output, inputs: [it] }
";
    let mut compiled = 0;
    // The reference quotes scripts for other types than `map`, and its examples show those whole.
    let pages = manual().into_iter().filter(|page| !page.name.starts_with("docs/reference/"));
    for Page { name, prose, .. } in pages {
        let spans = prose.iter().flat_map(|prose| prose.split('`').skip(1).step_by(2));
        for code in spans.filter(|code| is_script(code)).map(|code| code.replace("\\|", "|")) {
            let is_statement = code.ends_with(';') || code.contains(" = ");
            let script = if is_statement { code.clone() } else { format!("r.it = ({code});") };
            let mut file = PipelineFile::parse(&name, FILE).unwrap();
            file.set(&["stages", "it", "script"], script).unwrap();
            let result = check(&file).await;
            assert_eq!(result.is_err(), REFUSED.contains(&&*code), "{name}: `{code}`: {result:?}");
            compiled += 1;
        }
    }
    assert!(compiled >= 20, "only {compiled} were found");
}

#[test]
fn a_dependency_that_is_shown_has_the_version_that_teejoin_uses() {
    let manifest = read("Cargo.toml");
    for Block { place, text, .. } in blocks("toml") {
        for line in text.lines().filter(|line| !line.starts_with('[')) {
            let (name, version) =
                (line.split(' ').next().unwrap(), line.split('"').nth(1).expect(&place));
            let used = match name {
                "teejoin" => Some(env!("CARGO_PKG_VERSION")),
                _ => manifest.split(&format!("\n{name} = {{ version = \"")).nth(1),
            };
            assert!(used.is_some_and(|used| used.starts_with(version)), "{place}: {line}");
        }
    }
}
