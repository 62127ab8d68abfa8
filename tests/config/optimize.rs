//! The optimiser's rules, one by one.

use crate::optimize_kit::*;

const DEAR: (&str, &str) = ("dear", "type: map, script: 'r.y = r.x * 2'");
const SURE: (&str, &str) = ("dear", "type: map, script: 'r.y = 2'");
const RARE: (&str, &str) = ("rare", "type: filter, when: r.n > 1");
const ONLY_N: (&str, &str) = ("pick", "type: select, fields: [n]");
const FIGURES: &[(&str, u64, u64)] = &[("dear", 500, 1000), ("rare", 10, 100)];

/// Also holds the plan to the file's results.
async fn optimized(file: &PipelineFile) -> Plan {
    let plan = guided(file, FIGURES).await.optimize(file).await.unwrap();
    assert_eq!(run(plan.file()).await.unwrap(), run(file).await.unwrap(), "{}", plan.file());
    plan
}

#[tokio::test]
async fn a_filter_moves_ahead_of_a_map_that_does_not_write_what_it_reads() {
    let plan = optimized(&line(&[SURE, RARE])).await;
    assert_eq!(order(&plan), "rare dear");
    assert_mentions(
        &plan.changes()[0],
        &["moved `rare` ahead of `dear`", "90%", "about 88% less work"],
    );
    for writer in ["type: map, script: r.n += 1", "type: set, fields: { n: 5 }"] {
        assert_eq!(order(&optimized(&line(&[("dear", writer), RARE])).await), "dear rare");
    }
}

