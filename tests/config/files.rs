//! Reading files as people save them.

use std::io::Write;
use std::path::Path;

use flate2::write::GzEncoder;

use crate::kit::*;

pub type Rows = (Vec<String>, Vec<String>);

const CLEAN: &str = "town,count\nMalmö,1200\n\"Oslo, \"\"N\"\"\",7\n";
const TOWNS: [&str; 2] =
    [r#"{"town":"Malmö","count":1200}"#, r#"{"town":"Oslo, \"N\"","count":7}"#];
const TYPED: &str = "type: read_csv, types: { count: int }";

pub async fn read_path(settings: &str, path: &Path) -> Result<Rows, String> {
    let stages = format!(
        "
        read: {{ path: '${{PATH}}', {settings} }}
        out: {{ type: output, inputs: [read] }}
        bad: {{ type: output, inputs: [read.errors] }}"
    );
    run(&file(&stages).with_var("PATH", path.to_string_lossy())).await
}

pub async fn read(settings: &str, bytes: impl AsRef<[u8]>) -> Result<Rows, String> {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("data"), bytes).unwrap();
    read_path(settings, &dir.path().join("data")).await
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    ruzstd::encoding::compress_to_vec(bytes, ruzstd::encoding::CompressionLevel::Fastest)
}

pub fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

#[tokio::test]
async fn a_csv_file_gives_the_same_records_however_it_was_saved() {
    let parted = |by: &str| format!("town{by}count\nMalmö{by}1200\n\"Oslo, \"\"N\"\"\"{by}7\n");
    let marked = format!("\u{feff}{CLEAN}");
    let texts = [
        CLEAN.to_owned(),
        marked.clone(),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replacen('\n', "\r", 1),
        CLEAN.replacen('\n', "\r", 2),
        CLEAN.replace('\n', "\r") + "\n",
        CLEAN.replace('\n', "\r\r\n"),
        CLEAN.trim_end().to_owned(),
        format!("\n{}", CLEAN.replace('\n', "\n\n,\n")),
        CLEAN.replace('\n', ",\n"),
        format!("Towns\n{CLEAN}"),
        format!("Towns,\nsaved in May,\n,\n{CLEAN}"),
        format!("Towns, by size\n{}", parted(";")),
        format!("sep=;\n{}", parted(";")),
        parted(";"),
        parted("\t"),
        parted("|"),
        CLEAN.replace("town,count", " town , COUNT "),
        CLEAN.replace("1200", " 1 200 "),
        parted(", "),
        parted(" | "),
        format!("# saved on 3 May, 10:00\n#\n{CLEAN}# the end\n"),
        format!("{CLEAN}Total,1207\n"),
    ];
    let wide = [u16::to_le_bytes, u16::to_be_bytes].map(|order| utf16(&marked, order));
    let (start, end) = CLEAN.as_bytes().split_at(16);
    let skippable = b"\x50\x2a\x4d\x18\x01\0\0\0x".to_vec();
    let packed = [
        gzip(&wide[0]),
        [gzip(start), gzip(end)].concat(),
        [skippable, zstd(start), zstd(end)].concat(),
        gzip(&zstd(CLEAN.as_bytes())),
        [&[0; 200_000][..], CLEAN.as_bytes()].concat(),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain(wide).chain(packed) {
        let rows = read(TYPED, &bytes).await;
        assert_eq!(rows, Ok((TOWNS.map(String::from).into(), vec![])), "{}", bytes.escape_ascii());
    }
}

#[tokio::test]
async fn a_header_takes_the_spelling_of_fields_that_stages_name_and_of_no_other_word() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("a"), "ORIGIN,Type,Path,Read,Note\n1,2,3,4,5\n").unwrap();
    let stages = "
        # field: note
        read: { type: read_csv, path: '${DIR}/a' }
        json: { type: parse_json, inputs: [read], field: origin }
        out: { type: output, inputs: [json] }";
    let (out, _) = run(&file(stages).with_var("DIR", dir.path().to_string_lossy())).await.unwrap();
    assert_eq!(out, [r#"{"origin":1,"Type":"2","Path":"3","Read":"4","Note":"5"}"#]);
}

#[tokio::test]
async fn a_header_takes_the_spelling_of_a_field_that_a_key_or_a_value_comes_from() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("a"), "CODE,City\nATL,Atlanta\n").unwrap();
    let text = "version: 1
