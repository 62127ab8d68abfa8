//! A file as text: limits, encodings, and changes that keep the rest.

use fastrand::Rng;

use crate::kit::*;

const COMMENTED: &str = "# Counts flights.
version: 1
stages:
  # The source.
  read:
    type: read_csv # comma separated
    path: ${INPUT} # from outside
    types: { count: int }
    empty:

  busy:
    script: |
      let é = 1;

      r.n = é;

    when: 'r.n > 1' # the limit
    by:
      - a # first
      - b
# The end.
";

#[test]
fn a_change_touches_only_its_own_text() {
    let changed = |path: &[&str], value: Option<Value>| {
        let mut file = PipelineFile::parse("", COMMENTED).unwrap();
        match value {
            Some(value) => file.set(path, value).unwrap(),
            None => file.remove(path).unwrap(),
        }
        file.to_string()
    };
    for (path, value, from, to) in [
        (&["stages", "busy", "when"][..], Some("r.n > 2".into()), "'r.n > 1'", "r.n > 2"),
        (
            &["stages", "busy", "when"],
            Some("a\nb\n".into()),
            "'r.n > 1' # the limit",
            "| # the limit\n      a\n      b",
        ),
        (
            &["stages", "busy", "script"],
            Some("x".into()),
            "|\n      let é = 1;\n\n      r.n = é;",
            "x",
        ),
        (
            &["stages", "read", "types", "day"],
            Some("time".into()),
            "count: int",
            "count: int, day: time",
        ),
        (&["stages", "read", "empty"], Some(1.into()), "empty:", "empty: 1"),
        (&["stages", "read", "capacity"], Some(8.into()), "empty:\n", "empty:\n    capacity: 8\n"),
        (&["stages", "read", "type"], None, "    type: read_csv # comma separated\n", ""),
        (
            &["layout", "read"],
            Some(vec![1.into(), 2.into()].into()),
            "- b\n",
            "- b\nlayout:\n  read: [1, 2]\n",
        ),
    ] {
        assert_eq!(changed(path, value), COMMENTED.replace(from, to));
    }
}

fn random_value(rng: &mut Rng, depth: u32) -> Value {
    const PIECES: [&str; 24] = [
        "a", "é", " ", "\n", ": ", " #", "'", "\"", "\\", "-", "[", "}", ",", "007", "1", ".5",
        "true", "null", "${X}", "\t", "\r", "|", "<<", "\u{2028}",
    ];
    let text =
        |rng: &mut Rng| (0..rng.usize(..4)).map(|_| PIECES[rng.usize(..24)]).collect::<String>();
    match rng.u8(..if depth == 0 { 6 } else { 9 }) {
        0 => [Value::Null, true.into(), u64::MAX.into(), 1e300.into(), (-0.5).into(), 3.0.into()]
            [rng.usize(..6)]
        .clone(),
        1 => rng.i64(-9..9).into(),
        2..6 => text(rng).into(),
        6 => Value::List((0..rng.usize(..3)).map(|_| random_value(rng, depth - 1)).collect()),
        _ => (0..rng.usize(..3))
            .map(|_| (text(rng), random_value(rng, depth - 1)))
            .collect::<Record>()
            .into(),
    }
}

#[test]
fn any_value_that_is_set_reads_back_and_the_comments_around_it_stay() {
    for seed in 0..300 {
        let (mut rng, mut file) = (
            Rng::with_seed(seed),
            PipelineFile::parse("", &COMMENTED.replace('\n', "\r\n")).unwrap(),
        );
        for _ in 0..6 {
            let path = [
                "stages",
                ["read", "busy", "new"][rng.usize(..3)],
                ["script", "by", "empty", "types", "x"][rng.usize(..5)],
            ];
            let value = (rng.u8(..5) > 0).then(|| random_value(&mut rng, 2));
            match &value {
                Some(value) => file.set(&path, value).unwrap(),
                None => file.remove(&path).unwrap(),
            }
            let saved = file.to_string();
            assert_eq!(
                PipelineFile::parse("", &saved).unwrap().get(&path),
                value,
                "seed {seed}:\n{saved}"
            );
            assert_mentions(
                format!("seed {seed}: {saved}"),
                &["# Counts flights.\r\n", "${INPUT} # from outside", "# The end."],
            );
        }
    }
}

#[test]
fn a_change_leaves_its_neighbours_spelt_as_they_were() {
    let mut file = PipelineFile::parse("", "a: { path: 1.10, n: [1e3], id: '${N}' }").unwrap();
    file.set(&["a", "x"], 2).unwrap();
    assert_eq!(file.to_string(), "a: { path: 1.10, n: [1e3], id: '${N}', x: 2 }");
}

