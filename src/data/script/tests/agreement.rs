//! Random scripts on random records give the same on both paths.

use std::time::SystemTime;

use fastrand::Rng;

use crate::media::{Array, Image};
use crate::record::{Date, Record, Value};
use crate::script::ir::{Arithmetic, Comparison, Function};
use crate::script::{Kind, Script};

const INTS: [i64; 9] = [0, 1, -1, 2, 3, 70, (1 << 53) + 1, i64::MAX, i64::MIN];
const FLOATS: [f64; 10] = [
    0.0,
    -0.0,
    1.0,
    -2.5,
    1e-15,
    1e300,
    9007199254740992.0,
    9.223372036854776e18,
    f64::NAN,
    f64::INFINITY,
];
const TEXTS: [&str; 11] =
    ["2020-04-03", "NaN", "", "a", "i", " 12 ", "-3", "1.5e3", "Éß Σ", "a,b,,a", ","];

/// One or more values of each kind.
fn samples() -> Vec<Value> {
    let nested = Record::from_iter([("z", Value::Int(1)), ("a", "x".into())]);
    let odd = [Value::Null, true.into(), false.into(), u64::MAX.into(), Value::Bytes([1].into())];
    let lists =
        [vec![], vec![1.into(), 2.5.into()], vec!["a".into(), Value::Null]].map(Value::from);
    let plain = INTS
        .map(Value::from)
        .into_iter()
        .chain(FLOATS.map(Value::from))
        .chain(TEXTS.map(Value::from));
    let array = Array::new(&[2, 2], vec![0.1, -0.0, f32::NAN, 4.0]).unwrap();
    let image = Image::new(1, 1, 1, vec![7]).unwrap();
    let others = [SystemTime::UNIX_EPOCH.into(), nested.into(), array.into(), image.into()];
    let decimals = ["0.00", "19.90", "-2.675", "2"].map(|it| Value::Decimal(it.parse().unwrap()));
    let spelt = super::record(r#"{"a":19.90,"b":-0,"c":1e400,"d":9007199254740993.0,"e":[2.50]}"#);
    let dates = [3, 4].map(|day| Value::from(Date::new(2020, 4, day)));
    plain
        .chain(decimals)
        .chain(spelt.into_parts().1)
        .chain(dates)
        .chain(odd)
        .chain(lists)
        .chain(others)
        .collect()
}

/// Runs the tree alone, and holds it to Rhai. Tells whether it gave an answer.
fn agrees(script: &mut Script, source: &str, record: &Record, state: &Record) -> bool {
    let (mut fast, mut slow) = ((record.clone(), state.clone()), (record.clone(), state.clone()));
    let is_stateful = script.interpreter.kind == Kind::Stateful;
    let machine = script.machine.as_mut().unwrap_or_else(|| panic!("not lowered: {source}"));
    let answer = machine.run(&mut fast.0, is_stateful.then_some(&mut fast.1));
    // `Debug` tells the two zeros apart.
    let Some(answer) = answer else {
        assert_eq!(format!("{fast:?}"), format!("{slow:?}"), "{source} was not undone");
        return false;
    };
    let expected = script.interpreter.run(&mut slow.0, is_stateful.then_some(&mut slow.1));
    let found = (Ok::<_, ()>(answer), fast);
    assert_eq!(format!("{found:?}"), format!("{:?}", (expected, slow)), "{source} on {record:?}");
    true
}

#[test]
fn every_operator_and_function_agrees_on_every_pair_of_kinds() {
    let operators =
        Arithmetic::ALL.iter().map(|it| it.1).chain(Comparison::ALL.iter().map(|it| it.1));
    let infix = operators.chain(["in", "??", "&&", "||"]).map(|it| format!("r.out = r.a {it} r.b"));
    let assigning = Arithmetic::ALL.iter().map(|(_, it)| format!("r.a {it}= r.b"));
    let others =
        ["-r.a", "!r.a", "r.a[r.b]", "`${r.a}-${r.b}`", "r.a.z"].map(|it| format!("r.out = {it}"));
    let mut groups: Vec<_> =
        infix.chain(assigning).chain(others).map(|source| vec![source]).collect();
    let named = Function::ALL.iter().filter(|(_, name)| name.starts_with(char::is_alphabetic));
    // A variable's name must be written out.
    for (function, name) in named.filter(|(function, _)| *function != Function::Variable) {
        let arguments = match function.is_added() {
            true => [
                "",
                "r.b",
                "\"24h\"",
                if *name == "start_of" { "\"day\"" } else { "\"%Y\", \"UTC\"" },
            ],
            false => ["", "r.b", "r.b, 2", "r.b, \"-\""],
        };
        groups.push(arguments.map(|rest| format!("r.out = r.a.{name}({rest})")).into());
    }
    let samples = samples();
    for group in groups {
        let mut answers = 0;
        for source in &group {
            let mut script = Script::compile(source, Kind::Update).unwrap();
            let seconds = if source.contains("r.b") { &samples[..] } else { &samples[..1] };
            for (a, b) in samples.iter().flat_map(|a| seconds.iter().map(move |b| (a, b))) {
                let record = Record::from_iter([("a", a.clone()), ("b", b.clone())]);
                answers += usize::from(agrees(&mut script, source, &record, &Record::new()));
            }
        }
        assert!(answers > 0, "the tree never answered {group:?}");
    }
}

/// Scripts that are mostly well typed, so that they get far.
struct Writer(Rng);

impl Writer {
    /// Fills in a random template: `N` is a number, `T` text, `B` a bool, `V` any, `S` a statement.
    fn write(&mut self, sort: char, depth: usize) -> String {
        let sort = if sort != 'S' && self.0.u8(..40) == 0 { 'V' } else { sort };
        let (leaves, nodes) = match sort {
            'N' => (
                "r.i | r.f | r.n.z | r[\"a b\"] | state.sum | x | 2 | 0.5 | r.list[-1] | r[\"n\"].z",
                "(N + N) | (N - N) | (N * N) | (N / N) | (N % N) | len(T) | abs(N) | max(N, N) \
                 | (if B { N } else if B { N } else { N }) | (r.get(\"out\") ?? N) | [N, N][r.list[0]]",
            ),
            'T' => (
                "r.t | \"a\" | r.n[\"a\"]",
                "(T + V) | `${V} ${N}` | trim(T) | r.t.to_upper().replace(T, T)",
            ),
            'B' => (
                "true | (\"out\" in r) | (\"z\" !in r.n) | (r.i == ())",
                "(N < N) | (N == N) | (T >= T) | (B && B) | (B || B) | (!B) | (N in [1, N]) | (T in T)",
            ),
            'V' => {
                ("r.n | r.list | () | r.nope | state | r.i", "N | T | B | #{ z: V, a: V } | [V, V]")
            }
            _ => (
                "r.remove(\"f\"); | r.n.remove(\"a\"); | r.moved = r.remove(\"t\"); | state.sum += 1;",
                "r.i = N; | r.out = V; | r.add = V; | r.n.y = V; | r[\"n\"][\"z\"] *= N; | r.t += T; \
                 | let x = N; | x -= N; | state.last = V; | if B { S S } else { S } | { S S } \
                 | if B { return B; } | if B { r = #{ t: T, i: N }; r.i = 1; return; }",
            ),
        };
        let choices = if depth == 0 || self.0.u8(..4) == 0 { leaves } else { nodes };
        let template = self.0.choice(choices.split(" | ").collect::<Vec<_>>()).unwrap_or_default();
        let fill = |c: char| {
            if c.is_uppercase() { self.write(c, depth.saturating_sub(1)) } else { c.into() }
        };
        template.chars().map(fill).collect()
    }

    fn record(&mut self, samples: &[Value]) -> Record {
        let good = r#"{"t":" é1 ","i":3,"f":1.5,"a b":-4,"n":{"z":1,"a":"x"},"list":[0,2]}"#;
        let good = super::record(good);
        let mut fields: Vec<_> = good.iter().filter(|_| self.0.u8(..30) > 0).collect();
        self.0.shuffle(&mut fields);
        let spoil = |(name, value)| {
            (name, self.0.choice(samples).filter(|_| self.0.u8(..8) == 0).unwrap_or(value).clone())
        };
        fields.into_iter().map(spoil).collect()
    }
}

#[test]
fn random_scripts_agree_on_random_records() {
    let (samples, state, mut answers) = (samples(), super::record(r#"{"sum":5}"#), 0);
    for seed in 0..300 {
        let mut writer = Writer(Rng::with_seed(seed));
        let statements: Vec<_> = (0..3).map(|_| writer.write('S', 3)).collect();
        let update = format!("let x = 1; {}", statements.join("\n"));
        let condition = format!("let x = 1; let state = #{{ sum: 5 }}; {}", writer.write('B', 3));
        for (source, kind) in [(update, Kind::Stateful), (condition, Kind::Condition)] {
            let mut script = match Script::compile(&source, kind) {
                // Rhai's parser sees that some literals are of the wrong kind.
                Err(error) if error.message.starts_with("Expecting a") => continue,
                script => script.unwrap_or_else(|error| panic!("{source}: {error}")),
            };
            for _ in 0..10 {
                answers +=
                    usize::from(agrees(&mut script, &source, &writer.record(&samples), &state));
            }
        }
    }
    assert!((2000..5800).contains(&answers), "the tree answered {answers} of 6,000");
}

#[test]
fn random_loops_agree_on_random_records() {
    let (samples, state, mut answers) = (samples(), super::record(r#"{"sum":5}"#), 0);
    let heads = ["for x in r.list", "for x in r.n", "for y in r.t.split(\"1\")", "for x in 0..r.i"];
    let heads =
        heads.into_iter().chain(["for x in r.i..=4", "for x in 3..1", "while x < 4", "loop"]);
    let heads: Vec<_> = heads.collect();
    for seed in 0..700 {
        let mut writer = Writer(Rng::with_seed(seed));
        let [outer, inner] = [(); 2].map(|()| heads[writer.0.usize(..heads.len())]);
        let [a, b, c] = ['S'; 3].map(|sort| writer.write(sort, 1));
        let [skips, stops] = ['B'; 2].map(|sort| writer.write(sort, 1));
        let source = format!(
            "let x = 1; let n = 0; {outer} {{ n += 1; if n > 6 {{ break; }} {a} if {skips} {{ continue; }}
                {inner} {{ x += 1; n += 1; if n > 9 || {stops} {{ break; }} {b} }} {c} }} r.rounds = [n, x];"
        );
        let Some(mut script) =
            Script::compile(&source, Kind::Stateful).ok().filter(|it| it.machine.is_some())
        else {
            continue;
        };
        for _ in 0..10 {
            answers += usize::from(agrees(&mut script, &source, &writer.record(&samples), &state));
        }
    }
    assert!(answers > 400, "the tree answered {answers} of 7,000");
}

#[test]
fn the_tree_answers_only_for_loops_that_are_within_rhais_steps() {
    let mut script =
        Script::compile("let n = 0; for i in 0..r.n { n += i; } r.sum = n;", Kind::Update).unwrap();
    let answers = [100, 5000, 10_000, 400_000]
        .map(|n| agrees(&mut script, "a sum", &Record::from_iter([("n", n)]), &Record::new()));
    assert_eq!((answers[0], answers[3]), (true, false));
}

#[test]
fn fields_added_to_a_replaced_record_have_one_order_whatever_else_the_script_does() {
    for rest in ["r.x = 1; r.b = 2;", "r.remove(\"y\");", "r.n.x = 1; r.n.b = 2;", "r.z = 3;"] {
        let [fast, slow] = ["", "let unused = || 1;"].map(|first| {
            let source = format!("{first} r = #{{ z: 1, y: 2, n: #{{ m: 0 }} }}; {rest}");
            let mut record = Record::new();
            Script::compile(&source, Kind::Update).unwrap().update(&mut record).unwrap();
            record
        });
        assert_eq!(fast, slow, "{rest}");
    }
}
