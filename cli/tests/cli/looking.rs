//! `top` and `tap`.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use crate::kit::*;

#[test]
fn top_finds_the_only_run_and_ends_with_it() {
    let place = Place::with(ECHO);
    let run = place.echoing(&["p.yaml"]);
    let ended = place.call(&["top", "--once"]).exits(0).prints("p.yaml");
    assert_eq!(row(&ended.out, "keep")[1..3], ["filter", "1"]);
    let top = place.start(&["top", "--every", "10ms"]);
    (0..2).for_each(|_| drop(top.out.until("write_jsonl")));
    run.finish().exits(0);
    top.wait().exits(0).says("ended");
}

#[test]
fn one_of_several_runs_is_named_by_its_file_or_process_id() {
    let place = Place::with(ECHO);
    place.write("q.yaml", ECHO);
    let (p, _q) = (place.echoing(&["p.yaml"]), place.echoing(&["q.yaml"]));
    place.call(&["top", "--once"]).exits(2).says("p.yaml").says("q.yaml");
    place.call(&["top", "--once", "./q.yaml"]).exits(0).prints("q.yaml");
    place.call(&["top", "--once", &p.child.id().to_string()]).exits(0).prints("p.yaml");
    place.call(&["top", "--once", "r.yaml"]).exits(2).says("`r.yaml` is not running");
}

#[test]
fn the_socket_is_private_and_goes_with_its_run() {
    let place = Place::with(ECHO);
    let run = place.echoing(&["p.yaml"]);
    place.call(&["top", "--once"]).exits(0);
    assert_eq!(place.sockets().metadata().unwrap().permissions().mode() & 0o777, 0o700);
    run.finish().exits(0);
    assert_eq!(fs::read_dir(place.sockets()).unwrap().count(), 0);
}

#[test]
fn the_socket_of_a_killed_run_is_ignored() {
    let place = Place::with(ECHO);
    let killed = place.echoing(&["p.yaml"]);
    place.call(&["top", "--once"]).exits(0);
    drop(killed);
    place.call(&["top", "--once"]).exits(2).says("no pipeline is running");
    let _run = place.echoing(&["p.yaml"]);
    place.call(&["top", "--once"]).exits(0);
}

#[test]
fn a_directory_that_others_can_use_is_refused_and_the_run_goes_on() {
    let place = Place::with(ECHO);
    fs::create_dir(place.sockets()).unwrap();
    fs::set_permissions(place.sockets(), fs::Permissions::from_mode(0o777)).unwrap();
    place.call_with(&["run", "p.yaml"], "{\"n\":1}\n").exits(0).says("0700").prints("{\"n\":1}");
    place.call(&["top"]).exits(1).says("0700");
}

#[test]
fn another_version_of_the_protocol_is_named() {
    let place = Place::with(ECHO);
    place.call(&["top"]).exits(2);
    let listener = UnixListener::bind(place.sockets().join("7.sock")).unwrap();
    let top = place.start(&["top"]);
    let (mut client, _) = listener.accept().unwrap();
    client.write_all(b"{\"version\":99,\"pid\":7,\"file\":\"p.yaml\"}\n").unwrap();
    top.wait().exits(2).says("version 99");
}

#[test]
fn a_tap_samples_an_output_or_the_errors() {
    let place = Place::with(
        "version: 1
stages:
  source: { type: values, records: [{ n: 1 }, { m: 1 }], cycle: true }
  keep: { type: filter, inputs: [source], when: r.n > 0 }
  sink: { type: discard, inputs: [keep, keep.errors] }
  first: { type: values, records: [{ n: 1 }] }
  write: { type: write_jsonl, inputs: [first], path: '-' }",
    );
    let _run = place.echoing(&["p.yaml"]);
    let tap = |output| place.call(&["tap", output, "--limit", "2", "--every", "1ms"]);
    assert_eq!(tap("keep").exits(0).out, "{\"n\":1}\n{\"n\":1}\n");
    assert_eq!(tap("keep.errors").exits(0).records()[1]["record"]["m"], 1);
    tap("kep").exits(2).says("did you mean `keep`?");
    tap("keep.erors").exits(2).says("did you mean `errors`?");
    tap("sink").exits(2).says("sends nothing");
    tap("source.errors").exits(2).says("nothing to tap");
    for call in [&["tap", "keep"][..], &["top"]] {
        let (_, writer) = std::io::pipe().unwrap();
        assert_eq!(Process::of(place.command(call).stdout(writer)).wait().exits(0).err, "");
    }
}
