//! `teejoin run --profile` and `teejoin optimize`.

use serde_json::Value;

use crate::kit::*;

const WASTEFUL: &str = "version: 1
stages:
  read: { type: read_jsonl, path: '${INPUT}' }
  # Dear.
  shout: { type: map, inputs: [read], script: 'r.loud = r.text.to_upper().split(\" \").len()' }
  rare: { type: filter, inputs: [shout], when: r.n % 100 == 0 }
  pick: { type: select, inputs: [rare], fields: [n, loud] }
  write: { type: write_jsonl, inputs: [pick], path: '-' }
";
const INPUT: &str = "--set=INPUT=in.jsonl";

fn wasteful() -> Place {
    let (place, text) = (Place::with(WASTEFUL), "word ".repeat(40));
    let row = |n| format!("{{\"n\":{n},\"unread\":1,\"text\":\"{text}\"}}\n");
    place.write("in.jsonl", &(0..2000).map(row).collect::<String>());
    place
}

#[test]
fn a_profiled_run_guides_a_file_that_gives_the_same_output() {
    let place = wasteful();
    let plain = place.call(&["run", "p.yaml", INPUT, "--profile", "p.json"]).exits(0);
    let printed =
        place.call(&["optimize", "p.yaml", "--profile", "p.json", "--cores", "1"]).exits(0);
    let printed = printed
        .says("a copy of `rare` that cannot fail, ahead of `shout`")
        .says("keeps only `n`, `text`");
    let printed = printed.says("less work").prints("# Dear.").prints("${INPUT}");
    place
        .call(&["optimize", "p.yaml", "--profile=p.json", "--cores=1", "-o", "fast.yaml"])
        .exits(0);
    assert_eq!(std::fs::read_to_string(place.path("fast.yaml")).unwrap(), printed.out);
    assert_eq!(place.call(&["run", "fast.yaml", INPUT]).exits(0).out, plain.out);
    place.write("bad.jsonl", "{\"n\":1,\"text\":5}\n");
    for file in ["p.yaml", "fast.yaml"] {
        place.call(&["run", file, "--set=INPUT=bad.jsonl"]).exits(1).says("to_upper");
    }
    place.call(&["optimize", "fast.yaml", "--profile=p.json"]).exits(2).says("another pipeline");
    place
        .call(&["optimize", "p.yaml", "--profile=p.json", "-o", "p.json"])
        .exits(2)
        .says("over the profile");
}

#[test]
fn a_profile_is_written_after_an_interrupt() {
    let place = Place::with(ECHO);
    let run = place.echoing(&["p.yaml", "--profile", "p.json"]);
    run.signal(Signal::INT);
    run.wait().exits(0);
    let profile: Value =
        serde_json::from_slice(&std::fs::read(place.path("p.json")).unwrap()).unwrap();
    assert_eq!(profile["stages"][1]["records_out"], 1);
}

#[test]
fn no_output_goes_over_an_input_or_the_pipeline_file() {
    let place = wasteful();
    for (path, why) in [
        ("./in.jsonl", "which `read` reads"),
        ("p.yaml", "which is the pipeline file"),
        ("absent/p.json", "its folder is not there"),
    ] {
        assert_eq!(
            place.call(&["run", "p.yaml", INPUT, "--profile", path]).exits(2).says(why).out,
            ""
        );
        place.call(&["optimize", "p.yaml", INPUT, "-o", path]).exits(2).says(why);
    }
}

#[test]
fn a_file_that_cannot_be_bettered_is_printed_as_it_is() {
    let ended = Place::with(ECHO).call(&["optimize", "p.yaml"]).exits(0);
    assert_eq!(ended.says("nothing to change").out, ECHO);
}
