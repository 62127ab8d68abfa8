//! Parquet, against DuckDB in both directions.

use crate::kit::*;
use crate::support::*;

const TABLE: &str = "select i as id, i % 3 = 0 as flag, (i * 7919 - 100000)::int as small,
    if(i % 5 > 0, 'é' || i % 50, null) as word, i / 8 as ratio, ((i - 900) * 1.01)::decimal(12, 2) as price,
    (i::hugeint * 1000000000000000000000 + 1)::decimal(38, 4) as huge, date '1960-01-01' + i::int as day,
    timestamp '1969-12-31 23:59:00.000001' + to_seconds(i) as moment, encode('b' || i) || '\\xFF'::blob as raw,
    case i % 4 when 0 then null when 1 then [] else [i, null] end as list,
    if(i % 7 = 0, null, {a: i, b: {c: [{d: 'x', e: if(i % 2 = 0, null, [[1], []])}]}}) as nest
    from range(30000) t(i)";

fn differences(place: &Place, file: &str) -> String {
    let (ours, theirs) = (
        format!("select * replace (make_timestamp(epoch_us(moment)) as moment) from '{file}'"),
        TABLE,
    );
    duckdb(
        place,
        &format!(
            "select count(*) from (({ours} except all {theirs}) union all ({theirs} except all {ours}))"
        ),
    )
}

#[test]
fn what_duckdb_writes_is_read_and_written_back_unchanged() {
    let place = Place::with("");
    for (theirs, ours) in [
        ("compression zstd, row_group_size 4096", "snappy"),
        ("compression gzip, parquet_version v2", "zstd"),
    ] {
        duckdb(&place, &format!("copy ({TABLE}) to 'in.parquet' ({theirs})"));
        place.does(&format!(
            "read_parquet in.parquet | write_parquet out.parquet compression={ours}"
        ));
        assert_eq!(differences(&place, "out.parquet"), "0\n");
    }
    let third = place.does("read_parquet in.parquet | filter r.id == 3");
    let expected = concat!(
        r#"{"id":3,"flag":true,"small":-76243,"word":"é3","ratio":0.375,"price":-905.97,"#,
        r#""huge":3000000000000000000001.0000,"day":"1960-01-04","moment":"1969-12-31T23:59:03.000001Z","#,
        r#""raw":"YjP/","list":[3,null],"nest":{"a":3,"b":{"c":[{"d":"x","e":[[1],[]]}]}}}"#
    );
    assert_eq!(third.trim_end(), expected);
    let types = duckdb(
        &place,
        "select typeof(day), typeof(list), typeof(price)[:7] from 'out.parquet' limit 1",
    );
    assert_eq!(types, "DATE|BIGINT[]|DECIMAL\n");
}

#[test]
fn folders_by_key_are_those_of_duckdb() {
    let place = Place::with("");
    duckdb(
        &place,
        "copy (from values ('a/b c', 1), ('é=%', 2), ('x', 3), ('x', 4) t(k, n)) to 'in' (format parquet, partition_by k)",
    );
    place.does("read_parquet in/*/*.parquet | write_parquet out/j={k}/part.parquet");
    assert_eq!(
        duckdb(&place, "select j, k, n from 'out/*/*.parquet' order by n"),
        "a/b c|a/b c|1\né=%|é=%|2\nx|x|3\nx|x|4\n"
    );
}

#[test]
fn a_column_widens_and_a_value_that_it_cannot_hold_is_an_error() {
    let place = Place::with("");
    let write = |input| place.call_with(&["do", "read_jsonl - | write_parquet out.parquet"], input);
    write("{\"a\":null}\n{\"a\":1,\"b\":[]}\n{\"a\":2.5,\"b\":[\"x\"]}\n").exits(0);
    assert_eq!(
        duckdb(&place, "select a::double, b from 'out.parquet'"),
        "NULL|NULL\n1.0|[]\n2.5|[x]\n"
    );
    write("{\"a\":1}\n{\"a\":\"x\"}\n").exits(1).says("`a`");
    write("{\"a\":1e400}\n").exits(1).says("lose digits");
    let deep = format!("{{\"a\":{}{}}}\n", "[".repeat(90), "]".repeat(90));
    write(&deep).exits(1).says("32 levels");
    let whole = std::fs::read(place.path("out.parquet")).unwrap();
    for broken in [&whole[..whole.len() - 9], b"a,b\n", b""] {
        std::fs::write(place.path("bad.parquet"), broken).unwrap();
        place.call(&["do", "read_parquet bad.parquet"]).exits(1).says("bad.parquet");
    }
}
