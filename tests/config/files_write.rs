//! Writing files.

use std::fs;
use std::path::Path;

use crate::files::read_path;
use crate::kit::*;

fn writing(settings: &str, records: &str, path: &Path, more: &str) -> PipelineFile {
    let stages = format!(
        "
        source: {{ type: values, records: {records} }}
        write: {{ inputs: [source], path: '${{PATH}}', {settings} }}
        {more}"
    );
    file(&stages).with_var("PATH", path.to_string_lossy())
}

/// The file's text, and the errors.
async fn written(settings: &str, records: &str) -> (String, Vec<String>) {
    let dir = tempfile::tempdir().unwrap();
    let (path, errors) = (dir.path().join("out"), "bad: { type: output, inputs: [write.errors] }");
    let (_, bad) = run(&writing(settings, records, &path, errors)).await.unwrap();
    (fs::read_to_string(path).unwrap(), bad)
}

#[tokio::test]
async fn csv_has_every_field_under_its_column_or_rejects_the_record() {
    let records = r#"[{ a: 1, b: 'x,"y"' }, { b: [1, 2], a: 1.5 }, { a: 1 }, { a: 1, b: 2, c: 3 },
          { a: null, b: '' }]"#;
    let (text, bad) = written("type: write_csv", records).await;
    assert_eq!(text, "a,b\n1,\"x,\"\"y\"\"\"\n1.5,\"[1,2]\"\n\"\",\n");
    assert_mentions(&bad[0], &["lacks `b`"]);
    assert_mentions(&bad[1], &["has the field `c`"]);
    assert_eq!(written("type: write_csv, columns: [b, a]", "[]").await.0, "b,a\n");
}

#[tokio::test]
async fn text_cannot_become_a_formula_unless_that_is_turned_off() {
    let records = "[{ '=a': '=1+1', b: ' @x', c: '-2+3', d: '-2.5', e: -1, f: 'x;=1' }]";
    let (text, _) = written("type: write_csv", records).await;
    assert_eq!(text, "'=a,b,c,d,e,f\n'=1+1,\"' @x\",'-2+3,-2.5,-1,\"x;=1\"\n");
    let (text, _) = written("type: write_csv, escape_formulas: false", "[{ a: '=1' }]").await;
    assert_eq!(text, "a\n=1\n");
}

#[tokio::test]
async fn lines_are_one_field_of_each_record() {
    let (text, bad) =
        written("type: write_lines", "[{ line: a }, { other: b }, { line: 2 }]").await;
    assert_eq!((&*text, bad.len()), ("a\n2\n", 1));
}

#[tokio::test]
async fn a_run_that_fails_leaves_the_old_file_and_no_other() {
    for name in ["out.csv", "out.csv.gz"] {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join(name);
        fs::write(&path, "old").unwrap();
        run(&writing("type: write_csv", "[{ a: 1 }, { b: 2 }]", &path, "")).await.unwrap_err();
        assert_eq!(fs::read_to_string(&path).unwrap(), "old");
        assert_eq!(dir.path().read_dir().unwrap().count(), 1);
    }
}

#[tokio::test]
async fn appended_rows_keep_to_the_header_of_the_file_even_if_it_is_gzipped() {
    for name in ["out.csv", "out.tsv.gz"] {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join(name);
        let append = |records| writing("type: write_csv, append: true", records, &path, "");
        for records in ["[]", "[{ a: 1, b: 2 }]", "[{ b: 4, a: 3 }]"] {
            run(&append(records)).await.unwrap();
        }
        assert_mentions(run(&append("[{ c: 5 }]")).await.unwrap_err(), &["`c`"]);
        assert_eq!(fs::read(&path).unwrap().starts_with(b"\x1f\x8b"), name.ends_with("gz"));
        let (out, _) = read_path("type: read_csv", &path).await.unwrap();
        assert_eq!(out, [r#"{"a":"1","b":"2"}"#, r#"{"a":"3","b":"4"}"#]);
    }
}

#[tokio::test]
async fn a_file_that_a_glob_reads_is_not_written() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("a.csv"), "a\n1\n").unwrap();
    let stages = "
        read: { type: read_csv, path: '${DIR}/*.csv' }
        write: { type: write_csv, inputs: [read], path: '${DIR}/a.csv' }";
    assert_mentions(
        refusal(&file(stages).with_var("DIR", dir.path().to_string_lossy())).await,
        &["a.csv"],
    );
}