#[tokio::test]
async fn a_filter_takes_no_record_from_a_map_that_would_fail_on_it() {
    let mut file = line(&[DEAR, RARE]);
    let plan = optimized(&file).await;
    assert_eq!(order(&plan), "rare_early dear rare");
    assert_mentions(
        setting(&plan, "rare_early", "when"),
        &[r#"(r.n > 1) || !(type_of(r["x"]) == "i64""#],
    );
    for (bad, why) in [
        (r#"{"n":0}"#, "no field `x`"),
        (r#"{"n":0,"x":null}"#, "no function or operator"),
        (r#"{"n":0,"x":9223372036854775807}"#, "overflow"),
    ] {
        file.set(&["stages", "source", "records"], [record(bad)]).unwrap();
        let plan = guided(&file, FIGURES).await.optimize(&file).await.unwrap();
        assert_mentions(run(plan.file()).await.unwrap_err(), &["dear", why]);
    }
    let unproven = ("dear", "type: map, script: r.y = 1 / r.x");
    assert_eq!(order(&optimized(&line(&[unproven, RARE])).await), "dear rare");
}

#[tokio::test]
async fn no_filter_moves_without_a_profile() {
    let file = line(&[DEAR, RARE]);
    assert_eq!(unguided(&file).await.file().to_string(), file.to_string());
}

#[tokio::test]
async fn a_filter_crosses_a_select_only_if_that_keeps_its_fields() {
    let select = ("dear", ONLY_N.1);
    assert_eq!(order(&optimized(&line(&[select, RARE])).await), "rare_early dear rare");
    let lacks_x = ("rare", r#"type: filter, when: '!("x" in r)'"#);
    assert_eq!(order(&optimized(&line(&[select, lacks_x])).await), "dear rare");
}

#[tokio::test]
async fn a_guard_stays_ahead_of_the_filter_that_it_guards() {
    let stages =
        [("dear", "type: filter, when: r.n != 0"), ("rare", "type: filter, when: 10 / r.n > 1")];
    let plan = optimized(&line(&stages)).await;
    assert_eq!(order(&plan), "dear");
    assert_eq!(setting(&plan, "dear", "when"), "(r.n != 0) && (10 / r.n > 1)");
}

#[tokio::test]
async fn across_a_filter_goes_a_copy_that_cannot_fail_even_if_the_filter_skips() {
    let guard = ("dear", "type: filter, when: r.x == 7");
    let plan = optimized(&line(&[guard, ("rare", "type: filter, when: 10 / r.n > 1")])).await;
    assert_eq!(order(&plan), "rare_early dear");
    assert_eq!(setting(&plan, "rare_early", "keep_on_error"), "true");
    let skipping = ("rare", "type: filter, when: 10 / r.n > 1, on_error: skip");
    assert_eq!(order(&optimized(&line(&[guard, skipping])).await), "rare_early dear rare");
}

#[tokio::test]
async fn a_filter_whose_errors_are_read_stays_and_is_copied() {
    let file = line(&[DEAR, ("rare", "type: filter, when: 10 / r.n > 1")]);
    let plan = optimized(&with(&file, "  bad: { type: output, inputs: [rare.errors] }")).await;
    assert_eq!(order(&plan), "rare_early dear rare");
    assert_eq!(run(plan.file()).await.unwrap().1.len(), 1);
}

#[tokio::test]
async fn nothing_crosses_a_barrier() {
    for barrier in [
        "type: enumerate",
        "type: take, count: 5",
        "type: convert, types: { x: float }",
        "type: map, script: 'for i in 0..2 { r.x += i }'",
        "type: map, script: r.y = 1, placement: thread",
        "type: set, fields: { y: '${UNSET_Y:-1}' }",
    ] {
        assert_eq!(
            order(&optimized(&line(&[("dear", barrier), RARE])).await),
            "dear rare",
            "{barrier}"
        );
    }
    for reader in [
        "  bad: { type: output, inputs: [dear.errors] }",
        "  other: { type: discard, inputs: [dear] }",
        "tests: [{ name: it doubles, expect: { dear: [] } }]",
    ] {
        assert_eq!(
            order(&optimized(&with(&line(&[DEAR, RARE]), reader)).await),
            "dear rare",
            "{reader}"
        );
    }
}

#[tokio::test]
async fn a_map_that_nothing_reads_is_removed_unless_it_may_fail_or_all_fields_are_needed() {
    let set = ("tag", "type: set, fields: { tag: a }");
    assert_eq!(order(&optimized(&line(&[SURE, set, ONLY_N])).await), "pick");
    assert_eq!(order(&optimized(&line(&[SURE, set])).await), "dear tag");
    for check in [
        DEAR.1,
        "type: map, script: r.y = r.x",
        "type: map, script: r.y = 1 / r.n, on_error: skip",
        "type: drop_fields, fields: [x]",
        "type: rename, fields: { x: y }",
    ] {
        assert_eq!(order(&optimized(&line(&[("dear", check), ONLY_N])).await), "dear pick");
    }
}

#[tokio::test]
async fn no_stage_is_removed_between_a_fork_and_a_join() {
    let plan = unguided(&file(
        "
  source: { type: values, records: [{ n: 1 }] }
  dead: { type: map, inputs: [source], script: r.y = 1 }
  pick: { type: select, inputs: [source, dead], fields: [n] }
  out: { type: output, inputs: [pick] }",
    ))
    .await;
    assert_eq!(plan.changes(), []);
}

#[tokio::test]
async fn adjacent_maps_become_one_whose_variables_stay_apart() {
    let stages = [
        ("a", "type: map, script: 'let r = 1;'"),
        ("b", "type: map, script: 'r.y = 1 // one'"),
        DEAR,
    ];
    assert_eq!(order(&optimized(&line(&stages)).await), "a");
}

#[tokio::test]
async fn maps_stay_apart_if_one_script_would_mean_something_else() {
    for first in [
        "type: map, script: 'if r.n == 0 { return; } r.z = 1'",
        "type: map, script: 'r.z = #{ b: 1, a: 2 }'",
        "type: map, script: r.z = 1 / r.n, on_error: skip",
    ] {
        let second = ("b", "type: map, script: 'r.y = #{ a: 1, b: 2 }'");
        assert_eq!(order(&optimized(&line(&[("a", first), second])).await), "a b", "{first}");
    }
}

fn reading(reader: &str, script: &str) -> PipelineFile {
    file(&format!(
        "
  source: {{ {reader} }}
  shape: {{ type: map, inputs: [source], script: '{script}' }}
  sum: {{ type: aggregate, inputs: [shape], by: [town], fields: {{ all: sum(twice) }} }}
  out: {{ type: output, inputs: [sum] }}"
    ))
}

#[tokio::test]
async fn a_reader_keeps_only_the_fields_that_are_read() {
    let reader = "type: read_jsonl, path: '${UNSET_INPUT}'";
    let plan = unguided(&reading(reader, "r.twice = r.n * 2; r.loud = r.note.to_upper();")).await;
    assert_eq!(setting(&plan, "source", "keep"), r#"["n","note","town"]"#);
    assert_eq!(setting(&plan, "source", "path"), "${UNSET_INPUT}");
    assert_eq!(unguided(&reading(reader, "r.twice = r.len()")).await.changes(), []);
}

#[tokio::test]
async fn a_reader_that_keeps_fewer_fields_fails_just_where_it_did() {
    let data = tempfile::NamedTempFile::new().unwrap();
    let reader = format!("type: read_csv, path: '{}', types: {{ n: int }}", data.path().display());
    let file = reading(&reader, r#"r.twice = if "bonus" in r { r.bonus.len() } else { r.n };"#);
    let plan = unguided(&file).await;
    assert_eq!(setting(&plan, "source", "keep"), r#"["bonus","n","town"]"#);
    let late_value = format!("town,n,\n{}Oslo,2,x\n", "Oslo,2,\n".repeat(5000));
    for (text, succeeds) in [
        ("town,n\nOslo,2\n", true),
        ("n\n2\n", false),
        ("town,n,note\nOslo, 2, cold\n", false),
        (&late_value, false),
    ] {
        std::fs::write(&data, text).unwrap();
        let plain = run(&file).await.ok();
        assert_eq!(plain.is_some(), succeeds, "{text:.30}");
        assert_eq!(run(plan.file()).await.ok(), plain, "{text:.30}");
    }
}

#[tokio::test]
async fn an_empty_result_keeps_its_header() {
    let dir = tempfile::tempdir().unwrap();
    let (input, output) = (dir.path().join("in.csv"), dir.path().join("out.csv"));
    std::fs::write(&input, "n,x,unread\n1,2,3\n").unwrap();
    let mut file = file(&format!(
        "
  source: {{ type: read_csv, path: '{}', types: {{ n: int, x: int }} }}
  dead: {{ type: set, inputs: [source], fields: {{ tag: a }} }}
  dear: {{ type: map, inputs: [dead], script: r.y = r.x * 2 }}
  rare: {{ type: filter, inputs: [dear], when: r.n > 1 }}
  pick: {{ type: select, inputs: [rare], fields: [y, n] }}
  more: {{ type: map, inputs: [pick], script: r.a = 1 }}
  most: {{ type: map, inputs: [more], script: r.b = 2 }}
  write: {{ type: write_csv, inputs: [most], path: '{}' }}",
        input.display(),
        dir.path().join("profiled.csv").display()
    ));
    let optimizer = guided(&file, FIGURES).await;
    file.set(&["stages", "write", "path"], &output).unwrap();
    let plan = optimizer.optimize(&file).await.unwrap();
    assert_eq!(plan.changes().len(), 4, "{}", plan.file());
    run(plan.file()).await.unwrap();
    assert_eq!(std::fs::read_to_string(&output).unwrap(), "y,n,a,b\n");
}

#[tokio::test]
async fn a_csv_header_is_spelt_as_it_was_when_the_script_that_named_it_has_gone() {
    let data = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&data, "TOWN,N,NOTE\nOslo,2,cold\n").unwrap();
    let reader = format!("type: read_csv, path: '{}', types: {{ n: int }}", data.path().display());
    let file = file(&format!(
        "
  source: {{ {reader} }}
  dead: {{ type: map, inputs: [source], script: r.note = 1 }}
  pick: {{ type: select, inputs: [dead], fields: [n] }}
  out: {{ type: output, inputs: [pick] }}
  bad: {{ type: output, inputs: [source] }}"
    ));
    assert_mentions(optimized(&file).await.file(), &["x-spellings:\n  fields: [note]"]);
}

#[tokio::test]
async fn a_csv_reader_is_given_no_name_that_would_change_its_header() {
    let plan = unguided(&reading("type: read_csv, path: a.csv", "r.twice = r.get(\"n\")")).await;
    assert_eq!(setting(&plan, "source", "keep"), "");
}

#[tokio::test]
async fn a_dear_stateless_stage_gets_ordered_replicas_if_there_are_cores() {
    let replicas = async |stage: &str, tune: fn(Optimizer) -> Optimizer| {
        let file = line(&[("dear", stage)]);
        let plan =
            tune(guided(&file, &[("dear", 5000, 1000)]).await).optimize(&file).await.unwrap();
        assert_eq!(run(plan.file()).await, run(&file).await);
        setting(&plan, "dear", "replicas")
    };
    let looping = "type: map, script: 'for i in 0..2 { r.x += i }'";
    assert_eq!(replicas(DEAR.1, |it| it.cores(4)).await, r#"{"count":4}"#);
    assert_eq!(replicas(looping, Optimizer::for_compiling).await, r#"{"count":2}"#);
    assert_eq!(replicas(DEAR.1, Optimizer::for_compiling).await, "");
    assert_eq!(replicas(DEAR.1, |it| it.cores(1)).await, "");
    for stage in
        ["type: map, script: print(r.n)", "type: convert, types: { x: int }", "type: unique"]
    {
        assert_eq!(replicas(stage, |it| it).await, "", "{stage}");
    }
}

#[tokio::test]
async fn one_core_fuses_everything_and_large_records_get_short_pipes() {
    let file = line(&[]);
    let mut profile = blank_profile(&file).await;
    profile["stages"][0]["bytes_per_record"] = 100_000.into();
    let optimizer = Optimizer::new(&Registry::new()).profile(read_back(&profile).unwrap());
    let plan = optimizer.cores(1).optimize(&file).await.unwrap();
    assert_eq!(plan.file().get(&["settings", "fusion"]), Some("always".into()));
    assert_eq!(setting(&plan, "source", "capacity"), "32");
}

#[tokio::test]
async fn comments_and_the_order_of_entries_survive() {
    let text = |dear, rare, out| {
        file(&format!(
            "
  source: {{ type: values, records: [] }}
  # Doubles.
  dear:
    type: map
    inputs: [{dear}] # first
    script: r.y = 2
  rare:
    type: filter
    inputs: [{rare}]
    when: r.n > 1 # few
  out: {{ type: output, inputs: [{out}] }}"
        ))
    };
    let plan = optimized(&text("source", "dear", "rare.out")).await;
    assert_eq!(plan.file().to_string(), text("rare", "source", "dear").to_string());
}
