//! Typed values, and JSON in fields.

use crate::files::read;
use crate::kit::*;

/// The value as JSON, or the error.
async fn converted(kind: &str, settings: &str, value: &str) -> String {
    let settings = format!("type: convert, types: {{ v: {kind} }}, {settings}");
    let (out, bad) = through(&settings, &format!("[{{ v: {value} }}]")).await.unwrap();
    out.first().map_or_else(|| bad.concat(), |out| record(out).values()[0].to_string())
}

#[tokio::test]
async fn numbers_and_truths_are_read_as_people_write_them() {
    for (kind, settings, text, json) in [
        ("int", "", "' +007 '", "7"),
        ("int", "", "'1,234,567'", "1234567"),
        ("int", "", "'−12.0'", "-12"),
        ("int", "", "'18446744073709551615'", "18446744073709551615"),
        ("int", "decimal: point", "'1,234'", "1234"),
        ("int", "decimal: comma", "'1.234'", "1234"),
        ("int", "", "'-1.853E+03'", "-1853"),
        ("int", "", "'1,200E+01'", "12"),
        ("int", "", "''", "null"),
        ("int", "", "2.0", "2"),
        ("float", "", "'1.234'", "1.234"),
        ("float", "", "'0,234'", "0.234"),
        ("float", "", "'1.234,5'", "1234.5"),
        ("float", "", "'1 234,5'", "1234.5"),
        ("float", "", "'1,5E-2'", "0.015"),
        ("float", "decimal: comma", "'1,234'", "1.234"),
        ("bool", "", "'YES'", "true"),
        ("text", "", "12", "\"12\""),
    ] {
        assert_eq!(converted(kind, settings, text).await, json, "{text}");
    }
}

#[tokio::test]
async fn times_are_read_in_common_spellings() {
    for (settings, text, time) in [
        ("", "2020-04-13T14:05:00+02:00", "12:05:00"),
        ("", "2020-04-13 14:05:06.5", "14:05:06.5"),
        ("", "2020/4/13", "00:00:00"),
        ("", "13.04.2020 14:05", "14:05:00"),
        ("date_order: month_first", "04.13.2020", "00:00:00"),
        ("", "4/13/2020 2:05 PM", "14:05:00"),
        ("", "13 Apr 2020", "00:00:00"),
        ("", "April 13, 2020", "00:00:00"),
        ("", "13/Apr/2020:14:05:06 +0100", "13:05:06"),
        ("", "Mon, 13 Apr 2020 14:05:06 GMT", "14:05:06"),
        ("time_format: '%d/%m/%y'", "13/04/20", "00:00:00"),
        ("time_format: '%s'", "1586736001", "00:00:01"),
    ] {
        let json = converted("time", settings, &format!("'{text}'")).await;
        assert_eq!(json, format!("\"2020-04-13T{time}Z\""), "{text}");
    }
    let json = converted("time", "date_order: month_first", "'03/04/2020'").await;
    assert_eq!(json, "\"2020-03-04T00:00:00Z\"");
}

#[tokio::test]
async fn what_is_ambiguous_or_would_lose_digits_is_an_error() {
    for (kind, settings, text, part) in [
        ("int", "", "'1,234'", "`decimal`"),
        ("int", "", "'1.000'", "`decimal`"),
        ("float", "", "'1,234'", "`decimal`"),
        ("float", "decimal: comma", "'1.5'", "`decimal`"),
        ("int", "", "'1.5'", "whole"),
        ("int", "", "1.5", "exact"),
        ("int", "", "'1.2E+15'", "exponent"),
        ("int", "", "'1.25E+01'", "whole"),
        ("time", "", "'04.13.2020'", "`date_order`"),
        ("int", "", "'18446744073709551616'", "64 bits"),
        ("float", "", "'1,2,3'", "not a number"),
        ("float", "", "'NaN'", "not a number"),
        ("time", "", "'03/04/2020'", "`date_order`"),
        ("time", "date_order: day_first", "'04/13/2020'", "`date_order`"),
        ("time", "", "'13/04/20'", "`time_format`"),
        ("time", "", "'2020-02-30'", "`time_format`"),
    ] {
        assert_mentions(converted(kind, settings, text).await, &["field `v`", part]);
    }
}

#[tokio::test]
async fn among_semicolons_a_mark_is_decimal_only_once_its_column_has_shown_it() {
    let text = "a;b\n1.234;x\n2,5;x\n1,234;x\n1.234;x\n";
    let (out, bad) = read("type: read_csv, types: { a: float }", text).await.unwrap();
    assert_eq!(out, [r#"{"a":2.5,"b":"x"}"#, r#"{"a":1.234,"b":"x"}"#]);
    assert_mentions(bad.concat(), &["line 2", "line 5"]);
}

#[tokio::test]
async fn a_column_keeps_the_decimal_mark_that_a_value_was_read_by() {
    for (cells, good) in [
        (["1.234", "12,5", "2.345,6"], &["1.234"][..]),
        (["7", "12,5", "1.5"], &["7.0", "12.5"]),
        (["−1.234", "12,5", "1.5"], &["-1.234", "1.5"]),
    ] {
        let text = format!("a\tb\n{}\tx\n", cells.join("\tx\n"));
        let (out, bad) = read("type: read_csv, types: { a: float }", text).await.unwrap();
        let values: Vec<_> = out.iter().map(|row| record(row).values()[0].to_string()).collect();
        assert_eq!(values, good);
        assert_mentions(&bad[0], &["earlier value", "`decimal`"]);
    }
}

#[tokio::test]
async fn a_record_that_cannot_be_converted_is_rejected_as_it_came() {
    let rows = through("type: convert, types: { a: int, b: int }", "[{ a: '1', b: x }]").await;
    assert_mentions(&rows.unwrap().1[0], &[r#""record":{"a":"1","b":"x"}"#]);
}

#[tokio::test]
async fn json_is_parsed_from_fields_and_formatted_into_them() {
    let records = r#"[{ line: '{"a":1}', n: 1 }, { line: '{"n":2}', n: 2 }, { line: '{', n: 3 }]"#;
    let (out, bad) = through("type: parse_json, merge: true", records).await.unwrap();
    assert_eq!((out, bad.len()), (vec![r#"{"n":1,"a":1}"#.to_owned()], 2));
    let (out, _) = through("type: parse_json", records).await.unwrap();
    assert_eq!(out[0], r#"{"line":{"a":1},"n":1}"#);
    let (out, _) = through("type: format_json", "[{ a: [1] }]").await.unwrap();
    assert_eq!(out, [r#"{"line":"{\"a\":[1]}"}"#]);
    let (out, _) = through("type: format_json, field: a, into: b", "[{ a: [1] }]").await.unwrap();
    assert_eq!(out, [r#"{"a":[1],"b":"[1]"}"#]);
}
