//! Random jobs on untidy files give the same in blocks as with `fusion: off`, which has none.

use fastrand::Rng;

use crate::kit::*;

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

/// One in `rarity` is odd.
fn cell(rng: &mut Rng, rarity: usize, usual: String, odd: &[&str]) -> String {
    if rng.usize(..rarity) == 0 { pick(rng, odd).to_owned() } else { usual }
}

fn csv(rng: &mut Rng, rows: usize, rarity: usize) -> Vec<u8> {
    let (delimiter, ending) = (pick(rng, &[",", ",", ",", "\t", ";"]), pick(rng, &["\n", "\r\n"]));
    let (last, mut sum) = (if rng.u8(..6) == 0 { delimiter } else { "" }, 0);
    let header = ["id", "key", "n", "x", "note", "t"].join(delimiter) + last;
    let mut lines = vec![header.clone()];
    for row in 0..rows {
        let (key, n, x) = (format!("k{}", rng.u8(..9)), rng.i64(-50..900), rng.i32(-999..99_999));
        let note = pick(
            rng,
            &["plain", "\"a, b; c\"", "\"say \"\"hi\"\"\"", "", "Zoë has a note of some length"],
        );
        let mut cells = [
            format!("C{row}"),
            cell(rng, rarity, key, &["", "\"k1\"", " k2", "k9", "=1+1", "Total"]),
            cell(
                rng,
                rarity,
                n.to_string(),
                &["", "x", " 7", "+7", "-0", "007", "1.0", "\"12\"", "99999999999"],
            ),
            cell(
                rng,
                rarity,
                format!("{}.{:02}", x / 100, x.abs() % 100),
                &["", "1e3", ".5", "-0.0", "5", "n/a"],
            ),
            cell(
                rng,
                rarity,
                note.into(),
                &[
                    "\"two\nlines\"",
                    "\"a\nC1,k1,1,1.5,b,5\nc\"",
                    "5\" disk",
                    " \"padded\" ",
                    "\"a\"b",
                ],
            ),
            cell(rng, rarity, (row * 100).to_string(), &["0", "soon"]),
        ];
        sum += cells[2].trim_matches([' ', '"']).parse().unwrap_or(0_i64);
        if delimiter == ";" {
            cells[3] = cells[3].replace('.', ",");
        }
        lines.push(cells.join(delimiter) + last);
        if row > 70 && rng.usize(..2 * rarity) == 0 {
            let long = "x".repeat(3000);
            lines.push(
                pick(rng, &["", "# remark", "short", ",,,,,", &header, &long, "C1,k,1,1,\0,1"])
                    .to_owned(),
            );
        }
    }
    if rng.u8(..3) == 0 {
        lines.push(["Total", "", &sum.to_string(), "", "", ""].join(delimiter));
    }
    let text = lines.join(ending) + if rng.bool() { ending } else { "" };
    text.bytes().map(|byte| if byte == 0 { 0xff } else { byte }).collect()
}