#[tokio::test]
async fn rows_behind_a_torn_end_can_be_read() {
    let dir = tempfile::tempdir().unwrap();
    let append = async |path: &Path, text: &str| {
        let records = format!("[{{ a: 1, b: '{text}' }}]");
        run(&writing("type: write_csv, append: true", &records, path, "")).await
    };
    let rows = async |path: &Path| read_path("type: read_csv", path).await.unwrap().0;
    let row = |text: &str| format!(r#"{{"a":"1","b":"{text}"}}"#);

    let path = dir.path().join("out.csv");
    for (torn, cell) in [(r#""x""y"#, r#"x\"y\n"#), (r#""x""#, "x"), (r#"5" x"#, r#"5\" x"#)] {
        fs::write(&path, format!("a,b\n1,{torn}")).unwrap();
        append(&path, "new").await.unwrap();
        assert_eq!(rows(&path).await, [row(cell), row("new")]);
    }

    let path = dir.path().join("out.csv.gz");
    append(&path, "kept").await.unwrap();
    let whole = fs::read(&path).unwrap();
    for cut in [1, 10, 15, whole.len() - 1] {
        fs::write(&path, [&whole[..], &whole[..cut]].concat()).unwrap();
        append(&path, "new").await.unwrap();
        assert_eq!(rows(&path).await, [row("kept"), row("new")]);
        let mut files = dir.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
        let aside = files.find(|it| it.to_string_lossy().contains(".gz.torn-")).unwrap();
        assert_eq!(fs::read(&aside).unwrap(), whole[..cut]);
        fs::remove_file(aside).unwrap();
    }
    fs::write(&path, "a,b\n").unwrap();
    assert_mentions(append(&path, "new").await.unwrap_err(), &["out.csv.gz", "not gzip"]);
    assert_eq!(fs::read(&path).unwrap(), b"a,b\n");
}

#[tokio::test]
async fn a_field_that_is_absent_is_an_empty_cell_if_the_columns_are_given() {
    let records = "[{ b: 1 }, {}, { a: 1, c: 2 }]";
    let (text, bad) = written("type: write_csv, columns: [a, b]", records).await;
    assert_eq!(text, "a,b\n,1\n\"\",\n");
    assert_mentions(&bad[0], &["has the field `c`"]);
}

#[tokio::test]
async fn phone_numbers_dashes_and_signed_percentages_are_written_as_they_are() {
    let records = "[{ a: '+1 (555) 010-0000', b: '-', c: '-5%', d: '+SUM(A1)', e: '-1+cmd|x' }]";
    let (text, _) = written("type: write_csv, header: false", records).await;
    assert_eq!(text, "+1 (555) 010-0000,-,-5%,'+SUM(A1),'-1+cmd|x\n");
}

#[tokio::test]
async fn a_decimal_comma_is_never_taken_for_the_delimiter() {
    let both = "[{ a: -1.50, b: '2.5' }]";
    for (more, records, text) in [
        ("", both, "a;b\n-1,50;2.5\n"),
        (", delimiter: ','", both, "a,b\n\"-1,50\",2.5\n"),
        ("", "[{ a: 1.5 }, { a: 2 }]", "a\n\"1,5\"\n2\n"),
    ] {
        let settings = format!("type: write_csv, decimal: comma{more}");
        assert_eq!(written(&settings, records).await.0, text);
    }
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("out.csv");
    fs::write(&path, "a,b\n0.5,x\n").unwrap();
    let append = writing("type: write_csv, decimal: comma, append: true", both, &path, "");
    assert_mentions(run(&append).await.unwrap_err(), &["decimal points"]);
}

#[tokio::test]
async fn times_take_the_format_and_the_zone_and_dates_keep_their_day() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("out.csv");
    let with = |settings: &str, time: &str| {
        let stages = format!(
            "
            source: {{ type: values, records: [{{ t: '{time}', d: '2020-04-03' }}] }}
            typed: {{ type: convert, inputs: [source], types: {{ t: time, d: date }} }}
            write: {{ type: write_csv, inputs: [typed], path: {path:?}, header: false, {settings} }}"
        );
        file(&stages)
    };
    let (time, last) = ("2020-04-03T22:30:00.25Z", "9999-12-31T12:00:00Z");
    for (settings, time, row) in [
        ("time_zone: UTC", time, "2020-04-03T22:30:00.25Z,2020-04-03"),
        ("time_zone: Europe/Oslo", time, "2020-04-04T00:30:00.25+02:00,2020-04-03"),
        ("time_zone: Europe/Oslo", last, "9999-12-31T13:00:00+01:00,2020-04-03"),
        ("time_zone: Europe/Oslo, time_format: '%d.%m.%Y'", time, "04.04.2020,03.04.2020"),
        ("time_zone: Europe/Oslo, time_format: '%H:%M %Z'", time, "00:30 CEST,2020-04-03"),
        ("time_format: '%b %-d, %H:%MZ'", time, "\"Apr 3, 22:30Z\",2020-04-03"),
        ("time_format: epoch_seconds", time, "1585953000.25,2020-04-03"),
        ("time_format: epoch_millis", "1969-12-31T23:59:59Z", "-1000,2020-04-03"),
    ] {
        run(&with(settings, time)).await.unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), format!("{row}\n"));
    }
    for (settings, why) in [
        ("time_zone: Oslo", "no time zone"),
        ("time_format: '%Y%'", "no pattern"),
        ("time_zone: Europe/Oslo, time_format: '%FT%TZ'", "says UTC"),
    ] {
        assert_mentions(refusal(&with(settings, time)).await, &[why]);
    }
}

