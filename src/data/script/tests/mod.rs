//! What scripts mean. Each case runs on both paths.

mod agreement;
mod pitfalls;
mod values;

use std::time::SystemTime;

use super::engine::Interpreter;
use super::{Kind, Script};
use crate::record::{Record, Value};

fn record(json: &str) -> Record {
    serde_json::from_str(json).unwrap()
}

const ROUTE: &str = r#"{"origin":"ATL","count":7,"gate":null,"at":{"z":1,"a":2},"tags":["x","y"]}"#;

/// The record afterwards, or for a script that changes nothing its result, or the error.
fn outcome(kind: Kind, source: &str, before: &Record) -> String {
    let mut script = match Script::compile(source, kind) {
        Ok(script) => script,
        Err(error) => return format!("refused at {error}"),
    };
    let [first, second] = [(); 2].map(|()| {
        let mut after = before.clone();
        let result = script.run(&mut after, None);
        script.machine = None;
        assert!(result.is_ok() || after.to_string() == before.to_string(), "{source} left {after}");
        match result {
            Ok(Value::Null) => after.to_string(),
            Ok(value) => value.to_string(),
            Err(error) => error.to_string(),
        }
    });
    assert_eq!(first, second, "{source}");
    first
}

fn assert_outcomes(kind: Kind, cases: &[(&str, &str)]) {
    assert_outcomes_on(&record(ROUTE), kind, cases);
}

