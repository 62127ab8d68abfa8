//! `teejoin do` and `run -`, and with them scripts, nested fields and other programs.

use crate::kit::*;

#[track_caller]
fn through(stages: &str, input: &str) -> Ended {
    Place::with("").call_with(&["do", &format!("read_jsonl - | {stages}")], input)
}

#[test]
fn a_line_gives_what_the_file_that_it_prints_gives() {
    let place = Place::with("");
    place.write("a b.csv", "region,n\nwest,2\neast,5\nwest,3\n|,1\n");
    let line = r#"read_csv "a b.csv" | convert n=int | filter r.n > 2 || r.region != "|"
                  | aggregate by=region rows=count() p=quantile(n, 0.5) | sort -rows,region"#;
    let expected =
        "{\"region\":\"west\",\"rows\":2,\"p\":2.5}\n{\"region\":\"east\",\"rows\":1,\"p\":5.0}\n";
    assert_eq!(place.does(line), expected);
    let file = place.call(&["do", "--print", line]).exits(0).out;
    assert_eq!(place.call_with(&["run", "-"], &file).exits(0).out, expected);
}

#[test]
fn a_bad_line_is_refused_with_its_cause() {
    for (stages, why) in [
        ("tke 1", "take"),
        ("take cont=1", "count"),
        ("take 1 2", "needs the name of its setting"),
        ("take 1 |", "a stage is missing"),
        ("filter r.a == \"x", "a closing \" is missing"),
    ] {
        through(stages, "").exits(2).says(why);
    }
    assert!(!through("write_lines sesame oops", "").exits(2).err.contains("sesame"));
    through("map r.f = sqrt(-1.0) | write_csv -", "{}").exits(1).says(r#"{"f":"NaN"}"#);
    Place::with("").call_with(&["run", "-"], ECHO).exits(2).says("no stage can read that");
}

#[test]
fn scripts_have_times_patterns_and_joins_on_both_of_their_paths() {
    let record = r#"{"at":"2024-03-30T23:30:00Z","text":"id=12, id=345","tags":["a",1]}"#;
    for (expression, expected) in [
        (r#"t.to_date("Europe/Oslo")"#, r#""2024-03-31""#),
        (r#"t.plus("1 day", "Europe/Oslo")"#, r#""2024-03-31T22:30:00Z""#),
        (r#"t.start_of("month", "Europe/Oslo")"#, r#""2024-02-29T23:00:00Z""#),
        (r#"t.start_of("20m")"#, r#""2024-03-30T23:20:00Z""#),
        (r#"t.format_time("%d.%m. %H:%M", "Asia/Tokyo")"#, r#""31.03. 08:30""#),
        ("[t.year(), t.weekday(), t.day_of_year(), t.epoch_seconds()]", "[2024,6,90,1711841400]"),
        ("(t + 90.5) - t", "90.5"),
        (r#"t < "2024-03-31T00:00:00Z" && t + 1 > t"#, "true"),
        (r#"parse_date("2024-03-01") - 1"#, r#""2024-02-29""#),
        (
            r#"parse_time("1.7.2024 12:00", "%d.%m.%Y %H:%M", "Europe/Oslo")"#,
            r#""2024-07-01T10:00:00Z""#,
        ),
        (r"r.text.find_matches(`\d+`)", r#"["12","345"]"#),
        (r"r.text.captures(`=(?P<id>\d+)`)", r#"{"id":"12"}"#),
        (r#"r.text.replace_matches(`id=(\d+)`, "<$1>")"#, r#""<12>, <345>""#),
        (r#"r.text.matches("^x")"#, "false"),
        (r#"r.tags.join("+")"#, r#""a+1""#),
        ("parse_decimal(\"2.675\").round(2)", "2.68"),
    ] {
        // A closure takes a script to the interpreter.
        for detour in ["", "let f = |x| x; "] {
            let script = format!("{detour}let t = parse_time(r.at); r.it = {expression};");
            let out =
                through(&format!("map script={} | select it", yaml(&script)), record).exits(0).out;
            assert_eq!(out, format!("{{\"it\":{expected}}}\n"), "{script}");
        }
    }
    through(r#"map r.it = parse_time("2024-03-31 02:30")"#, record).exits(1).says("zone");
}

fn yaml(script: &str) -> String {
    format!("'{script}'")
}

#[test]
fn settings_reach_nested_fields() {
    let input = r#"{"u":{"id":"2","geo":{"c":"no"}},"n":1}
{"u":{"id":"10","geo":{"c":"no"}},"n":2}
{"u":{"id":"1","geo":null},"n":4}
"#;
    for (stages, expected) in [
        ("convert u.id=int | sort -u.id | take 1 | drop_fields u.geo", r#"{"u":{"id":10},"n":2}"#),
        (r#"filter "r.n > 2" | set u.geo.c=se | select u"#, r#"{"u":{"id":"1","geo":{"c":"se"}}}"#),
        ("unique by=u.geo.c | aggregate n=sum(n)", r#"{"n":5}"#),
        ("convert u.id=int | aggregate most=max(u.id)", r#"{"most":10}"#),
        ("take 1 | rename u.geo.c=country | select country", r#"{"country":"no"}"#),
    ] {
        assert_eq!(through(stages, input).exits(0).out.trim_end(), expected, "{stages}");
    }
    assert_eq!(
        through("select u.geo.c,n | write_csv -", input).exits(0).out,
        "u.geo.c,n\nno,1\nno,2\n,4\n"
    );
    through("sort u.name", input).exits(1).says("u.name");
}

#[test]
fn an_array_is_read_as_records_and_a_broken_one_is_an_error() {
    let place = Place::with("");
    place.write("a.json", "\u{feff}[\r\n {\"a\": \"],\\\"\"},\n {\"a\": [1, {\"b\": 2}]}\n]\n");
    assert_eq!(place.does("read_json a.json"), "{\"a\":\"],\\\"\"}\n{\"a\":[1,{\"b\":2}]}\n");
    for broken in ["[{\"a\":1},", "[{\"a\":1} {\"a\":2}]", "[{\"a\":1}, 2]"] {
        place.write("a.json", broken);
        place.call(&["do", "read_json a.json"]).exits(1).says("a.json");
    }
}

#[test]
fn a_program_filters_more_than_its_pipes_hold_and_no_shell_reads_its_arguments() {
    let place = Place::with("");
    place.write("in.txt", &(0..60_000).map(|n| format!("line {n}\n")).collect::<String>());
    let count = |command| {
        place.does(&format!("read_lines in.txt | run_command {command} | aggregate n=count()"))
    };
    assert_eq!(count("[sed, p]"), "{\"n\":120000}\n");
    assert_eq!(count("[head, -n, 3]"), "{\"n\":3}\n");
    assert_eq!(count("[grep, absent] ok_codes=0,1"), "{\"n\":0}\n");
    let echoed = place.does("read_lines in.txt | run_command [echo, '$HOME; *']");
    assert_eq!(echoed, "{\"line\":\"$HOME; *\"}\n");
    for (command, why) in [
        ("[ls, absent]", "absent"),
        ("no-such-program", "cannot be started"),
        ("[cat] max_bytes=8", "`max_bytes`"),
    ] {
        place
            .call(&["do", &format!("read_lines in.txt | run_command {command} | write_jsonl out")])
            .exits(1)
            .says(why);
        assert!(!place.path("out").exists());
    }
}
