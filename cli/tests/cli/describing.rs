//! `check`, `graph`, `stages`, `schema` and `completions`.

use serde_json::Value;
use teejoin::config::Registry;

use crate::kit::*;

#[test]
fn a_check_opens_nothing_and_shows_the_offending_text() {
    let place = Place::with(&ECHO.replacen("'-'", "absent.jsonl", 1).replace("'-'", "out.jsonl"));
    assert_eq!(place.call(&["check", "p.yaml"]).exits(0).says("valid").out, "");
    assert!(!place.path("out.jsonl").exists());
    place.write("p.yaml", &ECHO.replace("[keep]", "[kepe]"));
    let ended = place.call(&["check", "p.yaml"]).exits(2);
    ended.says("p.yaml:12:14").says("inputs: [kepe]").says("did you mean `keep`?");
    place.write("p.yaml", &format!("{ECHO}tests: [{{ nmae: it }}]"));
    place.call(&["check", "p.yaml"]).exits(2).says("did you mean `name`?");
}

#[test]
fn a_graph_comes_in_three_formats_with_names_escaped() {
    let place = Place::with(&format!("{ECHO}  'a\"b': {{ type: discard, inputs: [keep.errors] }}"));
    let graph = |format| place.call(&["graph", "p.yaml", "--format", format]).exits(0);
    graph("mermaid").prints("s0 --> s1").prints("s1 -.->|\"errors\"| s3").prints("a#34;b");
    graph("dot").prints(r#""keep" -> "a\"b" [label="errors", style=dashed];"#);
    let json: Value = serde_json::from_str(&graph("json").out).unwrap();
    assert_eq!(
        (&json["stages"][1]["name"], &json["links"][0]["to"]),
        (&"keep".into(), &"keep".into())
    );
    assert_eq!((&json["version"], &json["stages"][1]["type"]), (&1.into(), &"filter".into()));
}

#[test]
fn every_command_refuses_a_file_of_a_later_version_as_such() {
    let place = Place::with("version: 2\nnovelty: 1\ntests: [{ name: it, novelty: 1 }]");
    let studio = cfg!(feature = "studio").then_some("studio");
    for command in
        ["run", "check", "test", "graph", "optimize", "build -o out"].into_iter().chain(studio)
    {
        let arguments: Vec<_> = command.split(' ').chain(["p.yaml"]).collect();
        place.call(&arguments).exits(2).says("has version 2").says("use a newer teejoin");
    }
}

#[test]
fn every_type_is_listed_and_has_help_for_each_setting() {
    let (place, registry) = (Place::with(""), Registry::new());
    let list = place.call(&["stages"]).exits(0).prints("Ends\n").out;
    for info in registry.types() {
        assert!(row(&list, info.name()).len() > 1);
        let help = place.call(&["stages", info.name()]).exits(0).out;
        for (name, _) in info.schema()["properties"].as_object().into_iter().flatten() {
            assert!(help.contains(&format!("\n  {name}: ")), "{help}");
        }
    }
    let values = place.call(&["stages", "values"]).prints("Inputs: none\nOutputs: out, errors");
    values.prints("(required)").prints("cycle: bool (default: false)\n      Emits them");
    place.call(&["stages", "read_cvs"]).exits(2).says("did you mean `read_csv`?");
}

#[test]
fn the_schema_is_that_of_the_registry() {
    let schema = Place::with("").call(&["schema"]).exits(0).out;
    assert_eq!(serde_json::from_str::<Value>(&schema).unwrap(), Registry::new().schema());
}

#[test]
fn each_shell_has_completions() {
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        Place::with("").call(&["completions", shell]).exits(0).prints("teejoin").prints("grace");
    }
}
