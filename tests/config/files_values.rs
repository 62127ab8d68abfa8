//! Typed values, and JSON in fields.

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
        ("", "20200413T140500Z", "14:05:00"),
        ("", "Mon Apr 13 02:05:06 PM UTC 2020", "14:05:06"),
        ("", "Mon 13 Apr 14:05:06 UTC 2020", "14:05:06"),
        ("", "Mon 13 Apr 2020 02:05:06 PM UTC", "14:05:06"),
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
        ("time", "time_format: '%d/%m/%Y'", "15/02/23", "`century_start`"),
        ("time", "time_format: '%d/%m/%Y %T%.f'", "'15/02/23 10:00:00.0023'", "`century_start`"),
        ("time", "century_start: 2000", "23/02/14", "`date_order`"),
        ("time", "", "'Dec 31 23:58:01'", "`year`"),
        ("time", "time_zone: Europe/Berlin", "'2023-10-29 02:30'", "`repeated_hour`"),
        ("time", "time_zone: Europe/Berlin", "'2023-03-26 02:30'", "skipped"),
        ("time", "time_zone: Europe/Berlin", "'2023-07-11 09:15 EST'", "`time_zone`"),
        ("time", "", "1709625600", "epoch_seconds"),
        ("date", "", "'2020-04-03 10:00'", "time of day"),
        ("float", "", "n/a", "`nulls`"),
        ("float", "", "'$5.00'", "`currency: { v: \\\"$\\\" }`"),
        ("decimal", "", "'(5.00)'", "`currency"),
        ("decimal", "currency: { v: $ }", "'€5.00'", "not a number"),
        ("decimal", "currency: { v: $ }", "'(-5.00)'", "not a number"),
        ("decimal", "", "'1.23457E+11'", "exponent"),
        ("float", "", "9007199254740993", "exact"),
    ] {
        assert_mentions(converted(kind, settings, text).await, &["field `v`", part]);
    }
}

#[tokio::test]
async fn decimals_keep_their_digits_and_amounts_their_signs() {
    let dollars = "currency: { v: $ }";
    for (settings, text, json) in [
        ("", "'19.90'", "19.90"),
        ("", "19.90", "19.90"),
        ("", "'1.234.567,80'", "1234567.80"),
        (
            "",
            "'123456789012345678901234567890.123456789'",
            "123456789012345678901234567890.123456789",
        ),
        ("", "'2.5E-3'", "0.0025"),
        (dollars, "'$1,200.50'", "1200.50"),
        (dollars, "'($1.50)'", "-1.50"),
        (dollars, "'$ (1.50)'", "-1.50"),
        (dollars, "'-$1.50'", "-1.50"),
        (dollars, "' $-  '", "0"),
        ("currency: { v: kr }", "'1 200,50- kr'", "-1200.50"),
        ("currency: { v: '' }", "'(7)'", "-7"),
    ] {
        assert_eq!(converted("decimal", settings, text).await, json, "{text}");
    }
}

#[tokio::test]
async fn decimals_are_summed_averaged_and_compared_exactly() {
    let stages = "
        source: { type: values, records: [{ p: '1.10' }, { p: '2.2' }, { p: '9007199254740993.01' }, { p: '' }] }
        typed: { type: convert, inputs: [source], types: { p: decimal } }
        sums: { type: aggregate, inputs: [typed], fields: { s: sum(p), m: mean(p), lo: min(p), hi: max(p) } }
        out: { type: output, inputs: [sums] }";
    let sums = r#"{"s":9007199254740996.31,"m":3002399751580332.103333333333,"lo":1.10,"hi":9007199254740993.01}"#;
    assert_eq!(run(&file(stages)).await.unwrap().0, [sums]);
}

#[tokio::test]
async fn settings_settle_years_zones_and_repeated_hours() {
    let berlin = "time_zone: Europe/Berlin";
    for (settings, text, time) in [
        ("", "9999-12-31 23:59:59.999999", "9999-12-31T23:59:59.999999"),
        (berlin, "9999-12-31 23:59:59", "9999-12-31T22:59:59"),
        ("", "0001-01-01T00:00:00", "0001-01-01T00:00:00"),
        ("", "2024-03-05 10:00:00+02", "2024-03-05T08:00:00"),
        ("", "2024-03-05 10:00:00 GMT-5", "2024-03-05T15:00:00"),
        ("time_format: '%F %T%z'", "2024-03-05 10:00:00+02", "2024-03-05T08:00:00"),
        ("time_format: '%F %T %:z'", "2024-03-05 10:00:00 +0530", "2024-03-05T04:30:00"),
        ("time_format: '%F %T %z %Z'", "2024-03-05 10:00:00 +0100 CET", "2024-03-05T09:00:00"),
        (
            "time_format: '%FT%TZ', time_zone: Asia/Tokyo",
            "2024-03-05T10:00:00Z",
            "2024-03-05T10:00:00",
        ),
        (berlin, "2023-10-29 02:30:00 CEST", "2023-10-29T00:30:00"),
        (berlin, "Sun Oct 29 02:30:00 CET 2023", "2023-10-29T01:30:00"),
        (
            "time_zone: Europe/Berlin, repeated_hour: later",
            "2023-10-29 02:30",
            "2023-10-29T01:30:00",
        ),
        ("time_format: '%d/%m/%Y', century_start: 1950", "15/02/49", "2049-02-15T00:00:00"),
        ("time_format: '%d/%m/%y', century_start: 1920", "15/02/49", "1949-02-15T00:00:00"),
        ("century_start: 2000", "15-Feb-23", "2023-02-15T00:00:00"),
        ("year: 2024", "Feb 29 23:58:01", "2024-02-29T23:58:01"),
        ("year: 2023-12", "Jan  1 00:00:12", "2024-01-01T00:00:12"),
        ("time_format: epoch_seconds", "1709625600.1", "2024-03-05T08:00:00.1"),
        ("time_format: '%s'", "-0.000000001", "1969-12-31T23:59:59.999999999"),
    ] {
        assert_eq!(
            converted("time", settings, &format!("'{text}'")).await,
            format!("\"{time}Z\""),
            "{text}"
        );
    }
    for number in ["1709625600.1", "1709625600.100"] {
        let time = converted("time", "time_format: epoch_seconds", number).await;
        assert_eq!(time, "\"2024-03-05T08:00:00.1Z\"");
    }
}

#[tokio::test]
async fn no_zone_shifts_a_date() {
    for (settings, text) in [
        ("time_zone: Pacific/Auckland", "2020-04-03"),
        ("time_zone: America/Denver", "2020-04-03T00:00:00+09:00"),
        ("time_format: '%d.%m.%Y %H:%M'", "3 Apr 2020"),
        ("time_format: '%Y%m%d'", "20200403"),
    ] {
        assert_eq!(converted("date", settings, text).await, "\"2020-04-03\"", "{text}");
    }
}

#[tokio::test]
async fn a_decimal_comma_in_one_field_puts_the_points_of_the_others_in_doubt() {
    let convert = "type: convert, types: { a: float, b: float }";
    let (out, bad) = through(convert, "[{ a: '1.250', b: '1.050,42' }]").await.unwrap();
    assert!(out.is_empty());
    assert_mentions(&bad[0], &["field `a`", "`decimal`"]);
    let (out, bad) = through(convert, "[{ a: '1.250', b: 1 }, { a: '2,5', b: 1 }]").await.unwrap();
    assert_eq!(out, [r#"{"a":1.25,"b":1.0}"#]);
    assert_mentions(&bad[0], &["field `a`", "`decimal`"]);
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
