//! The fields of records that never come: the header of an empty result, and the nulls of a join.

use std::fs;

use crate::kit::*;

/// What is written of `it`. `read` has the columns `id` and `n`, `none` filters all its rows out, and
/// `table` has only the header `id,city`.
async fn written(stages: &str) -> String {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in [("in.csv", "id,n\n1,2\n"), ("table.csv", "id,city\n"), ("empty", "")] {
        fs::write(dir.path().join(name), text).unwrap();
    }
    let file = file(&format!(
        "
        read: {{ type: read_csv, path: '${{DIR}}/in.csv', types: {{ n: int }} }}
        none: {{ type: filter, inputs: [read], when: r.n > 9 }}
        table: {{ type: read_csv, path: '${{DIR}}/table.csv' }}
        rest: {{ type: discard, inputs: [none, table] }}
        write: {{ type: write_csv, inputs: [it], path: '${{DIR}}/out' }}
        {stages}"
    ));
    run(&file.with_var("DIR", dir.path().to_string_lossy())).await.unwrap();
    fs::read_to_string(dir.path().join("out")).unwrap()
}

#[tokio::test]
async fn an_empty_result_has_the_header_that_its_records_would_have_had() {
    for (stage, header) in [
        ("sort, by: [-n]", "id,n"),
        ("unique", "id,n"),
        ("select, fields: [n]", "n"),
        ("drop_fields, fields: [id]", "n"),
        ("rename, fields: { id: key }", "key,n"),
        ("set, fields: { z: 1, n: 2, a: 3 }", "id,n,z,a"),
        ("convert, types: { id: int }, replicas: { count: 2 }", "id,n"),
        ("enumerate", "id,n,index"),
        ("parse_regex, field: id, pattern: '(?P<z>.)(?P<a>.)'", "id,n,z,a"),
        ("aggregate, by: [id], fields: { total: sum(n) }", "id,total"),
        ("window, size: 1h, by: [id], fields: { total: sum(n) }", "start,end,id,total"),
        ("map, script: 'r.z = 1; r.remove(\"id\"); r.a = 2;'", "n,z,a"),
        ("map, script: 'if r.n > 1 { r.z = 1; } else { r.z = 2; }'", "id,n,z"),
        ("map, script: 'r = #{ only: r.n };'", "only"),
        ("scan, script: 'if r.n > 1 { return false; } r.z = 1;'", "id,n,z"),
    ] {
        let text = written(&format!("it: {{ inputs: [none], type: {stage} }}")).await;
        assert_eq!(text, format!("{header}\n"), "{stage}");
    }
    for (stage, header) in [
        ("read_csv, path: '${DIR}/table.csv', keep: [city]", "city"),
        ("read_csv, path: '${DIR}/empty', columns: [a, b]", "a,b"),
        ("read_jsonl, path: '${DIR}/empty', keep: [b, a]", "b,a"),
        ("read_lines, path: '${DIR}/empty'", "line,file,number"),
        ("relay, inputs: [none.errors]", "stage,error,record"),
        ("lookup_join, inputs: { in: [none], table: [table] }, by: [id]", "id,n,city"),
        (
            "join_within, inputs: { left: [none], right: [table] }, by: [id], within: 1s",
            "id,n,city",
        ),
    ] {
        let text = written(&format!("it: {{ type: {stage} }}")).await;
        assert_eq!(text, format!("{header}\n"), "{stage}");
    }
}

#[tokio::test]
async fn an_empty_result_has_no_header_where_its_fields_are_not_certain() {
    for stages in [
        "it: { type: map, inputs: [none], script: 'if r.n > 1 { r.z = 1; }' }",
        "it: { type: map, inputs: [none], script: 'r[r.id] = 1;' }",
        "it: { type: parse_json, inputs: [none], field: id, merge: true }",
        "it: { type: relay, inputs: [none, table] }",
        "it: { type: read_jsonl, path: '${DIR}/empty' }",
        "both: { type: read_csv, path: '${DIR}/*.csv' }
        it: { type: filter, inputs: [both], when: 'false' }",
    ] {
        assert_eq!(written(stages).await, "", "{stages}");
    }
}

#[tokio::test]
async fn a_left_join_gives_null_for_the_columns_of_a_table_that_has_only_a_header() {
    for join in [
        "lookup_join, inputs: { in: [read], table: [table] }",
        "join_within, inputs: { left: [read], right: [table] }, within: 1h",
    ] {
        let text = written(&format!("it: {{ type: {join}, by: [id], unmatched: keep }}")).await;
        assert_eq!(text, "id,n,city\n1,2,\n");
    }
}

#[tokio::test]
async fn the_header_follows_the_edits_of_a_run() {
    for replaces_the_writer in [false, true] {
        let dir = tempfile::tempdir().unwrap();
        let mut file = file(
            "
            way: { type: input }
            pick: { type: select, inputs: [way], fields: [a, b] }
            write: { type: write_csv, inputs: [pick], path: '${DIR}/out', append: true }",
        )
        .with_var("DIR", dir.path().to_string_lossy());
        let mut loaded = Registry::new().load(&file).await.unwrap();
        let (way, live) = (loaded.sender("way").unwrap(), loaded.start().await.unwrap());
        file.set(&["stages", "pick", "fields"], ["a", "c"]).unwrap();
        if replaces_the_writer {
            file.set(&["stages", "write", "escape_formulas"], false).unwrap();
        }
        live.apply(&file, HOUR).await.unwrap();
        way.close();
        live.wait().await.unwrap();
        assert_eq!(fs::read_to_string(dir.path().join("out")).unwrap(), "a,c\n");
    }
}