fn jsonl(rng: &mut Rng, rows: usize, rarity: usize) -> Vec<u8> {
    let space = pick(rng, &["", " "]);
    let line = |row: usize| {
        let (key, n, x) = (format!("\"k{}\"", rng.u8(..9)), rng.i64(-50..900), rng.u32(..9999));
        let note = pick(
            rng,
            &[r#""a b""#, r#""q\"\\\n""#, r#""\u00e9\/""#, r#"{"a":[1, {"b":null}],"c":true}"#],
        );
        let mut fields = vec![
            ("id", row.to_string()),
            ("key", cell(rng, rarity, key, &["null", "1", r#""\u006b1""#, r#""k9""#])),
            (
                "n",
                cell(
                    rng,
                    rarity,
                    n.to_string(),
                    &["null", "\"7\"", "-0", "1.50", "18446744073709551616", "NaN"],
                ),
            ),
            (
                "x",
                cell(
                    rng,
                    rarity,
                    format!("{}.{:02}", x / 100, x % 100),
                    &["1e400", "1E3", "0.00001", "1e99999999999"],
                ),
            ),
            (
                "note",
                cell(
                    rng,
                    rarity,
                    note.into(),
                    &[r#"{"a":1,"a":2}"#, r#""\ud800""#, "[1,", "Infinity"],
                ),
            ),
            ("t", cell(rng, rarity, (row * 100).to_string(), &["0", "\"soon\""])),
        ];
        match rng.usize(..4 * rarity) {
            0 => rng.shuffle(&mut fields),
            1 => drop(fields.remove(rng.usize(..6))),
            2 => fields.push((pick(rng, &["extra", "note", "label"]), "1".into())),
            3 => return pick(rng, &["\n", "[1]\n", "\u{feff}{\"n\":1}\n", "{}\r\n"]).to_owned(),
            _ => {}
        }
        let fields = fields.iter().map(|(name, value)| format!("\"{name}\":{space}{value}"));
        format!("{{{}}}\n", Vec::from_iter(fields).join(&format!(",{space}")))
    };
    let rows: std::ops::Range<usize> = 0..rows;
    String::from_iter(rows.map(line)).into()
}

const STEPS: &[&str] = &[
    "type: filter, when: r.n > 100",
    "type: filter, when: 'r.key != \"k3\" && r.x < 700', keep_on_error: true",
    "type: filter, when: 'r.keys().len() > 3'",
    "type: map, script: r.n = r.n * 2",
    "type: map, script: 'r.share = 1000 / r.n; r.key += \"\";'",
    "type: map, script: 'let n = 0; for i in 0..r.n % 4 { n += i; } r.rounds = n;'",
    "type: set, fields: { id: 0, more: yes }",
    "type: select, fields: [t, x, n, key]",
    "type: drop_fields, fields: [note]",
    "type: rename, fields: { id: name }",
    "type: convert, types: { x: float }",
    "type: parse_regex, field: key, pattern: '^k(?P<digit>[0-7])'",
    "type: format_json, into: json, field: n",
    "type: enumerate",
    "type: lookup_join, by: [key]",
    "type: lookup_join, by: [key], unmatched: keep",
    "type: lookup_join, by: [key], unmatched: drop, prefix: of_",
];

const ENDS: &[&str] = &[
    "type: relay",
    "type: filter, when: r.t != 300",
    "type: aggregate, by: [key], fields: { c: count(), s: sum(x), d: stddev(x), m: max(n), l: last(t) }",
    "type: aggregate, fields: { c: count() }",
    "type: window, size: 20s, time: { field: t, format: epoch_millis }, by: [key], fields: { s: sum(n), f: first(x) }",
    "type: sort, by: [key, -n], max_bytes: 60000",
];

/// Its stages, and the input.
fn job(rng: &mut Rng) -> (String, Vec<u8>) {
    let (rows, rarity) = (rng.usize(100..2500), [12, 150, 100_000][rng.usize(..3)]);
    let (reader, input) = match rng.u8(..5) {
        0 | 1 => {
            let keep = pick(rng, &["", "", "", ", keep: [key, n, t, x]", ", nulls: [k1]"]);
            (format!("type: read_jsonl{keep}"), jsonl(rng, rows, rarity))
        }
        _ => {
            let more = [
                "",
                "",
                "",
                ", nulls: [n/a]",
                ", trim: true",
                ", keep: [t, n, key, x]",
                ", total_row: skip",
            ];
            let (x, more) = (pick(rng, &["float", "decimal"]), pick(rng, &more));
            (
                format!("type: read_csv, types: {{ n: int, x: {x}, t: int }}{more}"),
                csv(rng, rows, rarity),
            )
        }
    };
    let mut stages = vec![format!("s0: {{ {reader}, path: '${{DIR}}/in', max_bytes: 2000 }}")];
    let steps: Vec<_> = (0..rng.usize(..4)).map(|_| pick(rng, STEPS)).collect();
    let writer = format!("type: write_{}, path: '${{DIR}}/out'", pick(rng, &["jsonl", "csv"]));
    let end = Some(pick(rng, ENDS)).filter(|_| rng.u8(..4) > 0);
    for (at, settings) in steps.into_iter().chain(end).chain([&*writer]).enumerate() {
        let inputs = match settings.contains("lookup_join") {
            true => format!("{{ in: [s{at}], table: [table{at}] }}"),
            false => format!("[s{at}]"),
        };
        stages.push(format!("s{}: {{ {settings}, inputs: {inputs} }}", at + 1));
    }
    let mut all = stages.clone();
    for (at, stage) in stages.iter().enumerate() {
        if stage.contains("lookup_join") {
            let rows = Vec::from_iter((0..7).map(|key| format!("{{ key: k{key}, label: {key} }}")));
            all.push(format!(
                "table{}: {{ type: values, records: [{}] }}",
                at - 1,
                rows.join(", ")
            ));
        }
        if !stage.contains("type: relay") && !stage.contains("type: enumerate") {
            all.push(format!("e{at}: {{ type: write_jsonl, inputs: [s{at}.errors], path: '${{DIR}}/errors{at}' }}"));
        }
    }
    (all.iter().map(|stage| format!("\n  {stage}")).collect(), input)
}

/// Each stage's counts and each file that is written, or else the failure.
async fn outcome(fusion: &str, stages: &str, dir: &std::path::Path) -> Result<Vec<String>, String> {
    let text = format!("version: 1\nsettings: {{ fusion: {fusion} }}\nstages:{stages}\n");
    let file =
        PipelineFile::parse("random.yaml", &text).unwrap().with_var("DIR", dir.to_str().unwrap());
    let live = Registry::new().load(&file).await.unwrap().start().await.unwrap();
    let summary = live.wait().await.map_err(|error| error.to_string())?;
    let counts = live.stage_metrics(&summary).into_iter();
    let counts = counts
        .map(|it| format!("{:?}", (it.name(), it.taken(), it.sent(), it.errors(), it.dropped())));
    let names = (0..7).map(|at| format!("errors{at}")).chain(["out".to_owned()]);
    let files = names.filter_map(|name| std::fs::read_to_string(dir.join(name)).ok());
    let lines = |text: String| {
        let mut lines = Vec::from_iter(text.lines().map(String::from));
        // A window refuses late records in another part than unreadable times, and the two race.
        lines.sort_by_key(|line| line.contains("came after its window had closed"));
        lines
    };
    Ok(counts.chain(files.flat_map(lines)).collect())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn results_errors_and_counts_are_those_of_a_plain_reading() {
    let setting = |name, usual| std::env::var(name).map_or(usual, |it| it.parse().unwrap());
    let (first, cases, mut succeeded) =
        (setting("TEEJOIN_SEED", 0), setting("TEEJOIN_CASES", 60), 0);
    for seed in first..first + cases {
        let ((stages, input), dir) = (job(&mut Rng::with_seed(seed)), tempfile::tempdir().unwrap());
        std::fs::write(dir.path().join("in"), input).unwrap();
        let plain = outcome("off", &stages, dir.path()).await;
        match (&plain, outcome("auto", &stages, dir.path()).await) {
            (Ok(plain), Ok(quick)) => {
                let differs = plain.iter().zip(&quick).find(|(a, b)| a != b);
                assert_eq!((differs, plain.len()), (None, quick.len()), "seed {seed}:{stages}");
                succeeded += 1;
            }
            (plain, quick) => {
                assert_eq!(plain.as_ref().err(), quick.as_ref().err(), "seed {seed}:{stages}")
            }
        }
    }
    assert!(succeeded * 4 >= cases * 3, "only {succeeded} jobs ran to their end");
}
