//! Where plain Rhai would give a wrong answer without a word.

use super::{Kind, assert_outcomes_on, record};

const ORDER: &str = r#"{"name":"Bartholomew","ns":[3,1,2],"fs":[2.5,0.5,1.5],
    "zones":{"eu":3,"us":4},"items":[{"n":2},{"n":1}]}"#;

fn assert_outcomes(cases: &[(&str, &str)]) {
    assert_outcomes_on(&record(ORDER), Kind::Update, cases);
}

#[test]
fn a_method_in_place_whose_result_is_used_gives_a_changed_copy() {
    assert_outcomes(&[
        ("r.name = r.name.truncate(4)", r#"{"name":"Bart","#),
        ("r.a = r.name.truncate(4); r.b = r.name", r#""a":"Bart","b":"Bartholomew"}"#),
        ("r.name.truncate(4);", r#"{"name":"Bart","#),
        ("r.a = `${r.name.crop(1, 3).make_upper().pad(4, '.')}`", r#""a":"ART."}"#),
        ("r.a = truncate(r.name, 1) + r.name.remove(\"tholome\")", r#""a":"BBarw"}"#),
        ("r.a = r.ns.sort().reverse().push(0); r.b = r.ns", r#""a":[3,2,1,0],"b":[3,1,2]}"#),
        ("r.a = r.ns.remove(0); r.b = r.ns", r#""a":3,"b":[1,2]}"#),
        ("let s = r.name; r.a = r.ns.map(|n| s.truncate(n))", r#""a":["Bar","B","Ba"]}"#),
        ("r.a = r.ns.reduce(|all, n| all.push(n), [])", r#""a":[3,1,2]}"#),
        ("fn cut(s) { s.truncate(2) } r.a = cut(r.name)", r#""a":"Ba"}"#),
        ("let all = []; let add = |n| all.push(n); add.call(1); r.a = all", r#""a":[1]}"#),
        ("r.name = r.name.remove(\"tholomew\")", r#"{"name":"Bar","#),
        ("r.zones = r.zones.remove(\"eu\")", "`remove` gives what it takes out"),
        ("r.ns = r.ns.pop()", "`pop` gives what it takes out"),
        ("r = r.remove(\"zones\")", r#"{"eu":3,"us":4}"#),
        ("return r.ns.push(0);", "[3,1,2,0]"),
        ("let done = r.ns.sort(); r.a = r.ns", "`done` is a copy"),
        ("r.ns = r.ns.retain(|n| n > 1)", "`retain` gives what it takes out"),
        ("r.ns = r.ns.for_each(|n| print(n))", "`for_each` gives no value"),
    ]);
}

#[test]
fn a_change_that_would_be_lost_is_refused() {
    assert_outcomes(&[
        ("for item in r.items { item.n *= 2; }", "`item` is a copy"),
        ("r.items.for_each(|item| item.n = 0);", "`item` is a copy"),
        ("let zones = r.zones; zones.remove(\"eu\");", "`zones` is a copy"),
        ("fn mark(it) { it.a = 1; } mark(r);", "`it` is a copy"),
        ("fn add(to) { to.push(5); } add(r.ns);", "`add` changes only a copy"),
        ("let all = []; r.b = r.ns.map(|n| all.push(n)); r.a = all", "use a `for` loop"),
        ("r.ns.for_each(|n| r.fs.push(n));", "a closure has only a copy"),
        ("sort(r.ns);", "`sort` changes only a copy"),
        ("r.get(\"zones\").remove(\"eu\");", "`remove` changes only a copy"),
        ("let all = []; r.ns.for_each(|n| push(all, n)); r.a = all", "write `all.push(..)`"),
        ("r.ns.filter(|n| n > 1);", "this value is not used"),
        ("r.ns.map(|n| n * 2);", "this value is not used"),
        ("r.a = [r.name].map(|s| { s.to_upper(); s })", "this value is not used"),
        ("r.a = r.items.map(|r| { r.n += 1; r })", r#""a":[{"n":3},{"n":2}]}"#),
        ("let z = r.zones; for n in r.ns { r.a = z.eu; z.eu = n; }", r#""a":1}"#),
        (
            "fn is_int(s) { try { parse_int(s); return true; } catch { return false; } } r.a = is_int(\"x\")",
            r#""a":false}"#,
        ),
    ]);
}

#[test]
fn a_value_that_may_be_missing_is_refused() {
    assert_outcomes(&[
        ("r.a = r.items.map(|item| { item.n = 1; })", "an assignment gives none"),
        ("r.a = [r.name].map(|s| { try { parse_int(s) } catch { 0 } })", "`catch` gives no value"),
        ("r.a = r.ns.find_map(|n| if n < 3 { n }); r.b = `${if false { 1 }}`", r#""a":1,"b":""}"#),
    ]);
}

#[test]
fn a_list_is_sorted_or_the_script_fails() {
    assert_outcomes(&[
        ("r.fs.sort(|a, b| a - b);", "[0.5,1.5,2.5]"),
        ("r.fs.sort_by(|a, b| a > b);", "[2.5,1.5,0.5]"),
        ("r.fs.sort(|a, b| if a > b { 1 } else { 0 });", "[0.5,1.5,2.5]"),
        ("r.items.sort_by(|item| item.n);", r#"[{"n":1},{"n":2}]"#),
        ("fn less(a, b) { a - b } r.fs.sort(\"less\");", "[0.5,1.5,2.5]"),
        ("r.a = (r.ns + r.fs).order_desc()", "[3,2.5,2,1.5,1,0.5]"),
        ("r.items.sort(|a, b| a.m - b.m);", "no field `m`"),
        ("r.items.sort(|a, b| nothing(a));", "no function or operator `nothing"),
        ("r.fs.sort(|a, b| `${a}`);", "the closure of `sort` must give a number or a bool"),
        ("r.a = [1, (), 2].sort()", "`sort` cannot compare int 1 with null"),
        ("r.items.dedup(|a, b| a.m == b.m);", "no field `m`"),
        ("r.a = [1, 1.0, \"a\", \"a\", 1].dedup()", r#"[1,"a",1]"#),
    ]);
}

#[test]
fn a_test_of_items_must_give_a_bool() {
    for name in ["filter", "some", "all", "find", "index_of", "drain"] {
        let why = format!("the closure of `{name}` must give true or false, but it gave int 3");
        assert_outcomes(&[(&format!("r.a = r.ns.{name}(|n| n)"), &why)]);
    }
    assert_outcomes(&[
        ("r.a = #{ k: 1 }.filter(|k, v| v)", "must give true or false"),
        ("r.a = #{ j: 1, k: 2 }.filter(|k, v| v > 1)", r#""a":{"k":2}}"#),
        (
            "r.ns.retain(|n, i| i > 0); r.a = r.ns.drain(|n| n > 1); r.b = r.ns",
            r#""a":[2],"b":[1]}"#,
        ),
        (
            "r.a = [r.ns.find(|n| n < 3, -1), r.ns.index_of(|n| n < 3), r.ns.all(|n| n > 1)]",
            "[2,1,false]",
        ),
        ("r.a = [\"max\", \"len\"].index_of(\"len\")", r#""a":1}"#),
    ]);
}

#[test]
fn a_closure_may_read_a_variable_that_is_in_use_and_sees_its_changes() {
    assert_outcomes(&[
        ("let z = r.zones; r.a = z.keys().map(|k| z[k])", r#""a":[3,4]}"#),
        ("const Z = r.zones; r.a = Z.keys().map(|k| Z[k])", r#""a":[3,4]}"#),
        ("let ns = r.ns; r.a = ns.map(|a| ns.filter(|b| b < a).len())", r#""a":[2,0,1]}"#),
        ("let ns = r.ns; ns.retain(|n| n < ns[0]); r.a = ns", r#""a":[1,2]}"#),
        ("let n = 1; let f = || n; n = 2; r.a = f.call()", r#""a":2}"#),
        ("let f = || r.name; r.name = \"x\"; r.a = f.call()", r#""a":"x"}"#),
        ("let f = |n| n + r.zones.eu; r.ns = r.ns.map(f)", "[6,4,5]"),
        (
            "let fs = []; for n in r.ns { fs.push(|| n) } r.a = fs.map(|f| f.call())",
            r#""a":[3,1,2]}"#,
        ),
        ("let sum = 0; r.ns.for_each(|n| sum += n); r.a = sum", r#""a":6}"#),
        ("let sum = 0; r.ns.for_each(|i| sum += r.ns[i]); r.a = sum", r#""a":6}"#),
        ("let z = r.zones; z.keys().for_each(|k| z[k] += 1); r.a = z", "use a `for` loop"),
    ]);
}

#[test]
fn indexes_operators_and_parsers_give_the_right_answer_or_an_error() {
    assert_outcomes(&[
        ("r.a = r.ns.get(-9)", r#""a":null}"#),
        ("r.ns.set(3, 0);", "`set`: the length is 3"),
        ("r.ns.remove(-4);", "`remove`: the length is 3"),
        ("r.name.set(99, 'x');", "`set`: the length is 11"),
        ("r.name[-1] = 'x';", "text.set(-1"),
        ("r.a = r.name.sub_string(0, -1)", "no negative length"),
        ("r.a = r.name[1..=1]", "for one character"),
        ("for i in 1..=1 { r.a = r.name[i..=i] + r.name[i + 8..=-i] }", r#""a":"aew"}"#),
        ("r.a = 1 << 64", "Shift overflow"),
        ("r.a = 3; r.a <<= 62", "Shift overflow"),
        ("r.a = [1 << 62, -8 >> 70]", "[4611686018427387904,-1]"),
        ("r.a = \"150\" - \"5\"", "cannot subtract"),
        ("r.a = r.name - \"tholomew\"", r#""a":"Bar"}"#),
        ("r.a = [max(9007199254740993, 1.0), max(5, 2.5)]", "[9007199254740993,5.0]"),
        ("r.a = max(sqrt(-1.0), 1.0).is_nan() && min(1.0, sqrt(-1.0)).is_nan()", r#""a":true}"#),
        ("r.a = parse_float(\"NaN\")", "no finite number"),
        ("r.a = parse_int(\"17\"[1])", r#""a":7}"#),
        ("r.a = r.zones == #{ us: 4, eu: 3 }", r#""a":true}"#),
        (
            "r.a = #{ z: r.zones, s: \"\\x01\" }.to_json()",
            r#"{\"z\":{\"eu\":3,\"us\":4},\"s\":\"\\u0001\"}"#,
        ),
        ("r.a = parse_json(`{\"n\":12345678901234567890123}`)", r#"{"n":12345678901234567890123}"#),
    ]);
}
