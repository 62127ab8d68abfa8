//! `read_csv`, `read_jsonl` and `read_lines`, with sound settings on damaged files.

use fastrand::Rng;
use teejoin::ErrorKind;
use teejoin::config::PipelineFile;
use teejoin::config::compiled::Stages;
use teejoin::prelude::*;
use teejoin::record::{Record, Value};
use tempfile::NamedTempFile;

use crate::harness::fuzz;
use crate::mutate::Mutator;
use crate::pipelines::REGISTRY;
use crate::records::{JSON, OBJECTS};

const TABLES: [&str; 5] = [
    "name,n,x,at,ok\nMalmö,1200,1.5,2020-04-03T14:05:06.5+02:00,true\nb,-7,1e-3,13/04/2020 2:05 PM,N\n",
    "Towns\n\nname;n;x;at;ok\na;1 234;1.234,5;03.04.2020 14:05;yes\n;;;;\nb;1'234;2,5;3 Apr 2020;0\n",
    "name,n,x,at,ok\n\"a\n\"\"b\"\"\",\"1,234,567\",,\"April 3, 2020\",t\nc,1.234E+03,2,2020/04/03,f",
    "sep=|\nOK| At |X|N|Name|\n1|4/13/2020|.5|12.0|a|\n0|9999-12-31 23:59:59|5.|+1|b|\n",
    "name\tn\tx\tat\tok\tnote\na\t1\t2\t0001-01-01\ty\t\nb\t2\t3\t1585922706\tn\tlong\n",
];
const CELLS: &str = ", ; | \"\" . - − + e E+9 ’ : / T Z ·PM 12 24 31 60 99 0000 9999 +25:00 -00:00 Feb \
    Sept NaN inf sep= name n # １";
const TYPES: &str = "types: { n: int, x: float, at: time, ok: bool }";
const SPELLINGS: [&str; 8] = [
    "",
    "",
    "decimal: comma, date_order: day_first,",
    "decimal: point, date_order: month_first, time_zone: UTC,",
    "time_format: '%s',",
    "max_bytes: 48,",
    "skip_lines: 1, header: false, columns: [name, n, x, at, ok],",
    "encoding: shift_jis,",
];

/// The records and the errors, or why the run failed.
type Outcome = Result<(Vec<Record>, Vec<Record>), String>;

fn saved(input: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, input).unwrap();
    file
}

async fn open(fusion: &str, settings: &str, data: &NamedTempFile) -> Stages {
    let text = format!(
        "
version: 1
settings: {{ fusion: {fusion} }}
stages:
  read: {{ path: '${{DATA}}', {settings} }}
  out: {{ type: discard, inputs: [read] }}
  bad: {{ type: discard, inputs: [read.errors] }}"
    );
    let file = PipelineFile::parse("reader.yaml", &text).unwrap();
    Stages::open(&REGISTRY, &file.with_var("DATA", data.path().to_str().unwrap())).await.unwrap()
}

async fn run(stages: Stages, records: Flow<Record>, errors: Flow<Record>) -> Outcome {
    let (records, errors) = (records.collect::<Vec<_>>(), errors.collect::<Vec<_>>());
    if let Err(error) = stages.into_pipeline().run().await {
        assert_eq!(error.kind(), ErrorKind::Stage, "{error}");
        return Err(error.to_string());
    }
    Ok((records.get().unwrap(), errors.get().unwrap()))
}

async fn read(settings: &str, data: &NamedTempFile) -> Outcome {
    read_by("auto", settings, data).await
}

async fn read_by(fusion: &str, settings: &str, data: &NamedTempFile) -> Outcome {
    let stages = open(fusion, settings, data).await;
    let ports = stages.stock("read").unwrap();
    run(stages, ports.output().unwrap(), ports.errors().unwrap()).await
}

/// `None` unless it is UTF-8.
fn text_of(input: &[u8]) -> Option<&str> {
    str::from_utf8(input).ok().map(|text| text.strip_prefix('\u{feff}').unwrap_or(text))
}

/// `None` also if it has a lone CR, which may or may not end a line.
fn lines_of(input: &[u8]) -> Option<Vec<&str>> {
    let lines: Vec<_> = text_of(input)?.trim_start_matches('\0').lines().collect();
    lines.iter().all(|line| !line.contains('\r')).then_some(lines)
}

