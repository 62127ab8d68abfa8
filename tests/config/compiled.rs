//! What generated programs stand on. These functions differ from their scripts, to show which ran.

use teejoin::config::compiled::{Frame, Name, Stages};

use crate::kit::*;

async fn open(csv: &str, rest: &str) -> (Stages, tempfile::TempDir) {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("in.csv"), csv).unwrap();
    let file = file(&format!(
        "
        read: {{ type: read_csv, path: '${{DIR}}/in.csv', types: {{ n: int }}, keep: [the name, n] }}
        it: {{ inputs: [read], {rest} }}
        end: {{ type: discard, inputs: [it] }}"
    ));
    let file = file.with_var("DIR", dir.path().to_str().unwrap());
    (Stages::open(&Registry::new(), &file).await.unwrap(), dir)
}

#[tokio::test]
async fn the_writes_of_a_function_that_gives_up_are_undone() {
    fn compiled(r: &mut Frame<'_>) -> Option<Value> {
        r.remove([Name::record(0, "the name")])?;
        r.set([Name::record(1, "by")], "rust".into())?;
        (r.get(Name::record(2, "n"))?.as_int()? == 1).then_some(Value::Null)
    }
    let (stages, _dir) = open("the name,n\na,1\nb,2\n", "type: map, script: r.n = 0;").await;
    let it = stages.scripted("it", [Some(compiled)]).unwrap();
    stages.stock("read").unwrap().output().unwrap().to(it.input().unwrap());
    let out = it.output().unwrap().map(|record| record.to_string()).collect::<Vec<_>>();
    stages.into_pipeline().run().await.unwrap();
    assert_eq!(out.get().unwrap(), [r#"{"n":1,"by":"rust"}"#, r#"{"the name":"b","n":0}"#]);
}

#[tokio::test]
async fn a_program_that_does_not_match_its_file_is_told_where() {
    let (stages, _dir) = open("n\n", "type: relay").await;
    assert!(stages.stock("raed").unwrap_err().to_string().contains("did you mean `read`"));
    assert!(
        stages.stock("end").unwrap().output().unwrap_err().to_string().contains("no output `out`")
    );
}

#[tokio::test]
async fn a_reader_keeps_the_listed_fields_that_are_there_and_still_checks_the_types_of_others() {
    let dir = tempfile::tempdir().unwrap();
    for (reader, text) in [
        ("read_csv, types: { n: int }", "a,n,b\nx,1,y\nx,no,y\n"),
        ("read_jsonl", "{\"a\":\"x\",\"n\":1,\"b\":\"y\"}\n{\"a\":\"x\",\"n\":no}\n"),
    ] {
        std::fs::write(dir.path().join("in"), text).unwrap();
        let absent = if reader == "read_jsonl" { "absent," } else { "" };
        let file = file(&format!(
            "
            read: {{ type: {reader}, path: '${{DIR}}/in', keep: [b, {absent} a] }}
            out: {{ type: output, inputs: [read] }}
            bad: {{ type: output, inputs: [read.errors] }}"
        ));
        let (out, bad) = run(&file.with_var("DIR", dir.path().to_str().unwrap())).await.unwrap();
        assert_eq!((out, bad.len()), (vec![r#"{"b":"y","a":"x"}"#.to_owned()], 1));
    }
}
