//! The stage types that run scripts.

use crate::kit::*;

const ROUTES: &str =
    "[{ from: ATL, n: 1 }, { from: ORD, n: 20 }, { from: ATL, n: many }, { from: ATL, n: 300 }]";

/// The values of one field, joined by spaces.
fn column(records: &[String], field: &str) -> String {
    let value = |json: &String| record(json).get(field).unwrap().to_string();
    records.iter().map(value).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn a_filter_rejects_a_record_that_it_cannot_judge() {
    let (out, bad) = through("type: filter, when: r.n >= 20", ROUTES).await.unwrap();
    assert_eq!(column(&out, "n"), "20 300");
    assert_eq!(column(&bad, "record"), r#"{"from":"ATL","n":"many"}"#);
    assert!(bad[0].contains("line 1, column 5: cannot compare text"), "{bad:?}");
}

#[tokio::test]
async fn a_map_that_fails_midway_rejects_the_record_as_it_came() {
    let settings = r#"type: map, script: 'r.to = `${r.from}!`; r.remove("from"); r.n *= 2'"#;
    let (out, bad) = through(settings, ROUTES).await.unwrap();
    assert_eq!(out[0], r#"{"n":2,"to":"ATL!"}"#);
    assert_eq!(column(&bad, "record"), r#"{"from":"ATL","n":"many"}"#);
}

fn with_second_line(line: &str) -> PipelineFile {
    file(&format!(
        "
  source: {{ type: values, records: [{{ count: 1 }}] }}
  double:
    type: map
    inputs: [source]
    script: |
      r.count *= 2;
      {line}
  out: {{ type: output, inputs: [double] }}"
    ))
}

#[tokio::test]
async fn a_script_that_does_not_compile_is_shown_at_its_place_in_the_file() {
    let error = Registry::new().check(&with_second_line("r.b = count;")).await.unwrap_err();
    assert_eq!(error.problems()[0].position(), Some((9, 13)), "{error}");
    assert!(error.to_string().contains("no variable `count`"), "{error}");
}

#[tokio::test]
async fn a_failure_that_nothing_reads_ends_the_run_with_stage_line_and_column() {
    let error = run(&with_second_line("r.b = r.cuont;")).await.unwrap_err();
    for part in ["double", "test.yaml:9:14", "did you mean `count`?"] {
        assert!(error.contains(part), "{error}");
    }
}

#[tokio::test]
async fn a_scan_keeps_a_state_for_each_key_which_a_failure_leaves_alone() {
    let script = "state.seen += 1; state.sum += r.n * 1; if r.n == 1 { return false } r.both = [state.seen, state.sum]";
    let settings =
        format!("type: scan, by: [from], state: {{ seen: 0, sum: 0 }}, script: '{script}'");
    let (out, bad) = through(&settings, ROUTES).await.unwrap();
    assert_eq!((column(&out, "both"), bad.len()), ("[1,20] [2,301]".to_owned(), 1));
}

#[tokio::test]
async fn a_scan_that_starts_at_zero_sums_decimals_exactly() {
    let (out, _) = run(&file(
        "
  source: { type: values, records: [{ price: '0.10' }, { price: '0.20' }] }
  typed: { type: convert, inputs: [source], types: { price: decimal } }
  sum: { type: scan, inputs: [typed], state: { sum: 0 }, script: state.sum += r.price; r.sum = state.sum }
  out: { type: output, inputs: [sum] }",
    ))
    .await
    .unwrap();
    assert_eq!(column(&out, "sum"), "0.10 0.30");
}

#[tokio::test]
async fn a_scan_rejects_a_key_beyond_its_cap_and_a_record_without_one() {
    let settings =
        "type: scan, by: [k], max_keys: 1, state: { n: 0 }, script: state.n += 1; r.n = state.n";
    let (out, bad) = through(settings, "[{ k: a }, { k: b }, { j: a }, { k: a }]").await.unwrap();
    assert_eq!(column(&out, "n"), "1 2");
    assert!(bad[0].contains("max_keys") && bad[1].contains("no field `k`"), "{bad:?}");
}

#[tokio::test]
async fn a_flat_map_sends_each_record_of_its_list() {
    let settings = "type: flat_map, script: 'r.tags.map(|tag| #{ tag: tag, id: r.id })'";
    let (out, bad) = through(settings, "[{ id: 1, tags: [a, b] }, { id: 2, tags: [] }, { id: 3 }]")
        .await
        .unwrap();
    assert_eq!(out, [r#"{"tag":"a","id":1}"#, r#"{"tag":"b","id":1}"#]);
    assert_eq!(column(&bad, "record"), r#"{"id":3}"#);
}

#[tokio::test]
async fn a_route_takes_the_first_branch_that_is_true() {
    for (port, expected) in [("large", "300"), ("any", "20"), ("rest", "1")] {
        let others = ["large", "any", "rest"].into_iter().filter(|other| *other != port);
        let others = others.map(|other| format!("it.{other}")).collect::<Vec<_>>().join(", ");
        let (out, bad) = run(&file(&format!(
            "
            source: {{ type: values, records: {ROUTES} }}
            it: {{ type: route, inputs: [source], branches: {{ large: r.n > 100, any: r.n > 1 }} }}
            out: {{ type: output, inputs: [it.{port}] }}
            others: {{ type: discard, inputs: [{others}] }}
            bad: {{ type: output, inputs: [it.errors] }}"
        )))
        .await
        .unwrap();
        assert_eq!((&*column(&out, "n"), bad.len()), (expected, 1));
    }
}

#[tokio::test]
async fn real_time_batches_keep_the_order_and_reject_as_a_map_does() {
    let settings = "type: map_realtime, script: r.n *= 2, batch_size: 3, batch_timeout: 1ms, deadline: 1h, \
                    threads: 2, server: { kind: sporadic, budget: 50ms, period: 100ms }";
    let (out, bad) = through(settings, ROUTES).await.unwrap();
    assert_eq!((&*column(&out, "n"), bad.len()), ("2 40 600", 1));
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused() {
    let realtime = "type: map_realtime, script: r.n = 1, batch_size: 2, batch_timeout: 1s";
    for (settings, why) in [
        ("type: route, branches: {}", "at least one branch"),
        ("type: route, branches: { errors: 'true' }", "cannot be named `errors`"),
        ("type: scan, script: r.n = 1, max_keys: 0", "at least 1"),
        ("type: map, script: r.n = state.n", "no variable `state`"),
        (&format!("{realtime}, overload: shed"), "needs a `deadline`"),
        (&format!("{realtime}, deadline: 1ms"), "shorter than the `deadline`"),
        (&format!("{realtime}, threads: 0"), "threads"),
        ("type: map_realtime, script: r.n = 1, batch_size: 0, batch_timeout: 1s", "batch_size"),
    ] {
        let error = through(settings, "[]").await.unwrap_err();
        assert!(error.contains(why), "{error}");
    }
}

on_two_workers! {
    async fn text_never_passes_for_a_number_in_a_sum_or_a_switch() {
        for script in ["r.n = r.n + 1;", "r.n += 1.5;", "let s = 0; s += r.n; r.s = s;", "for i in 0..1 { r.n = i + r.n; }"] {
            let (out, bad) = through(&format!("type: map, script: '{script}'"), "[{ n: '8' }]").await.unwrap();
            assert_eq!(out.len(), 0, "{script}");
            assert_mentions(&bad[0], &["cannot add text and a number", "line 1, column "]);
        }
        let switch = through("type: filter, when: 'switch r.n { 8 => true, _ => false }'", "[]").await;
        assert_mentions(switch.unwrap_err(), &["cannot use `switch`"]);
    }

    async fn what_closures_hold_counts_against_the_memory_limit() {
        for script in [
            r#"let f = Fn("a"); for i in 0..40 { f = f.curry(f); }"#,
            r#"let all = []; for i in 0..999 { let s = ""; s.pad(9000000, "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"); all.push(|| s); }"#,
        ] {
            let (_, bad) = through(&format!("type: map, script: '{script}'"), "[{}]").await.unwrap();
            assert_mentions(&bad[0], &["MiB"]);
        }
    }
}

/// A second `Add` for `String`, in any crate that is linked, would stop this compiling.
#[test]
fn a_program_with_scripts_can_still_add_a_borrowed_string_to_a_string() {
    let (left, right) = (String::from("tee"), String::from("join"));
    assert_eq!(left + &right, "teejoin");
}