fn assert_outcomes_on(before: &Record, kind: Kind, cases: &[(&str, &str)]) {
    let wrong = cases.iter().filter_map(|(source, expected)| {
        let found = outcome(kind, source, before);
        (!found.contains(expected)).then(|| format!("{source}\n  gave {found}\n  not {expected}"))
    });
    let wrong: Vec<_> = wrong.collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_mistake_is_a_located_error_and_never_a_silent_false() {
    let cases = [
        ("r.cuont > 1", "line 1, column 2: the record has no field `cuont`; did you mean `count`?"),
        ("r.weight > 1", "it has `origin`, `count`"),
        ("true &&\n r.origin >= 500", "line 2, column 11: cannot compare text \"ATL\" >= int 500"),
        ("r.origin == 500", "cannot compare"),
        ("r.count in r.tags", "cannot compare"),
        ("r.gate > 1", "`??`"),
        ("r.count * 9223372036854775807 > 0", "line 1, column 9: Multiplication overflow"),
        ("r.count / 0 > 0", "line 1, column 9: Division by zero"),
        ("r.count / 0.0 > 0", "line 1, column 9: Division by zero"),
        ("let x = 1.0; x /= 0; true", "Division by zero"),
        ("to_int(sqrt(-1.0)) == 0", "overflow"),
        ("r.count", "line 1, column 1: the script must give true or false, but it gave int 7"),
        ("1 < count", "refused at line 1, column 5: there is no variable `count`"),
        ("r.count = 7", "refused at line 1, column 9: this script cannot change `r`"),
        ("r.remove(\"count\") == 7", "this script cannot change `r`"),
        ("r.thread == 1", r#"a field of that name is `r["thread"]`"#),
        (" ", "refused at line 1, column 1: the script is empty"),
    ];
    assert_outcomes(Kind::Condition, &cases);
    let cases = [
        ("r.count = 1; r[\"cuont\"] += 1", "did you mean `count`"),
        ("r.at.b += 1", "no field `b`"),
        ("r.remove(\"count\"); r.b = 1; r.at.z = 0; r.remove(\"Gate\")", "did you mean `gate`"),
        ("r.origin.trim();", "this value is not used"),
        ("if true { r.count == 1 }", "this value is not used"),
        ("r.tags.for_each(|| r.count += 1)", "a closure has only a copy"),
        ("r = 5", "`r` must stay a record"),
        ("r.f = || 1", "can be kept"),
        ("fn f(x) {\n x / 0 } r.a = f(1)", "line 2, column 4: Division by zero"),
        ("throw `bad ${r.origin}`", "line 1, column 1: bad ATL"),
    ];
    assert_outcomes(Kind::Update, &cases);
}

#[test]
fn an_absent_field_can_be_told_from_a_null_one() {
    let source =
        r#""gate" in r && "x" !in r && r.gate == () && (r.get("x") ?? 3) == 3 && "z" in r.at"#;
    assert_outcomes(Kind::Condition, &[(source, "true")]);
}

#[test]
fn fields_keep_their_place_and_new_ones_go_last_in_order_of_assignment() {
    let cases = [
        ("r.z = 1; r.a = 2; r.origin = 3", r#"{"origin":3,"count":7,"#),
        ("r.z = 1; r[\"a b\"] = 2", r#""y"],"z":1,"a b":2}"#),
        ("for k in [\"z\", \"a\"] { r.at[k + k] = 0 }", r#"{"z":1,"a":2,"zz":0,"aa":0}"#),
        ("r.moved = r.remove(\"at\")", r#""y"],"moved":{"z":1,"a":2}}"#),
        ("r = #{ z: r.origin.replace(\"A\", \" \").trim(), a: 1 }", r#"{"z":"TL","a":1}"#),
        ("r.tags = r.tags.map(|tag| `${tag}${r.count}`)", r#"["x7","y7"]"#),
        ("r.tags.push(1); print(r); debug(r)", r#"["x","y",1]"#),
    ];
    assert_outcomes(Kind::Update, &cases);
    let source = "r.tags.map(|tag| #{ tag: tag, origin: r.origin })";
    assert_outcomes(
        Kind::Expansion,
        &[(source, r#"[{"tag":"x","origin":"ATL"},{"#), ("r.tags", "only records")],
    );
}

#[test]
fn a_field_may_have_the_name_of_one_of_rhais_properties() {
    for name in ["tag", "len", "is_empty", "name", "start", "end", "bytes", "keys", "floor", "bits"]
    {
        let source = format!("r.{name} = 4; r.{name} += 1; r.b = r.{name}");
        assert_outcomes(Kind::Update, &[(&source, &format!(r#""{name}":5,"b":5}}"#))]);
        assert_outcomes(Kind::Update, &[(&format!("r.b = r.{name}"), "no field")]);
    }
}

#[test]
fn kinds_that_rhai_lacks_come_through_it_unchanged() {
    let odd = vec![u64::MAX.into(), SystemTime::UNIX_EPOCH.into(), Value::Bytes([1].into())];
    let mut record = Record::from_iter([("odd", odd.clone())]);
    let source = "r.copy = []; for x in r.odd { r.copy.push(x) } r.is_big = r.odd[0] > 1";
    Script::compile(source, Kind::Update).unwrap().update(&mut record).unwrap();
    assert_eq!(record.values(), [odd.clone().into(), odd.into(), true.into()]);
}

#[test]
fn a_script_that_runs_away_or_reaches_out_is_stopped() {
    let doubling = format!("let a = \"x\"; {}", "a = a + a;".repeat(40));
    let cases = [
        ("loop {}", "more than 1000000 steps"),
        ("let s = \"\"; s.pad(9, \"\")", "cannot pad with empty text"),
        ("fn f() { f() } f()", "Stack overflow"),
        (&doubling, "too large"),
        ("let a = []; loop { a = [a] }", "deep"),
        ("loop { r.at = #{ at: r.at } }", "deep"),
        (
            "let s = \"x\"; for i in 0..20 { s += s } loop { r.origin = s; r[`${r.len()}`] = s }",
            "MiB",
        ),
        ("import \"other\" as other;", "cannot use `import`"),
        ("r.a = eval(\"1\")", "cannot use `eval`"),
        ("sleep(1)", "cannot use `sleep`"),
        ("Fn(\"sleep\").call(1)", "cannot use `sleep`"),
        ("r.a = timestamp()", "no function"),
    ];
    assert_outcomes(Kind::Update, &cases);
}

#[test]
fn a_script_whose_steps_are_dear_or_uncounted_runs_out_of_time() {
    for source in [
        "let a = []; a.pad(100000, 1); loop { r.count = a.contains(2) }",
        "loop { r.count = blob(1000000).to_array().len() }",
        "let a = []; a.pad(9999, 1); let b = a; r.count = a.map(|x| b.map(|y| y).len())",
        "let a = []; a.pad(99, 1); a.sort(|x, y| { loop {} }); r.count = 1",
        "loop { try { let a = []; a.pad(100000, 1); r.count = a.contains(2) } catch {} }",
    ] {
        let mut interpreter = Interpreter::compile(source, Kind::Update).unwrap();
        interpreter.max_time = std::time::Duration::from_millis(20);
        let mut after = record(ROUTE);
        let error = interpreter.run(&mut after, None).unwrap_err();
        assert_eq!(error.message, "the script took more than 20ms for one record", "{source}");
        assert_eq!(after, record(ROUTE));
    }
}

#[test]
fn a_script_with_a_great_many_dear_calls_is_left_to_rhai_which_times_it() {
    let is_lowered = |calls| {
        let source = "r.origin = r.origin.to_upper();".repeat(calls);
        Script::compile(&source, Kind::Update).unwrap().program().is_some()
    };
    assert_eq!([500, 501].map(is_lowered), [true, false]);
}

#[test]
fn padding_and_removing_mean_what_they_do_in_rhai() {
    let cases = [
        ("let s = \"é\"; s.pad(4, \"ab\"); r = #{ s: s }", r#"{"s":"éaba"}"#),
        (
            "for k in r.keys() { r.remove(k) } r.n = r.len(); r.count = \"at\" in r",
            r#"{"n":0,"count":false}"#,
        ),
    ];
    assert_outcomes(Kind::Update, &cases);
}

#[test]
fn a_long_chain_of_operators_does_not_overflow_the_stack() {
    for link in [" + 1", ".abs()", " ?? 1", "[0]"] {
        let source = format!("r.count = r.count{}", link.repeat(9000));
        outcome(Kind::Update, &source, &record(ROUTE));
    }
}

#[test]
fn a_program_knows_which_fields_it_reads_and_writes() {
    let access =
        |source| Script::compile(source, Kind::Stateful).unwrap().program().unwrap().access();
    let some = access(r#"if "a" in r { r.b = r.c.d + state.e } r.f.g = 1; r.remove("h");"#);
    assert!(some.reads.named.iter().map(|name| &**name).eq(["a", "c", "f", "h"]));
    assert!(some.writes.named.iter().map(|name| &**name).eq(["b", "f", "h"]));
    assert!(!some.reads.is_open && !some.writes.is_open);
    let all = access("r = #{ old: r }");
    assert!(all.reads.is_open && all.writes.is_open);
}