#[test]
fn a_change_to_an_anchor_leaves_its_aliases_as_they_were() {
    let mut file = PipelineFile::parse("", "a: &x\n  n: 1\nb: *x\n").unwrap();
    file.set(&["a", "n"], 2).unwrap();
    assert_eq!([file.get(&["a", "n"]), file.get(&["b", "n"])], [Some(2.into()), Some(1.into())]);
}

#[test]
fn what_is_past_a_limit_or_is_no_yaml_is_refused() {
    let level = |n: u32| format!("a{}: &a{0} [{}]\n", n + 1, vec![format!("*a{n}"); 9].join(","));
    let deep_by_aliases = (0..100).map(|n| format!("a{}: &a{0} [*a{n}]\n", n + 1));
    for (text, why) in [
        (format!("a0: &a0 x\n{}", (0..20).map(level).collect::<String>()), "over 32 MiB"),
        (format!("a0: &a0 x\n{}", deep_by_aliases.collect::<String>()), "over 64 deep"),
        (format!("a: {}", "- ".repeat(100_000)).replace("a: ", "a:\n"), "over 64 deep"),
        (format!("a: {}", "[".repeat(100_000)), "error"),
        ("#".repeat(5 << 20), "over 4 MiB"),
        ("a: 1\na: 2".into(), "`a` is here twice"),
        ("a: &a [*a]".into(), "alias"),
        ("a: 1\n---\nb: 2".into(), "one document"),
        ("when: !r.ok".into(), "in quotes"),
        ("a:\n\tb: 1".into(), "not valid YAML"),
        ("a: \"é".into(), "not valid YAML"),
        ("- 1".into(), "expected a map"),
    ] {
        assert_mentions(PipelineFile::parse("f.yaml", &text).unwrap_err(), &[why]);
    }
}

#[test]
fn no_damage_to_a_file_makes_the_parser_or_its_errors_panic() {
    for seed in 0..3000 {
        let (mut rng, mut text) = (Rng::with_seed(seed), COMMENTED.chars().collect::<Vec<_>>());
        for _ in 0..3 {
            let at = rng.usize(..text.len());
            text[at] =
                rng.choice("é\n\r\t :-#&*!|>'\"[]{},?%\0".chars().collect::<Vec<_>>()).unwrap();
        }
        match PipelineFile::parse("f", &String::from_iter(text)) {
            Ok(mut file) => assert!(file.set(&["stages", "busy", "x"], 1).is_ok(), "seed {seed}"),
            Err(error) => assert!(error.to_string().starts_with("error")),
        }
    }
}

#[test]
fn a_file_is_read_with_any_bom() {
    let (dir, text) = (tempfile::tempdir().unwrap(), "\u{feff}name: é\r\n");
    let path = dir.path().join("p.yaml");
    for bytes in
        [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        std::fs::write(&path, bytes).unwrap();
        assert_eq!(PipelineFile::read(&path).unwrap().get(&["name"]), Some("é".into()));
    }
    std::fs::write(&path, b"a: 1\nb: \xe9").unwrap();
    assert_mentions(PipelineFile::read(&path).unwrap_err(), &["p.yaml", "not UTF-8, at line 2"]);
}

#[test]
fn a_rename_cannot_take_a_file_past_its_limit() {
    let mut file = PipelineFile::new();
    let error = file.rename(&["stages"], &"x".repeat(5 << 20)).unwrap_err();
    assert_mentions(error, &["over 4 MiB"]);
    assert_eq!(file.to_string(), PipelineFile::new().to_string());
}

#[test]
fn a_rename_changes_one_key_however_that_is_written() {
    for (text, path, json) in [
        ("? # no key\na: 1\n", &[""][..], r#"{"new":null,"a":1}"#),
        ("a: &x { k: 1 }\nb: *x\n", &["b", "k"], r#"{"a":{"k":1},"b":{"new":1}}"#),
        ("a: &x { k: 1 }\nb:\n  <<: *x\n", &["b", "k"], r#"{"a":{"k":1},"b":{"new":1}}"#),
        ("a: &x { k: 1 }\nb: *x\n", &["a", "k"], r#"{"a":{"new":1},"b":{"k":1}}"#),
    ] {
        let mut file = PipelineFile::parse("f", text).unwrap();
        file.rename(path, "new").unwrap();
        assert_eq!(file.get(&[]).unwrap().to_string(), json, "{text}");
    }
}

#[test]
fn a_key_of_any_length_can_be_written() {
    let [long, longer] = [1100, 1200].map(|length| "k".repeat(length));
    let mut file = PipelineFile::parse("f", "a:\n  b: 1\n").unwrap();
    file.set(&["a", &long, "c"], "two\nlines").unwrap();
    file.rename(&["a", "b"], &longer).unwrap();
    assert_eq!(file.get(&["a", &long, "c"]), Some("two\nlines".into()));
    assert_eq!(file.get(&["a", &longer]), Some(1.into()));
}
