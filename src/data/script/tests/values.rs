//! Numbers that keep their digits, decimals and dates.

use super::{Kind, Record, Script, Value, assert_outcomes_on, record};
use crate::record::Date;

fn order() -> Record {
    let mut order =
        record(r#"{"n":1,"x":19.90,"xs":[2.50,1e0,0.123456789012345678901],"m":{"y":1.10}}"#);
    order.set("price", Value::Decimal("19.90".parse().unwrap()));
    order.set("day", Date::new(2020, 4, 3));
    order
}

/// Each expression gives this JSON, or an error with these words.
fn assert_values(cases: &[(&str, &str)], errors: &[(&str, &str)]) {
    for (expression, value) in cases {
        let (source, expected) = (format!("r.out = {expression}"), format!(r#""out":{value}}}"#));
        assert_outcomes_on(&order(), Kind::Update, &[(&source, &expected)]);
    }
    for (expression, why) in errors {
        assert_outcomes_on(&order(), Kind::Update, &[(&format!("r.out = {expression}"), why)]);
    }
}

#[test]
fn a_number_keeps_its_digits_while_it_is_only_copied() {
    let cases = [
        ("r.x", "19.90"),
        ("{ let a = [#{ k: r.x }]; let f = || a[0].k; f.call() }", "19.90"),
        ("r.xs.map(|x| x)", "[2.50,1e0,0.123456789012345678901]"),
        ("r.xs.sort()", "[0.123456789012345678901,1e0,2.50]"),
        ("{ r.xs[0] += 0; r.xs.push(r.m.y); r.xs }", "[2.5,1e0,0.123456789012345678901,1.10]"),
        ("max(r.x, 1)", "19.90"),
        ("`${r.x} ${r.xs}`", r#""19.90 [2.50, 1e0, 0.123456789012345678901]""#),
        ("parse_json(`{\"a\":1.50}`).a", "1.50"),
        ("[r.x + 0, -r.x, r.x.floor(), r.x.to_float(), r.x.to_int()]", "[19.9,-19.9,19.0,19.9,19]"),
        ("[r.x == 19.9, r.x > 19, r.x in [19.9], type_of(r.x)]", r#"[true,true,true,"f64"]"#),
    ];
    assert_values(&cases, &[("\"a\" + r.x", "cannot add text and a number")]);
}

#[test]
fn a_change_to_an_equal_number_is_a_change() {
    let cases = [("r.n = 1.0; r.x = 19.9", r#"{"n":1.0,"x":19.9,"#)];
    assert_outcomes_on(&order(), Kind::Update, &cases);
}

#[test]
fn decimals_are_exact() {
    let cases = [
        ("r.price * 1.25", "24.8750"),
        ("[r.price + 0.1, 20 - r.price, r.price / 4, r.price % 2]", "[20.00,0.10,4.975,1.90]"),
        ("[r.price ** 2, to_decimal(2) ** -2, r.price - r.x]", "[396.0100,0.25,0.00]"),
        ("{ let sum = 0; sum += r.price; sum *= 2; let f = 0.5; f -= sum; f }", "-39.30"),
        ("[-r.price, abs(-r.price), min(r.price, 5), max(r.price, 5)]", "[-19.90,19.90,5,19.90]"),
        (
            "[r.price.round(), r.price.round(1), floor(-r.price), r.price.ceiling()]",
            "[20,19.9,-20,20]",
        ),
        ("[to_int(-r.price), r.price.to_float(), r.price.to_string()]", r#"[-19,19.9,"19.90"]"#),
        ("[r.price == 19.9, r.price < 20, r.price in [1, 19.9]]", "[true,true,true]"),
        ("[r.price, 3, parse_decimal(\" 0.10\"), 2.5].sort()", "[0.10,2.5,3,19.90]"),
        ("[round(2.675, 2), round(7, 2), type_of(min(r.price, 5))]", r#"[2.68,7,"decimal"]"#),
        ("`${r.price} ${[r.price]}`", r#""19.90 [19.90]""#),
    ];
    let errors = [
        ("r.price / 0", "Division by zero"),
        ("r.price ** 0.5", "the exponent is not whole"),
        ("r.price ** 99999", "4,300 digits"),
        ("r.price + \"1\"", "cannot add text and a number"),
        ("\"1\" + r.price", "cannot add text and a number"),
        ("r.price > \"1\"", "cannot compare decimal 19.90"),
        ("parse_decimal(\"1,5\")", "parse_decimal(text \"1,5\")"),
        ("to_int(r.price ** 20)", "overflow"),
    ];
    assert_values(&cases, &errors);
}

#[test]
fn dates_compare_with_dates_and_their_text() {
    let cases = [
        ("[r.day == r.day, r.day == \"2020-04-03\", \"2020-10-01\" > r.day]", "[true,true,true]"),
        ("[r.day in [\"2020-04-03\"], r.day == ()]", "[true,false]"),
        (
            "[`${r.day}`, \"on \" + r.day, r.day.sub_string(0, 4)]",
            r#"["2020-04-03","on 2020-04-03","2020"]"#,
        ),
        ("type_of(min(r.day, \"2019-01-01\"))", r#""date""#),
    ];
    let errors = [("r.day > \"3/4/2020\"", "write the date as"), ("r.day * 2", "date")];
    assert_values(&cases, &errors);
}

#[test]
fn these_values_stay_on_the_fast_path() {
    let source = "r.a = r.x * 2; r.b = (r.price * r.x).round(2); r.c = `${r.x}${r.price}${r.day}`;
                  r.d = r.x > 1 && r.price >= r.x && r.day < \"2021-01-01\";";
    let mut machine = Script::compile(source, Kind::Update).unwrap().machine.unwrap();
    assert_eq!(machine.run(&mut order(), None), Some(Value::Null));
}
