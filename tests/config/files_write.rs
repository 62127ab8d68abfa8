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
