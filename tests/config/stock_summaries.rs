//! `aggregate` and `window`.

use crate::stock_kit::*;

const SECONDS: &str = "type: window, time: { field: t, format: epoch_seconds }";

/// Gives the times of the first day of 1970 as minutes and seconds.
async fn windows(settings: &str, records: &str) -> Result<(Vec<String>, Vec<String>), String> {
    let (out, bad) = through(&format!("{SECONDS}, {settings}"), records).await?;
    Ok((
        out.iter().map(|record| record.replace("1970-01-01T00:", "").replace('Z', "")).collect(),
        bad,
    ))
}

on_a_paused_clock! {
    async fn every_function_skips_nulls() {
        let all = "type: aggregate, fields: { n: count(), c: count(x), s: sum(x), lo: min(x), hi: max(x), m: mean(x), \
                   f: first(x), l: last(x), all: collect(x), d: count_distinct(x) }";
        let some = "[{x: null}, {x: 4}, {x: 2}, {x: 4}, {x: 10}, {x: 5}, {x: null}]";
        let expected = "{n:7,c:5,s:25,lo:2,hi:10,m:5.0,f:4,l:5,all:[4,2,4,10,5],d:4}";
        assert_gives(through(all, some).await, expected, &[]);
        let of_nothing = "{n:0,c:0,s:0,lo:null,hi:null,m:null,f:null,l:null,all:[],d:0}";
        assert_gives(through(all, "[]").await, of_nothing, &[]);
    }

    async fn a_large_mean_costs_the_deviation_no_precision() {
        let deviation = async |records| through("type: aggregate, fields: { sd: stddev(x) }", records).await;
        let large = "[{x: 1000000000002}, {x: null}, {x: 1000000000006}, {x: 1000000000004}]";
        assert_gives(deviation(large).await, "{sd:2.0}", &[]);
        assert_gives(deviation("[{x: 1}]").await, "{sd:null}", &[]);
    }

    async fn groups_leave_in_order_of_first_appearance() {
        let records = "[{a: z, b: 1}, {a: y, b: 1}, {a: z, b: 2}, {a: z, b: 1}]";
        let by = async |by| through(&format!("type: aggregate, by: {by}, fields: {{ n: count() }}"), records).await;
        assert_gives(by("[a]").await, "{a:z,n:3} {a:y,n:1}", &[]);
        assert_gives(by("[a, b]").await, "{a:z,b:1,n:2} {a:y,b:1,n:1} {a:z,b:2,n:1}", &[]);
    }

    async fn groups_are_found_again_after_the_table_grows() {
        let records: Vec<_> = (0..600).map(|n| format!("{{a: {}, b: x}}", n % 300)).collect();
        let settings = "type: aggregate, by: [a, b], fields: { n: count() }";
        let (groups, _) = through(settings, &format!("[{}]", records.join(", "))).await.unwrap();
        assert_eq!(groups.len(), 300);
    }

    async fn a_bad_record_changes_no_total_and_makes_no_group() {
        let settings = "type: aggregate, by: [k], fields: { n: count(), s: sum(x), hi: max(y) }";
        let records = "[{k: a, x: 1, y: 1}, {k: a, x: 5, y: '9'}, {k: b, x: '2', y: 1}, {x: 1, y: 1}, {k: a, y: 1}]";
        assert_gives(through(settings, records).await, "{k:a,n:1,s:1,hi:1}", &["`types`", "`convert`", "no field `k`", "no field `x`"]);
    }

    async fn sums_are_exact_or_errors() {
        let sum = async |records| through("type: aggregate, fields: { s: sum(x) }", records).await;
        assert_gives(sum("[{x: 9007199254740992}, {x: 1}]").await, "{s:9007199254740993}", &[]);
        assert_gives(sum("[{x: 1.0e16}, {x: 1.0}, {x: -1.0e16}]").await, "{s:1.0}", &[]);
        assert_gives(sum("[{x: -9223372036854775808}, {x: -1}]").await, "", &["`sum(x)` overflows"]);
    }

    async fn bad_settings_of_summaries_are_refused() {
        for (settings, text) in [
            ("type: aggregate, fields: { a: avg(x) }", "no function `avg`"),
            ("type: aggregate, fields: { a: sum() }", "needs a field"),
            ("type: aggregate, by: [a], fields: { a: count() }", "`a` is there twice"),
            ("type: window, fields: { n: count() }", "give it a `size`"),
            ("type: window, size: 1s, gap: 1s", "sessions have no"),
            ("type: window, size: 0s", "more than zero"),
            ("type: window, size: 60, time: { field: t }", "needs a unit"),
            ("type: window, size: 1s, lateness: 1s", "needs `time`"),
            ("type: window, size: 1s, time: { field: t, format: unix }", "epoch_seconds"),
            ("type: window, size: 1s, time: { field: t, zone: Nowhere }", "Nowhere"),
        ] {
            assert_mentions(through(settings, "[]").await.unwrap_err(), &[text]);
        }
    }

    async fn windows_by_count_and_by_the_clock_need_no_time() {
        let records = "[{x: 1}, {x: 2}, {x: 3}]";
        assert_gives(through("type: window, size: 2, fields: { s: sum(x) }", records).await, "{s:3} {s:3}", &[]);
        let (out, _) = through("type: window, size: 1h, fields: { s: sum(x) }", records).await.unwrap();
        assert_mentions(brief(&out), &["{start:", ",s:6}"]);
    }

    async fn sliding_windows_overlap() {
        let result = windows("size: 20s, step: 10s, by: [k], fields: { n: count() }", "[{k: a, t: 15}, {k: a, t: '25.5'}]");
        let expected = "{start:00:00,end:00:20,k:a,n:1} {start:00:10,end:00:30,k:a,n:2} {start:00:20,end:00:40,k:a,n:1}";
        assert_gives(result.await, expected, &[]);
    }

    async fn a_record_between_two_sessions_joins_their_totals() {
        let settings = "gap: 15s, lateness: 1m, fields: { s: sum(t), f: first(t), hi: max(t), sd: stddev(t) }";
        let result = windows(settings, "[{t: 0}, {t: 20}, {t: 10}]").await;
        assert_gives(result, "{start:00:00,end:00:35,s:30,f:0,hi:20,sd:10.0}", &[]);
    }

    async fn a_late_record_goes_to_late_or_is_an_error() {
        let (settings, records) = ("size: 1m, lateness: 5s, fields: { n: count() }", "[{t: 1}, {t: 64}, {t: 58}, {t: 65}, {t: 59}]");
        let expected = "{start:00:00,end:01:00,n:2} {start:01:00,end:02:00,n:2}";
        assert_gives(windows(settings, records).await, expected, &["raise `lateness`"]);
        let with = |reader: &str| file(&format!("
        source: {{ type: values, records: {records} }}
        it: {{ inputs: [source], {SECONDS}, {settings} }}
        rest: {{ type: discard, inputs: [it] }}{reader}"));
        assert_gives(run(&with("\n        out: { type: output, inputs: [it.late] }")).await, "{t:59}", &[]);
        assert_mentions(run(&with("")).await.unwrap_err(), &["raise `lateness`"]);
    }

    async fn times_are_read_or_refused_but_never_guessed() {
        let hour = "{start:2015-05-17T10:00:00Z,end:2015-05-17T11:00:00Z}";
        for (time, value, out, errors) in [
            ("", "'2015-05-17T12:05:00+02:00'", hour, &[][..]),
            (", zone: UTC", "'2015-05-17 10:05:00'", hour, &[]),
            (", format: '%d/%b/%Y:%H:%M:%S %z'", "'17/May/2015:10:05:03 +0000'", hour, &[]),
            (", format: '%d.%m.%Y %H:%M', zone: UTC", "'17.05.2015 10:05'", hour, &[]),
            (", format: epoch_millis", "1431857103000", hour, &[]),
            (", format: epoch_seconds", "1431857103000", "", &["Is the unit in `format` right?"]),
            ("", "'2015-05-17 10:05:00'", "", &["set a `zone`"]),
            ("", "1431857103", "", &["epoch_seconds"]),
            ("", "soon", "", &["cannot read"]),
            ("", "null", "", &["must be a time"]),
        ] {
            let settings = format!("type: window, size: 1h, time: {{ field: t{time} }}");
            assert_gives(through(&settings, &format!("[{{t: {value}}}]")).await, out, errors);
        }
    }
}

/// Sends one record to a saved window of two, and shuts the run down.
async fn resume(
    store: &std::path::Path,
    function: &str,
    x: &str,
) -> Result<(Vec<String>, Vec<String>), String> {
    let text = format!(
        "version: 1
stores: {{ disk: {{ sqlite: {store:?} }} }}
checkpoints: {{ store: disk, name: pairs }}
stages:
  source: {{ type: input }}
  it: {{ type: window, inputs: [source], size: 2, saved: true, fields: {{ s: {function}(x), d: count_distinct(x) }} }}
  out: {{ type: output, inputs: [it] }}
  bad: {{ type: output, inputs: [it.errors] }}"
    );
    let file = PipelineFile::parse("test.yaml", &text).unwrap();
    let mut loaded = Registry::new().load(&file).await.unwrap();
    let source = loaded.sender("source").unwrap();
    let [out, bad] = ["out", "bad"].map(|name| {
        loaded.receiver(name).unwrap().map(|record| record.to_string()).collect::<Vec<_>>()
    });
    let live = loaded.start().await.map_err(|error| error.to_string())?;
    source.send(record(&format!(r#"{{"x":{x}}}"#))).await.unwrap();
    let (out, bad, ended) =
        tokio::join!(out, bad, live.shutdown(std::time::Duration::from_secs(30)));
    ended.unwrap();
    Ok((out, bad))
}

on_two_workers! {
    async fn a_saved_window_resumes_only_under_the_same_functions() {
        let folder = tempfile::tempdir().unwrap();
        let store = folder.path().join("store");
        assert_gives(resume(&store, "sum", "18446744073709551615").await, "", &[]);
        assert_gives(resume(&store, "sum", "-5").await, "{s:18446744073709551610,d:2}", &[]);
        assert_gives(resume(&store, "sum", "1").await, "", &[]);
        assert_mentions(resume(&store, "mean", "1").await.unwrap_err(), &["saved for sum(x)"]);
        assert_gives(resume(&store, "sum", "2").await, "{s:3,d:2}", &[]);
    }

    async fn checkpoints_cannot_pass_an_unsaved_stage_that_waits_for_the_end() {
        for settings in ["type: aggregate, by: [n]", "type: sort, by: [n]"] {
            let text = format!("version: 1
stores: {{ ram: memory }}
checkpoints: {{ store: ram, name: sums }}
stages:
  read: {{ type: read_queue, store: ram, queue: numbers }}
  it: {{ inputs: [read], saved: false, {settings} }}
  end: {{ type: discard, inputs: [it] }}");
            let file = PipelineFile::parse("test.yaml", &text).unwrap();
            assert_mentions(run(&file).await.unwrap_err(), &["no `saved: false`"]);
        }
    }
}

/// The results of a file whose last stage is `it`, and whose `${INPUT}` is this file of the data.
async fn of_real_data(path: &str, stages: &str) -> (Vec<Record>, Vec<String>) {
    let path = format!("{}/{path}", std::env::var("TEEJOIN_DATA").unwrap());
    let stages = format!("{stages}\n        out: {{ type: output, inputs: [it] }}");
    let (out, bad) = run(&file(&stages).with_var("INPUT", path)).await.unwrap();
    (out.iter().map(|json| record(json)).collect(), bad)
}

#[tokio::test]
#[ignore = "needs TEEJOIN_DATA"]
async fn real_data_busy_routes_by_origin() {
    let stages = "
        read: { type: read_csv, path: '${INPUT}', types: { count: int } }
        busy: { type: filter, inputs: [read], when: r.count >= 1000 }
        it: { type: aggregate, inputs: [busy], by: [origin], fields: { flights: sum(count), routes: count() } }";
    let (origins, _) = of_real_data("airports/flights-airport.csv", stages).await;
    assert_eq!(origins.len(), 230);
    assert!(origins.contains(&record(r#"{"origin":"ATL","flights":388051,"routes":115}"#)));
}

#[tokio::test]
#[ignore = "needs TEEJOIN_DATA"]
async fn real_data_traffic_by_the_hour() {
    let stages = r#"
        read: { type: read_lines, path: '${INPUT}' }
        parse:
          type: parse_regex
          inputs: [read]
          field: line
          pattern: '^(?P<client>\S+) \S+ \S+ \[(?P<time>[^\]]+)\] "(?P<request>[^"]*)" (?P<status>\d{3}) (?P<size>\S+) "[^"]*" "[^"]*"$'
        size: { type: map, inputs: [parse], script: 'r.size = if r.size == "-" { 0 } else { parse_int(r.size) };' }
        it:
          type: window
          inputs: [size]
          time: { field: time, format: "%d/%b/%Y:%H:%M:%S %z" }
          size: 1h
          lateness: 60s
          fields: { requests: count(), bytes: sum(size) }
        bad: { type: output, inputs: [read.errors, parse.errors] }"#;
    let (hours, bad) = of_real_data("access-log/access.log", stages).await;
    let sum = |name| hours.iter().filter_map(|hour| hour.get(name)?.as_int()).sum::<i64>();
    assert_eq!((hours.len(), sum("requests"), sum("bytes")), (84, 9_999, 2_747_282_505));
    assert_eq!(bad.len(), 1);
    assert_mentions(&bad[0], &[r#""number":8899"#]);
}