fn number(line: &Record) -> usize {
    line.get("number").and_then(Value::as_int).unwrap().try_into().unwrap()
}

fn rejected(error: &Record) -> &Record {
    error.get("record").and_then(Value::as_record).unwrap()
}

#[test]
fn damaged_lines_far_into_a_file_give_the_same_in_blocks_as_one_by_one() {
    let of_json = Mutator::new(OBJECTS, JSON);
    for (mutator, is_json) in [(Mutator::new(TABLES, CELLS), false), (of_json, true)] {
        fuzz(200, &mutator, async move |input: &[u8], rng: &mut Rng| {
            let mut settings =
                format!("type: read_csv, {} {TYPES}", rng.choice(SPELLINGS).unwrap());
            let mut start = format!("name,n,x,at,ok\n{}", "a,1,2.5,2020-04-03,y\n".repeat(70));
            if is_json {
                (settings, start) = ("type: read_jsonl".into(), "{\"a\":1}\n".repeat(70));
            } else if rng.bool() {
                settings += ", keep: [n, name]";
            }
            let data = saved(&[start.as_bytes(), input].concat());
            let [plain, quick] = ["off", "auto"].map(|fusion| read_by(fusion, &settings, &data));
            let (plain, quick) = (plain.await, quick.await);
            assert_eq!(format!("{quick:?}"), format!("{plain:?}"), "with {settings}");
            plain.is_ok()
        });
    }
}

#[test]
fn each_row_of_a_damaged_table_is_a_record_or_an_error() {
    fuzz(200, &Mutator::new(TABLES, CELLS), async |input: &[u8], rng: &mut Rng| {
        let (data, has_header) = (saved(input), rng.bool());
        let settings = format!("type: read_csv, header: {has_header}");
        let Ok((records, errors)) = read(&settings, &data).await else { return false };
        if let Some(text) = text_of(input).filter(|text| !text.contains('"')) {
            // The header, and up to 10 titles.
            let skipped = if has_header { 11 } else { 0 };
            let is_row = |line: &&str| {
                line.contains(char::is_alphanumeric) && !line.to_lowercase().starts_with("sep=")
            };
            let lines = text.split(['\r', '\n']);
            let least = lines.clone().filter(is_row).count().saturating_sub(skipped);
            assert!((least..=lines.count()).contains(&(records.len() + errors.len())));
        }
        true
    });
}

#[test]
fn each_damaged_line_of_json_is_the_record_that_serde_reads_or_an_error() {
    let corpus = [[OBJECTS[0], OBJECTS[0], "", OBJECTS[1], "{}\n"].join("\n")];
    fuzz(200, &Mutator::new(corpus, JSON), async |input: &[u8], _: &mut Rng| {
        let Ok((records, errors)) = read("type: read_jsonl", &saved(input)).await else {
            return false;
        };
        let bad: Vec<_> = errors.iter().map(rejected).map(number).collect();
        if let Some(lines) = lines_of(input) {
            let good = (1..).zip(lines).filter(|(number, _)| !bad.contains(number));
            let good = good.map(|(_, line)| line.trim_start_matches('\u{feff}'));
            let good = good.filter(|line| !line.trim().is_empty());
            let expected: Vec<Record> = good.map(|it| serde_json::from_str(it).unwrap()).collect();
            assert_eq!(records, expected);
        }
        true
    });
}

#[test]
fn each_damaged_line_is_a_record_or_an_error() {
    let corpus = ["one\n\ntwö\r\n10%\r20%\nlast", "a line of twenty b.\nshort\n"];
    fuzz(200, &Mutator::new(corpus, "\x1f PK\x03\x04"), async |input: &[u8], rng: &mut Rng| {
        let limit = rng.choice([3, 19, 1000]).unwrap();
        let settings = format!("type: read_lines, max_bytes: {limit}");
        let Ok((records, errors)) = read(&settings, &saved(input)).await else { return false };
        let all = records.iter().chain(errors.iter().map(rejected));
        let mut numbers: Vec<_> = all.map(number).collect();
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(1..=numbers.len()));
        if let Some(mut lines) = lines_of(input) {
            assert_eq!(numbers.len(), lines.len());
            lines.retain(|line| line.len() <= limit);
            let found: Vec<_> = records.iter().map(|it| it.get("line").unwrap().clone()).collect();
            assert_eq!(found, Vec::from_iter(lines.into_iter().map(Value::from)));
        }
        true
    });
}
