//! Random pipelines on random records give the same results and failures, plain and optimised.

use std::collections::BTreeMap;
use std::path::Path;

use fastrand::Rng;

use crate::optimize_kit::*;

/// `TEEJOIN_CASES` asks for more.
const CASES: u64 = 100;
const FIELDS: [&str; 5] = ["a", "b", "c", "d", "e"];
const RULES: [&str; 7] =
    ["moved", "a copy of", "what it writes", "type_of", "keeps", "merged", "replicas"];

/// Each of `F`, `G` and `H` stands for a field, and `N` for a number.
fn filled(random: &mut Rng, patterns: &[&str]) -> String {
    let mut fields = FIELDS;
    random.shuffle(&mut fields);
    let text = patterns[random.usize(..patterns.len())].replace('N', &random.u8(..4).to_string());
    ["F", "G", "H"].iter().zip(fields).fold(text, |text, (mark, field)| text.replace(mark, field))
}

fn condition(random: &mut Rng) -> String {
    let conditions = [
        "r.F > N",
        "r.F != 0",
        "r.F != N // a; b",
        "10 / (r.F + N) > 1",
        r#""F" in r"#,
        r#"r.get("F") != () || r.G < N"#,
        "r.len() > 4",
        "let k = r.F; k <= 6",
    ];
    filled(random, &conditions)
}

fn script(random: &mut Rng) -> String {
    let statements = [
        "r.F = r.G + N;",
        "r.F = r.G * r.H;",
        "r.F = N;",
        "r.extra = N;",
        "r.F = to_int(sqrt(to_float(r.G)) * 2.5);",
        "r.F = -r.G % 3 + r.H / 2;",
        "r.F += 1;",
        "r.F = 12 / (r.G + N);",
        "r.extra = `${r.F};`;",
        "let k = r.F; r.G = k + N;",
        "let k = N; if r.F > 2 { k = r.G; } r.H = k;",
        "if r.F > N { r.G = 1; } else { r.H = 2; }",
        "if r.F == N { return; }",
        r#"r.G = r.remove("F"); r.F = N;"#,
        r#"if "extra" in r { r.remove("extra"); }"#,
        "r.extra = #{ F: 1, G: r.H };",
        "r.extra = r;",
        "r = #{ e: r.F, d: N, c: r.G, b: 1, a: r.H };",
        "for i in 0..2 { r.F += i; }",
    ];
    (0..random.usize(1..4)).map(|_| filled(random, &statements)).collect::<Vec<_>>().join(" ")
}

fn stage(random: &mut Rng) -> String {
    let others = [
        "type: set, fields: { F: N }",
        "type: rename, fields: { F: G, G: F }",
        "type: rename, fields: { F: extra }",
        "type: drop_fields, fields: [extra], if_present: true",
        "type: drop_fields, fields: [F]",
        "type: select, fields: [e, d, c, b, a]",
        "type: enumerate, into: F",
        "type: unique, by: [F, G]",
        "type: dedup",
        "type: sort, by: [-F]",
        "type: step_by, step: 2",
        "type: relay",
        "type: scan, state: { sum: 0 }, script: 'state.sum += r.F; r.G = state.sum'",
        "type: flat_map, script: '[r, #{ a: r.F, b: 1, c: 2, d: 3, e: N }]'",
    ];
    match random.u8(..10) {
        0..4 => format!("type: filter, when: '{}'", condition(random)),
        4..7 => format!("type: map, script: '{}'", script(random)),
        7 => filled(random, &["type: map, script: r.extra = N", "type: set, fields: { extra: N }"]),
        _ => filled(random, &others),
    }
}

/// Each sink has one producer, so that the order of its records is fixed.
fn pipeline(random: &mut Rng, data: &Path) -> PipelineFile {
    let mut stages: Vec<_> = (0..random.usize(2..7)).map(|_| stage(random)).collect();
    let closers =
        ["type: select, fields: [F, G]", "type: aggregate, by: [F], fields: { n: last(G) }"];
    stages.extend((random.u8(..3) > 0).then(|| filled(random, &closers)));
    let mut text = format!("\n  s0: {{ type: read_jsonl, path: '{}' }}", data.display());
    let skipping = random.u8(..5);
    for (before, settings) in stages.iter().enumerate() {
        let policy = if random.u8(..4) < skipping { ", on_error: skip" } else { "" };
        text += &format!("\n  s{}: {{ inputs: [s{before}], {settings}{policy} }}", before + 1);
    }
    text += &format!("\n  out: {{ type: output, inputs: [s{}] }}", stages.len());
    let can_fail = |at: &usize| {
        !["set", "enumerate", "dedup", "step_by", "relay"]
            .iter()
            .any(|kind| stages[at - 1].starts_with(&format!("type: {kind}")))
    };
    if let Some(at) =
        Some(random.usize(1..=stages.len())).filter(can_fail).filter(|_| random.bool())
    {
        text += &format!("\n  bad: {{ type: output, inputs: [s{at}.errors] }}");
    }
    if random.u8(..4) == 0 {
        let (at, branch) = (random.usize(..stages.len()), filled(random, &closers));
        text += &format!("\n  branch: {{ inputs: [s{at}], {branch}, on_error: skip }}");
        text += "\n  side: { type: output, inputs: [branch] }";
    }
    file(&text)
}

