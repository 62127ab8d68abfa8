//! `test --seeds`.

use crate::kit::*;

const CALL: [&str; 4] = ["test", "p.yaml", "--seeds", "30"];

/// Its case expects one of the orders in which two inputs can be merged.
const RACE: &str = "version: 1
stages:
  left: { type: read_jsonl, path: left.jsonl }
  right: { type: read_jsonl, path: right.jsonl }
  write: { type: write_jsonl, inputs: [left, right], path: out.jsonl }
tests:
  - name: it
    given: { left: [{n: 1}, {n: 2}], right: \"{\\\"n\\\":3}\" }
    expect: { write: [{n: 1}, {n: 2}, {n: 3}] }
";

const SAVED: &str = "version: 1
stores:
  disk: { sqlite: state.sqlite }
checkpoints: { name: sums, store: disk }
stages:
  read: { type: read_jsonl, path: in.jsonl }
  sum:
    type: scan
    inputs: [read]
    saved: true
    state: { sum: 0 }
    script: state.sum += r.n; r.n = state.sum;
  write: { type: write_jsonl, inputs: [sum], path: '-' }
tests:
  - { name: it, given: { read: [{n: 1}, {n: 2}] }, expect: { write: [{n: 1}, {n: 3}] } }
";

fn call_with(place: &Place, variable: &str, value: &str) -> Ended {
    Process::of(place.command(&CALL).env(variable, value)).finish()
}

#[test]
fn a_case_that_depends_on_the_schedule_fails_with_a_seed_that_repeats_it() {
    let place = Place::with(RACE);
    let found = place.call(&CALL).exits(1).prints("FAILED it").prints("at `write`");
    let seed = found.out.split("TEEJOIN_SEED=").nth(1).unwrap().split(' ').next().unwrap();
    let replay = || call_with(&place, "TEEJOIN_SEED", seed).exits(1).says("a run starts");
    let (one, two) = (replay(), replay());
    assert_eq!((&one.out, &one.err), (&found.out, &two.err));
    Place::with(&format!("{RACE}    unordered: true")).call(&CALL).exits(0).prints("ok     it");
}

#[test]
fn a_hang_names_the_stages_that_have_not_ended() {
    let place = Place::with(&format!("{ENDLESS}tests: [{{ name: it }}]"));
    let ended = call_with(&place, "TEEJOIN_STEPS", "300").exits(1);
    ended.prints("has not ended").prints("`source`").prints("TEEJOIN_SEED=0");
}

#[test]
fn saved_state_survives_a_crash_in_no_real_file_and_fails_no_case() {
    let place = Place::with(SAVED);
    place.call(&["test", "p.yaml", "--seeds", "200"]).exits(0);
    let traced = call_with(&place, "TEEJOIN_SEED", "1").exits(0);
    traced.says("the process crashes").says(".sqlite\" commits");
    assert_eq!(std::fs::read_dir(place.path("")).unwrap().count(), 1);
}

#[test]
fn a_run_that_fails_on_the_state_which_a_crash_has_left_fails_its_case() {
    let script = "if state.sum >= 3 { throw \"counted twice\" } state.sum +=";
    let place = Place::with(&SAVED.replace("state.sum +=", script));
    place.call(&["test", "p.yaml"]).exits(0);
    let ended = place.call(&CALL).exits(1).prints("after a crash, the run failed");
    ended.prints("counted twice").prints("TEEJOIN_SEED=");
}

#[test]
fn a_bad_call_or_case_exits_with_2() {
    let place = Place::with(RACE);
    place.call(&["test", "p.yaml", "--seeds", "0"]).exits(2);
    place.call(&[&CALL[..], &["--timeout", "1s"]].concat()).exits(2);
    call_with(&place, "TEEJOIN_SEED", "seven").exits(2).says("must be a number");
    Place::with(&RACE.replace("{ left:", "{ lfet:")).call(&CALL).exits(2).says("`left`?");
}
