//! The grammar of a file: links, composites, and what is refused.

use crate::kit::*;
use crate::own::registry;

fn whole(text: &str) -> PipelineFile {
    PipelineFile::parse("test.yaml", text).unwrap()
}

const COMPOSITES: &str = "
version: 1
composites:
  twice:
    parameters: { amount: , again: 10 }
    stages:
      first: { type: add, inputs: in, amount: '${amount}' }
      second: { type: add, inputs: first, amount: '${again}' }
    output: second
  seeded:
    parameters: { seeds: }
    stages:
      own: { type: values, records: '${seeds}' }
      sum: { type: twice, inputs: [own, in], amount: 100 }
    output: sum
stages:
  source: { type: values, records: [{ n: 1 }] }
  a: { type: twice, inputs: source, amount: '${AMOUNT:-2}' }
  b: { type: seeded, inputs: a, seeds: [{ n: 5 }, { n: five }] }
  out: { type: output, inputs: b }
  bad: { type: output, inputs: [a.errors, b.errors] }
";

on_two_workers! {
    async fn an_output_goes_to_all_that_name_it_and_an_input_takes_all_that_it_names() {
        let diamond = file("
            source: { type: values, records: [{ n: 1 }] }
            left: &adder { type: add, inputs: [source], amount: 10 }
            right: { <<: *adder, amount: 20 }
            out: { type: output, inputs: [left, right.sums, source] }");
        let (mut out, _) = run_with(&registry(), &diamond).await.unwrap();
        out.sort();
        assert_eq!(out, [r#"{"n":11}"#, r#"{"n":1}"#, r#"{"n":21}"#]);
        assert_eq!(registry().check(&diamond).await.unwrap().links().len(), 5);
    }

    async fn composites_nest_take_parameters_and_gather_their_errors() {
        let (mut out, bad) = run_with(&registry(), &whole(COMPOSITES)).await.unwrap();
        out.sort();
        assert_eq!(out, [r#"{"n":115}"#, r#"{"n":123}"#]);
        assert_mentions(bad.join("\n"), &[r#""stage":"b/sum/first""#, "five"]);
        for (from, to, why) in [
            ("amount: 100", "amuont: 100", "did you mean `amount`?"),
            (", amount: 100", "", "the parameter `amount` is missing"),
            ("first: { type: add", "first: { type: twice", "inside itself"),
            ("output: second", "output: secnd", "did you mean `a/second`?"),
        ] {
            assert_mentions(registry().check(&whole(&COMPOSITES.replace(from, to))).await.unwrap_err(), &[why]);
        }
    }

    async fn a_mistake_shows_its_line_its_text_and_the_near_name() {
        let good = "
  source: { type: values, records: [] } # é
  sink: { type: discard, inputs: [source] }";
        for (from, to, parts) in [
            ("discard", "discrad", &["test.yaml:4:17", "^^^^^^^", "did you mean `discard`?"][..]),
            ("[source]", "[sorce]", &["test.yaml:4:35", "stage `sink`", "did you mean `source`?"]),
            ("[source]", "[source.error]", &["did you mean `errors`?"]),
            ("[source]", "[source, source]", &["listed twice"]),
            ("inputs", "input", &["did you mean `inputs`?"]),
            (", inputs: [source]", "", &["it has no `inputs`"]),
            ("[source]", "[source.errors]", &["nothing reads `source`"]),
            ("records: []", "records: [], inputs: sink", &["`source` has no input"]),
            ("records: []", "records: [], cycle: 3", &["expected `true` or `false`, found `3`"]),
            ("records: []", "records: [], capacity: 0", &["`capacity` must be at least 1"]),
            ("records: []", "records: [], on_error: skipp", &["did you mean `skip`?"]),
            ("records: []", "records: '${TEEJOIN_UNSET}'", &["`TEEJOIN_UNSET` is not set", "--set"]),
            ("records: []", "records: '${'", &["`$${`"]),
            (", records: []", "", &["test.yaml:3:3", "the setting `records` is missing"]),
            ("[source]", "[source], replicas: { count: 2 }", &["keeps state"]),
            ("sink:", "a.b:", &["has no `.`"]),
        ] {
            assert_mentions(refusal(&file(&good.replace(from, to))).await, parts);
        }
        assert_mentions(refusal(&whole("stages: {}")).await, &["`version: 1`"]);
        assert_mentions(refusal(&whole("version: 2\nnovelty: 1")).await, &["of version 1"]);
        assert_mentions(refusal(&whole("version: 1\nstage: {}")).await, &["did you mean `stages`?"]);
        let two = Registry::new().check(&file("\n  a: { type: x }\n  b: { type: y }")).await.unwrap_err();
        let places: Vec<_> = two.problems().iter().map(|problem| (problem.stage(), problem.position())).collect();
        assert_eq!(places, [(Some("a"), Some((3, 14))), (Some("b"), Some((4, 14)))]);
    }

    async fn an_end_must_be_taken_by_its_name() {
        let ends = file("\n  way: { type: input }\n  out: { type: output, inputs: way }");
        let mut loaded = Registry::new().load(&ends).await.unwrap();
        assert_mentions(loaded.sender("wya").unwrap_err(), &["`wya`", "`way`"]);
        assert!(loaded.sender("out").is_err() && loaded.receiver("out").is_ok());
        assert_mentions(loaded.start().await.unwrap_err(), &["stage `way`", "no program"]);
    }

    async fn composites_that_multiply_are_refused_quickly() {
        let level = |n: u32| {
            let uses: Vec<_> = (0..9).map(|copy| format!("s{copy}: {{ type: c{} }}", n + 1)).collect();
            format!("  c{n}: {{ stages: {{ {} }} }}\n", uses.join(", "))
        };
        let levels: String = (0..12).map(level).collect();
        let bomb = format!("version: 1\nstages: {{ a: {{ type: c0 }} }}\ncomposites:\n{levels}  c12: {{ stages: {{}} }}");
        assert_mentions(refusal(&whole(&bomb)).await, &["over 20000 stages"]);
    }
}
