//! `test`.

use crate::kit::*;

/// [`ECHO`], between files whose variables have no values.
fn test(cases: &str) -> Ended {
    let pipeline = ECHO.replacen("'-'", "${INPUT}", 1).replace("'-'", "${UNSET_OUTPUT}");
    Place::with(&format!("{pipeline}tests:\n  - name: it\n    {cases}")).call(&["test", "p.yaml"])
}

#[test]
fn records_or_text_go_in_and_are_expected_at_sinks_and_ports() {
    let expect = "expect: { read: [{n: 0}, {n: 1}], keep.out: [{n: 1}], write: [{n: 1}] }";
    for given in ["[{n: 0}, {n: 1}]", r#""{\"n\":0}\n{\"n\":1}\n""#] {
        test(&format!("given: {{ read: {given} }}\n    {expect}")).exits(0).prints("ok     it");
    }
}

#[test]
fn a_difference_is_shown_as_a_diff() {
    test("given: { read: [{n: 1}, {n: 2}] }\n    expect: { write: [{n: 1}, {n: 3}] }")
        .exits(1)
        .prints("FAILED it")
        .prints("at `write`")
        .prints("-{\"n\":3}\n    +{\"n\":2}")
        .says("1 of 1 cases failed");
}

#[test]
fn order_and_other_fields_count_unless_the_case_says_not() {
    let case = |flags: &str, expected: &str| {
        let given = "given: { read: [{n: 1, m: 1}, {n: 1, m: 2}] }";
        test(&format!("{given}\n    expect: {{ write: {expected} }}\n    {flags}"))
    };
    case("", "[{n: 1, m: 2}, {n: 1, m: 1}]").exits(1);
    case("unordered: true", "[{n: 1, m: 2}, {n: 1, m: 1}]").exits(0);
    case("", "[{m: 1}, {m: 2}]").exits(1);
    case("partial: true", "[{m: 1}, {m: 2}]").exits(0);
    case("partial: true", "[{m: 2}, {m: 1}]").exits(1);
    case("partial: true", "[{m: 1}]").exits(1);
    case("partial: true\n    unordered: true", "[{n: 1}, {m: 1}]").exits(0);
    case("partial: true\n    unordered: true", "[{m: 1}, {m: 1}]").exits(1);
}

#[test]
fn a_fraction_may_be_spelt_in_any_way_but_every_digit_counts() {
    for flags in ["", "partial: true", "unordered: true"] {
        for (given, expected, code) in [
            ("19.90", "19.9", 0),
            ("[1.5, {a: 1e3}]", "[1.50, {a: 1000.0}]", 0),
            ("0.12345678901234567891", "0.12345678901234567892", 1),
            ("12345678901234567890123", "12345678901234567890124", 1),
            ("1.0", "1", 1),
        ] {
            let given = format!("given: {{ read: [{{n: 1, x: {given}}}] }}");
            let expect = format!("expect: {{ write: [{{n: 1, x: {expected}}}] }}");
            test(&format!("{given}\n    {expect}\n    {flags}")).exits(code);
        }
    }
}

#[test]
fn an_error_is_expected_at_a_port_or_of_the_run() {
    let case = |rest: &str| test(&format!("given: {{ read: [{{m: 1}}] }}\n    {rest}"));
    case("expect: { keep.errors: [{ stage: keep, error: '`n`', record: {m: 1} }] }").exits(0);
    case("expect: { keep.errors: [] }").exits(1);
    case("error: stage `keep`").exits(0);
    case("error: something else").exits(1).prints("but got");
    case("").exits(1).prints("the run failed").prints("p.yaml:9:");
    test("error: anything").exits(1).prints("the run succeeded");
}

#[test]
fn a_bad_case_exits_with_2() {
    test("given: { raed: [] }").exits(2).says("did you mean `read`?");
    test("given: { keep: [] }").exits(2).says("no source `keep`");
    test("given: { read: 5 }").exits(2).says("a list of records");
    test("expect: { kep: [] }").exits(2).says("did you mean `keep`?");
    test("expcet: {}").exits(2).says("p.yaml:16").says("did you mean `expect`?");
    Place::with(ECHO).call(&["test", "p.yaml"]).exits(2).says("no cases");
}

#[test]
fn no_real_file_is_touched_even_inside_a_composite() {
    let place = Place::with(
        "version: 1
composites:
  audited:
    stages:
      extra: { type: read_jsonl, path: absent.jsonl }
      pass: { type: filter, inputs: [in, extra], when: r.n > 0 }
      audit: { type: write_jsonl, inputs: [pass], path: audit.jsonl }
    output: pass
stages:
  read: { type: read_jsonl, path: absent.jsonl }
  both: { type: audited, inputs: [read] }
  write: { type: write_jsonl, inputs: [both], path: out.jsonl }
tests:
  - { name: it, given: { read: [{n: 1}] }, expect: { write: [{n: 1}] } }",
    );
    place.call(&["test", "p.yaml"]).exits(0);
    assert_eq!(std::fs::read_dir(place.path("")).unwrap().count(), 1);
}

#[test]
fn a_case_that_does_not_end_fails() {
    let place = Place::with(&format!("{ENDLESS}tests: [{{ name: it }}]"));
    place.call(&["test", "p.yaml", "--timeout", "50ms"]).exits(1).prints("had not ended");
}