#[tokio::test]
async fn each_file_begins_with_one_bom_through_appending_and_rotation() {
    for (has_header, start) in [(true, "\u{feff}a\n"), (false, "\u{feff}")] {
        let dir = tempfile::tempdir().unwrap();
        let (path, old) = (dir.path().join("out.csv"), dir.path().join("old.csv"));
        let settings = format!("type: write_csv, bom: true, append: true, header: {has_header}");
        for records in ["[]", "[{ a: 1 }]", "[{ a: 2 }]"] {
            run(&writing(&settings, records, &path, "")).await.unwrap();
        }
        let stages = format!(
            "
            way: {{ type: input }}
            write: {{ inputs: [way], path: {path:?}, {settings} }}
            bad: {{ type: output, inputs: [write.errors] }}"
        );
        let mut loaded = Registry::new().load(&file(&stages)).await.unwrap();
        let (way, mut bad) = (loaded.sender("way").unwrap(), loaded.receiver("bad").unwrap());
        let live = loaded.start().await.unwrap();
        // Its error shows that the writer has read the file.
        way.send(Record::new()).await.unwrap();
        bad.recv().await.unwrap();
        fs::rename(&path, &old).unwrap();
        way.send(record(r#"{"a":3}"#)).await.unwrap();
        way.close();
        live.wait().await.unwrap();
        assert_eq!(fs::read_to_string(&old).unwrap(), format!("{start}1\n2\n"));
        assert_eq!(fs::read_to_string(&path).unwrap(), format!("{start}3\n"));
    }
}

#[tokio::test]
async fn no_writer_puts_plain_text_under_the_name_of_a_binary_format() {
    let dir = tempfile::tempdir().unwrap();
    for ending in ["zst", "bz2", "xz", "zip", "lz4", "XLSX", "parquet", "parquet.gz"] {
        let path = dir.path().join(format!("out.csv.{ending}"));
        let named = format!("`.{}`", ending.to_lowercase().trim_end_matches(".gz"));
        for writer in ["write_csv", "write_jsonl", "write_lines, append: true"] {
            let file = writing(&format!("type: {writer}"), "[{ line: a }]", &path, "");
            assert_mentions(refusal(&file).await, &[&named]);
        }
        let p = Pipeline::new();
        p.iter(["a"]).write_lines(&path);
        assert_mentions(p.run().await.unwrap_err(), &[&named]);
    }
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}