fn records(random: &mut Rng, count: usize) -> String {
    let oddness = if count < 10 { random.u8(3..10) } else { [0, 1, 3][random.usize(..3)] };
    let mut record = || {
        let mut field = |name| match (random.u8(..40) < oddness, random.u8(..4)) {
            (true, 0) => None,
            (true, _) => {
                let odd = ["null", r#""text""#, "0", "-1", "2.50", "9223372036854775807"];
                Some(format!(r#""{name}":{}"#, odd[random.usize(..odd.len())]))
            }
            (false, _) => Some(format!(r#""{name}":{}"#, random.u8(u8::from(oddness == 0)..8))),
        };
        format!("{{{}}}\n", FIELDS.iter().filter_map(&mut field).collect::<Vec<_>>().join(","))
    };
    (0..count).map(|_| record()).collect()
}

/// What came to each output, and how many records failed. `None` if the run did.
async fn results(file: &PipelineFile) -> Option<([Vec<String>; 3], u64)> {
    let mut loaded = Registry::new().load(file).await.unwrap();
    let [out, bad, side] = ["out", "bad", "side"].map(|name| {
        let records = stream::iter(loaded.receiver(name).ok()).flatten();
        records.map(|record| record.to_string()).collect::<Vec<_>>()
    });
    let live = loaded.start().await.unwrap();
    let (out, bad, side, result) = tokio::join!(out, bad, side, live.wait());
    let profile: serde_json::Value = serde_json::from_str(&live.profile().to_string()).unwrap();
    let errors =
        profile["stages"].as_array().unwrap().iter().map(|it| it["errors"].as_u64().unwrap());
    result.ok().map(|_| ([out, bad, side], errors.sum()))
}

#[tokio::test]
async fn random_pipelines_give_the_same_results_and_failures_plain_and_optimised() {
    let (data, mut fired) = (tempfile::NamedTempFile::new().unwrap(), BTreeMap::new());
    let cases = std::env::var("TEEJOIN_CASES").map_or(CASES, |cases| cases.parse().unwrap());
    for seed in 0..cases {
        let mut random = Rng::with_seed(seed);
        let file = pipeline(&mut random, data.path());
        let figures = |_: &str| ([10, 100, 5000][random.usize(..3)], random.u64(1..=1000));
        let mut profile = profile_by(&file, figures).await;
        for stage in profile["stages"].as_array_mut().unwrap() {
            if stage["type"] != "filter" {
                stage["records_out"] = 1000.into();
            }
        }
        let optimizer = Optimizer::new(&Registry::new()).profile(read_back(&profile).unwrap());
        let plan = optimizer.cores(random.usize(1..5)).optimize(&file).await;
        let plan = plan.unwrap_or_else(|error| panic!("seed {seed}: {error}\n{file}"));
        let text =
            plan.changes().iter().fold(plan.file().to_string(), |all, it| all + it.explanation());
        let saved = PipelineFile::parse("other.yaml", &plan.file().to_string()).unwrap();
        let mut has_results = false;
        // A few records, so that one failure seldom hides the loss of another.
        for count in [24, 1, 2, 3] {
            std::fs::write(&data, records(&mut random, count)).unwrap();
            let plain = results(&file).await;
            assert_eq!(results(&saved).await, plain, "seed {seed}:\n{file}\n{saved}");
            has_results |= plain.is_some_and(|([out, ..], _)| !out.is_empty());
        }
        for rule in RULES {
            *fired.entry(rule).or_insert(0) += u32::from(has_results && text.contains(rule));
        }
    }
    assert!(RULES.iter().all(|rule| fired[rule] >= 2), "{fired:?}");
}