variables: { names: { type: map, mutable: true } }
stages:
  read: { type: read_csv, path: '${DIR}/a' }
  put: { type: update_variable, inputs: [read], variable: names, key_from: code, value_from: city }
  out: { type: output, inputs: [put] }";
    let file = teejoin::config::PipelineFile::parse("test.yaml", text).unwrap();
    let (out, _) = run(&file.with_var("DIR", dir.path().to_string_lossy())).await.unwrap();
    assert_eq!(out, [r#"{"code":"ATL","city":"Atlanta"}"#]);
}

#[tokio::test]
async fn data_is_not_taken_for_a_header_below_a_title() {
    for (text, good, bad) in [
        ("price\n1,5\n2,5\n3,5\n", 0, 3),
        ("Sales\ntown;2019\nx;1\n", 0, 2),
        ("a,b\nx,y,z\nu,v,w\nr,s,t\n", 0, 3),
        ("a,b,c\nx,y\nu,v,w\nr,s,t\n", 2, 1),
        (",value\nx,y\nu,v\n", 2, 0),
        ("name\nAda\nBo\n", 2, 0),
    ] {
        let (out, errors) = read("type: read_csv", text).await.unwrap();
        assert_eq!((out.len(), errors.len()), (good, bad), "{text}");
    }
}

#[tokio::test]
async fn a_bad_row_goes_to_errors_with_its_place_and_reading_goes_on() {
    let text = "town,count\n\"a\nb\",1\nc,\"1,234\"\nd\n\"e\"f,2\ng,3\n\"h,4\ni,5\n";
    let (out, bad) = read(TYPED, text).await.unwrap();
    assert_eq!(out, [r#"{"town":"a\nb","count":1}"#, r#"{"town":"g","count":3}"#]);
    assert_mentions(
        &bad[0],
        &["data, line 4, column `count`: `1,234`", "`decimal`", r#""number":4"#],
    );
    assert_mentions(&bad[1], &["line 5", "has 1 cell"]);
    assert_mentions(&bad[2], &["line 6", "closing quote"]);
    assert_mentions(&bad[3], &["line 8", "never closed"]);
}

#[tokio::test]
async fn a_file_that_cannot_be_read_safely_fails_the_run_and_names_the_setting() {
    let wide = utf16(CLEAN, u16::to_le_bytes);
    let (cut, packed) = (gzip(CLEAN.as_bytes())[..30].to_vec(), zstd(CLEAN.as_bytes()));
    for (bytes, part) in [
        (&b"count,count\n1,2\n"[..], "`columns`"),
        (b"town,size\na,2\n", "`types` names `count`"),
        (b"a,count;b\n1,2;3\n", "`delimiter`"),
        (b"\xe3\xee\xf0\xee\xe4,count\na,1\n", "`encoding`"),
        (b"PK\x03\x04", "workbook"),
        (&wide, "utf-16le"),
        (&cut, "cannot read"),
        (b"t\xf6wn,count\na,1\n", "`windows-1252`"),
        (b"BZh91AY&SY", "bzip2"),
        (&gzip(b"\xfd7zXZ\0"), "xz"),
        (&packed[..packed.len() - 6], "zstd"),
        (&[&packed[..packed.len() - 4], b"sum!"].concat(), "checksum"),
    ] {
        assert_mentions(read(TYPED, bytes).await.unwrap_err(), &["data", part]);
    }
    assert_eq!(read(&format!("{TYPED}, encoding: utf-16le"), wide).await.unwrap().0, TOWNS);
}

#[tokio::test]
async fn two_delimiters_that_fit_every_row_are_an_error_however_wide_they_make_it() {
    for text in ["Length, m;Width, m\n1,5;2,5\n", "1,5;2,5\n3,5;4,5\n"] {
        for settings in ["type: read_csv", "type: read_csv, header: false"] {
            assert_mentions(read(settings, text).await.unwrap_err(), &["`delimiter`"]);
        }
    }
}

#[tokio::test]
async fn a_line_that_is_damaged_in_its_encoding_is_reported() {
    let mut cut = utf16("\u{feff}a\nbc", u16::to_le_bytes);
    cut.pop();
    for (settings, bytes) in [("", &cut[..]), ("encoding: shift_jis", b"\x82\xa0\nb\xff\n")] {
        let (out, bad) = read(&format!("type: read_lines, {settings}"), bytes).await.unwrap();
        assert_eq!((out.len(), bad.len()), (1, 1));
        assert_mentions(&bad[0], &["line 2", "damaged"]);
    }
}

#[tokio::test]
async fn characters_survive_transcoding_across_the_ends_of_blocks() {
    let line = "é🦀".repeat(40_000);
    let bytes = utf16(&format!("\u{feff}{line}"), u16::to_be_bytes);
    let (out, _) = read("type: read_lines", bytes).await.unwrap();
    assert!(record(&out[0]).get("line") == Some(&line.as_str().into()));
}

#[cfg(unix)]
#[tokio::test]
async fn a_file_that_is_redirected_to_standard_input_cannot_be_written() {
    const NAME: &str = "files::a_file_that_is_redirected_to_standard_input_cannot_be_written";
    if let Ok(path) = std::env::var("REDIRECTED_FILE") {
        let stages = "
            read: { type: read_csv, path: '-' }
            write: { type: write_csv, inputs: [read], path: '${PATH}' }";
        let error = refusal(&file(stages).with_var("PATH", path)).await;
        return assert_mentions(error, &["write over", "`read` reads"]);
    }
    // Standard input belongs to the process, so the test runs again in one of its own.
    let data = tempfile::NamedTempFile::new().unwrap();
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", NAME]).env("REDIRECTED_FILE", data.path());
    let output = again.stdin(data.reopen().unwrap()).output().unwrap();
    assert_mentions(String::from_utf8(output.stdout).unwrap(), &["ok. 1 passed"]);
}

#[tokio::test]
async fn settings_give_the_layout_of_a_file_with_no_header() {
    let settings = "type: read_csv, header: false, skip_lines: 1, delimiter: ':', columns: [a, b]";
    assert_eq!(read(settings, "x:y\n1:02\n").await.unwrap().0, [r#"{"a":"1","b":"02"}"#]);
}

#[tokio::test]
async fn lines_and_rows_past_the_limit_are_refused() {
    let long = "x".repeat(200_000);
    let (out, bad) =
        read("type: read_lines, max_bytes: 9", format!("a\n{long}\n\nb")).await.unwrap();
    let numbers: Vec<_> = out.iter().map(|line| record(line).get("number").cloned()).collect();
    assert_eq!(numbers, [1, 3, 4].map(|number| Some(Value::Int(number))));
    assert_mentions(bad.concat(), &["line 2", "`max_bytes`"]);
    let open = format!("a,b\n1,2\n\"{}", "x\n".repeat(100));
    let error = read("type: read_csv, max_bytes: 50", open).await.unwrap_err();
    assert_mentions(error, &["line 3", "`max_bytes`"]);
}

#[tokio::test]
async fn json_lines_keep_their_order_and_their_digits() {
    let good = [
        r#"{"z":18446744073709551615,"a":[{"b":1},{"c":1.0},{}],"n":-9223372036854775808}"#,
        r#"{"z":1,"a":null}"#,
        r#"{"a":18446744073709551616,"b":[19.90,1e3,-0,1E-400,1e400,0.123456789012345678901]}"#,
        r#"{"a":"\"99999999999999999999","z":1e+30}"#,
        r#"{"a":1,"z":2,"y":3}"#,
    ];
    let deep = format!("{{\"a\":{}", "[".repeat(100_000));
    let bad = [
        r#"{"a":NaN}"#,
        r#"{"a":1,"a":2}"#,
        "[1]",
        r#"{"a":1} x"#,
        &deep,
        r#"{"a":"\ud83d"}"#,
        r#"{"a":"\ude00 b"}"#,
        r#"{"a":"\ud83d\n"}"#,
    ];
    let text = format!("{}\r\n\r\n{}", bad.join("\n"), good.join("\r\n"));
    let (out, errors) = read("type: read_jsonl", text).await.unwrap();
    assert_eq!(out, good);
    assert_eq!(errors.len(), bad.len());
    for (error, part) in errors.iter().zip([
        "`nulls`",
        "twice",
        "an object",
        "line 4, column 9",
        "127",
        "lone surrogate",
        "lone surrogate",
        "lone surrogate",
    ]) {
        assert_mentions(error, &[part]);
    }
}

#[tokio::test]
async fn json_nulls_are_those_that_the_setting_lists() {
    let text = r#"{"a":NaN,"b":["n/a",-999],"c":"NA"}"#;
    let (out, _) = read("type: read_jsonl, nulls: [NaN, n/a, -999]", text).await.unwrap();
    assert_eq!(out, [r#"{"a":null,"b":[null,null],"c":"NA"}"#]);
}

#[tokio::test]
async fn a_glob_is_read_in_natural_order_and_must_match() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("part10.csv"), "n;m\n2;b").unwrap();
    std::fs::write(dir.path().join("part2.csv"), "m,n\na,1").unwrap();
    let (out, _) = read_path("type: read_csv", &dir.path().join("*.csv")).await.unwrap();
    assert_eq!(out, [r#"{"m":"a","n":"1"}"#, r#"{"n":"2","m":"b"}"#]);
    let (listed, _) = read_path("type: list_files", dir.path()).await.unwrap();
    assert_mentions(&listed[1], &[r#"part10.csv","bytes":7,"modified":"#]);
    for kind in ["type: read_csv", "type: list_files"] {
        assert_mentions(
            read_path(kind, &dir.path().join("*.tsv")).await.unwrap_err(),
            &["no file matches"],
        );
    }
}

#[tokio::test]
async fn random_tables_are_read_as_the_csv_crate_wrote_them() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(["n", "a", "b"]).unwrap();
    let mut expected = Vec::new();
    // Several blocks, so that rows and characters lie across their ends.
    for n in 0..10_000 {
        let parts = ["x", "é", ",", "\"", "\n", "\r\n", " ", ";"];
        let mut cell =
            || (0..random.usize(..8)).map(|_| parts[random.usize(..parts.len())]).collect();
        let row: [String; 3] = [n.to_string(), cell(), cell()];
        writer.write_record(&row).unwrap();
        expected.push(Record::from_iter(["n", "a", "b"].into_iter().zip(row)).to_string());
    }
    assert!(read("type: read_csv", writer.into_inner().unwrap()).await == Ok((expected, vec![])));
}

#[cfg(unix)]
#[tokio::test]
async fn records_leave_a_pipe_as_they_come_and_its_silence_holds_up_no_shutdown() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
    let mut pipe = std::fs::File::options().read(true).write(true).open(&path).unwrap();
    let stages = "
        read: { type: read_csv, path: '${PATH}' }
        out: { type: output, inputs: [read] }";
    let file = file(stages).with_var("PATH", path.to_string_lossy());
    let mut loaded = Registry::new().load(&file).await.unwrap();
    let mut out = loaded.receiver("out").unwrap();
    let live = loaded.start().await.unwrap();
    for (text, json) in [("a;b\n1;2\n", r#"{"a":"1","b":"2"}"#), ("3;4\n5", r#"{"a":"3","b":"4"}"#)]
    {
        pipe.write_all(text.as_bytes()).unwrap();
        assert_eq!(out.recv().await, Some(record(json)));
    }
    live.shutdown(std::time::Duration::from_secs(60)).await.unwrap();
}

#[tokio::test]
#[ignore = "needs TEEJOIN_DATA"]
async fn real_data_csv_spectrum_becomes_its_json() {
    let data = Path::new(&std::env::var("TEEJOIN_DATA").unwrap()).join("csv-spectrum");
    let dir = tempfile::tempdir().unwrap();
    let stages = "
        read: { type: read_csv, path: '${INPUT}' }
        write: { type: write_jsonl, inputs: [read], path: '${OUTPUT}' }";
    let output = dir.path().join("out");
    let samples: Vec<_> =
        data.join("csvs").read_dir().unwrap().map(|e| e.unwrap().path()).collect();
    assert!(!samples.is_empty());
    for csv in samples {
        let file = file(stages).with_var("INPUT", csv.to_string_lossy());
        run(&file.with_var("OUTPUT", output.to_string_lossy())).await.unwrap();
        let json = data.join("json").join(csv.with_extension("json").file_name().unwrap());
        let expected: Vec<Record> = serde_json::from_slice(&std::fs::read(json).unwrap()).unwrap();
        let written: Vec<_> =
            std::fs::read_to_string(&output).unwrap().lines().map(record).collect();
        assert_eq!(written, expected, "{}", csv.display());
    }
}
