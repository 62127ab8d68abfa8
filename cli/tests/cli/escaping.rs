//! Nothing in the data, or in a file's name, is obeyed by a terminal or passes for a line of ours.

use crate::kit::*;

/// As JSON and YAML spell it, and as it should be shown.
const HOSTILE: &str = r"\u001b[2J\u009b\u007f\u202e\r\nerror: forged";

fn hostile() -> String {
    serde_json::from_str(&format!("\"{HOSTILE}\"")).unwrap()
}

#[track_caller]
fn assert_is_escaped(text: &str) {
    let is_raw = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
    assert!(!text.contains(is_raw) && !text.contains("\nerror: forged"), "{text:?}");
    assert!(text.contains(HOSTILE), "{text:?}");
}

fn throwing(options: &str) -> String {
    ECHO.replace("when: r.n > 0", &format!("when: throw r.n{options}"))
}

#[test]
fn errors_and_warnings_escape_the_data_that_they_quote() {
    let input = format!("{{\"n\":\"{HOSTILE}\"}}\n");
    let call = |options| Place::with(&throwing(options)).call_with(&["run", "p.yaml"], &input);
    assert_is_escaped(&call("").exits(1).err);
    assert_is_escaped(&call("\n    on_error: skip").exits(0).err);
}

#[test]
fn the_names_of_files_are_escaped() {
    let (place, name) = (Place::with(&ECHO.replacen("'-'", "'*.jsonl'", 1)), hostile());
    place.write(&format!("{name}.jsonl"), "no JSON\n");
    assert_is_escaped(&place.call(&["run", "p.yaml"]).exits(1).err);
    place.write(&name, ECHO);
    assert_is_escaped(&place.call(&["check", &name]).exits(0).err);
    assert_is_escaped(&place.call(&["check", "p.yaml", &name]).exits(2).err);
    place.write(&name, "version: 9");
    assert_is_escaped(&place.call(&["check", &name]).exits(2).err);
}

#[test]
fn problems_of_a_file_and_diffs_of_its_cases_are_escaped() {
    let place = Place::with(&ECHO.replace("read_jsonl", &format!("\"{HOSTILE}\"")));
    assert_is_escaped(&place.call(&["check", "p.yaml"]).exits(2).err);
    let case = format!(
        "tests:\n  - name: \"{HOSTILE}\"\n    given: {{ read: [{{ n: 1, a: \"{HOSTILE}\" }}] }}\n    expect: {{ write: [] }}\n"
    );
    place.write("p.yaml", &format!("{ECHO}{case}"));
    assert_is_escaped(&place.call(&["test", "p.yaml"]).exits(1).out);
}

#[test]
fn records_reach_a_pipe_unchanged() {
    let pipeline = ECHO.replace("write_jsonl", "write_lines");
    let ended =
        Place::with(&pipeline).call_with(&["run", "p.yaml"], "{\"n\":1,\"line\":\"\\u001b[1m\"}\n");
    assert_eq!(ended.exits(0).out, "\x1b[1m\n");
}
