//! What large and wide records may cost, and what the stages of a file hold at an abort.

use crate::kit::*;

const MIB: usize = 1 << 20;

fn long(key: i64) -> Record {
    Record::from_iter([("key", Value::from(key)), ("text", "x".repeat(MIB).into())])
}

/// How many records go into the `input` stage `in` while nothing reads the `output` stage `out`.
async fn taken_in(
    settings: &str,
    stages: &str,
    make: impl Fn(i64) -> Record,
    most: i64,
) -> (i64, Live) {
    let text = format!(
        "version: 1\nsettings: {{ {settings} }}\nstages:
        in: {{ type: input }}
        {stages}
        out: {{ type: output, inputs: [it] }}"
    );
    let file = PipelineFile::parse("test.yaml", &text).unwrap();
    let mut loaded = Registry::new().load(&file).await.unwrap();
    let (sender, unread) = (loaded.sender("in").unwrap(), loaded.receiver("out").unwrap());
    let live = loaded.start().await.unwrap();
    let mut sent = 0;
    while sent < most && tokio::time::timeout(SECOND, sender.send(make(sent))).await.is_ok() {
        sent += 1;
    }
    tokio::time::sleep(SECOND).await;
    live.abort();
    drop(unread);
    (sent, live)
}

on_a_paused_clock! {
    async fn every_pipe_of_a_file_is_bounded_in_bytes() {
        let relay = "it: { type: relay, inputs: [in] }";
        assert_eq!(taken_in("", relay, long, 200).await.0, 4 + 4);
        assert_eq!(taken_in("capacity: 100000", relay, long, 200).await.0, 32 + 32);
        assert_eq!(taken_in("pipe_bytes: 1", relay, long, 200).await.0, 1 + 1);
        let narrow = |key| Record::from_iter([("key", key)]);
        assert_eq!(taken_in("", relay, narrow, 5000).await.0, 1024 + 1024);
        let long_name = |key| Record::from_iter([("x".repeat(MIB), key)]);
        assert_eq!(taken_in("", relay, long_name, 200).await.0, 4 + 4);
    }

    async fn the_pipes_inside_a_stage_type_are_bounded_too() {
        for (stage, most) in [
            ("type: unique, by: [key]", 20),
            ("type: batch, size: 2", 30),
            ("type: map, script: r.n = 1, replicas: { count: 3 }", 90),
            ("type: fill_missing, field: key, method: previous", 20),
            ("type: window, size: 1, fields: { all: collect(text) }", 30),
            ("type: delay, duration: 1h", 140),
            ("type: delay, duration: 1h, max_bytes: 5000000", 10),
            ("type: map_realtime, script: r.n = 1, batch_size: 4, batch_timeout: 1ms", 160),
        ] {
            let (sent, _) = taken_in("", &format!("it: {{ inputs: [in], {stage} }}"), long, 200).await;
            assert!(sent <= most, "{stage} took {sent}");
        }
    }

    async fn a_slice_ends_at_the_record_that_fills_the_pipe() {
        let stages = "it: { type: explode, inputs: [in], field: list }";
        let make = |key| match key {
            ..600 => Record::from_iter([("list", Vec::<Value>::new())]),
            _ => Record::from_iter([("list", Value::from(vec![Value::Null; 900])), ("text", "x".repeat(MIB).into())]),
        };
        let (_, live) = taken_in("", stages, make, 601).await;
        live.wait().await.unwrap_err();
        let summary = live.summary();
        let copies = summary.stages().iter().find(|stage| stage.name().contains("flatten"));
        assert_eq!(copies.unwrap().items_out(), 4);
    }

    async fn a_stage_that_an_edit_adds_is_bounded() {
        let before = "
            in: { type: input }
            out: { type: output, inputs: [in] }";
        let after = "
            in: { type: input }
            it: { type: dedup, inputs: [in], by: [key] }
            out: { type: output, inputs: [it] }";
        let mut loaded = Registry::new().load(&file(before)).await.unwrap();
        let (sender, _unread) = (loaded.sender("in").unwrap(), loaded.receiver("out").unwrap());
        let live = loaded.start().await.unwrap();
        live.apply(&file(after), SECOND).await.unwrap();
        let mut sent = 0;
        while sent < 99 && tokio::time::timeout(SECOND, sender.send(long(sent))).await.is_ok() {
            sent += 1;
        }
        assert_eq!(sent, 2 * 4);
    }

    async fn the_bound_gives_way_where_it_would_deadlock_even_beside_a_timer() {
        for branch in ["type: relay", "type: idle_timeout, timeout: 1h"] {
            let stages = format!("
                one: {{ type: values, records: [{{ text: {} }}] }}
                many: {{ type: repeat, inputs: [one], times: 300 }}
                branch: {{ inputs: [many], {branch} }}
                last: {{ type: aggregate, inputs: [branch], fields: {{ n: count() }} }}
                both: {{ type: concat, inputs: {{ first: [last], second: [many] }} }}
                count: {{ type: aggregate, inputs: [both], fields: {{ n: count() }} }}
                out: {{ type: output, inputs: [count] }}", "x".repeat(100_000));
            assert_eq!(run(&file(&stages)).await.unwrap().0, [r#"{"n":301}"#]);
        }
    }

    async fn what_the_stages_of_a_file_hold_counts_as_undelivered() {
        for stage in [
            "type: sort, by: [key]",
            "type: batch, size: 99",
            "type: aggregate, fields: { n: count() }",
            "type: window, size: 99, fields: { n: count() }",
            "type: delay, duration: 1h",
            "type: resample, field: key, time: { field: at, format: epoch_seconds }, period: 1h",
        ] {
            let make = |key| Record::from_iter([("key", key), ("at", key)]);
            let (_, live) = taken_in("", &format!("it: {{ inputs: [in], {stage} }}"), make, 7).await;
            assert_eq!(live.wait().await.unwrap_err().undelivered(), 7, "{stage}");
        }
        let stage = "it: { inputs: [in], type: fill_missing, field: key, method: linear }";
        let make = |key| Record::from_iter([("key", (key == 0).then_some(1))]);
        assert_eq!(taken_in("", stage, make, 7).await.1.wait().await.unwrap_err().undelivered(), 6);
    }
}

/// Work that is quadratic in so many columns outlasts the watchdog.
const COLUMNS: usize = 60_000;

fn each_column(order: impl Iterator<Item = usize>, spell: impl Fn(usize) -> String) -> String {
    order.map(spell).collect::<Vec<_>>().join(", ")
}

async fn assert_wide(stage: &str, input: Record, expected: &Record) {
    let file = file(&format!(
        "
        in: {{ type: input }}
        it: {{ inputs: [in], {stage} }}
        out: {{ type: output, inputs: [it] }}"
    ));
    let mut loaded = Registry::new().load(&file).await.unwrap();
    let (sender, mut out) = (loaded.sender("in").unwrap(), loaded.receiver("out").unwrap());
    let _live = loaded.start().await.unwrap();
    sender.send(input).await.unwrap();
    assert!(out.recv().await.as_ref() == Some(expected), "{}", &stage[..20]);
}

fn wide(prefix: &str, order: impl Iterator<Item = usize>) -> Record {
    order.map(|n| (format!("{prefix}{n}"), n as i64)).collect()
}

on_two_workers! {
    async fn select_and_drop_fields_take_wide_records() {
        let odd = || (0..COLUMNS).rev().filter(|n| n % 2 == 1);
        let names = each_column(odd(), |n| format!("c{n}"));
        let all = wide("c", 0..COLUMNS);
        assert_wide(&format!("type: select, fields: [{names}]"), all.clone(), &wide("c", odd())).await;
        let even = wide("c", (0..COLUMNS).step_by(2));
        assert_wide(&format!("type: drop_fields, fields: [{names}]"), all, &even).await;
    }

    async fn set_adds_a_great_many_fields() {
        let fields = each_column(0..COLUMNS, |n| format!("c{n}: {n}"));
        assert_wide(&format!("type: set, fields: {{ {fields} }}"), Record::new(), &wide("c", 0..COLUMNS)).await;
    }

    async fn a_script_renames_each_field_of_a_wide_record() {
        let script = "type: map, script: 'for k in r.keys() { r[`x${k}`] = r.remove(k) }'";
        assert_wide(script, wide("c", 0..10_000), &wide("xc", 0..10_000)).await;
    }

    async fn wide_csv_is_typed_kept_and_written_in_another_order() {
        let folder = tempfile::tempdir().unwrap();
        let [from, to] = ["in.csv", "out.csv"].map(|name| folder.path().join(name));
        let table = |order: Vec<usize>, letter| {
            let header = each_column(order.iter().copied(), |n| format!("{letter}{n}"));
            format!("{header}\n{}\n", each_column(order.into_iter(), |n| n.to_string())).replace(' ', "")
        };
        std::fs::write(&from, table((0..COLUMNS).collect(), 'C')).unwrap();
        let backwards = each_column((0..COLUMNS).rev(), |n| format!("c{n}"));
        let shuffled: Vec<_> = (0..COLUMNS).map(|n| n * 7 % COLUMNS).collect();
        let columns = each_column(shuffled.iter().copied(), |n| format!("c{n}"));
        let types = each_column(0..COLUMNS, |n| format!("c{n}: int"));
        let stages = format!("
            read: {{ type: read_csv, path: {from:?}, types: {{ {types} }}, keep: [{backwards}] }}
            write: {{ type: write_csv, inputs: [read], path: {to:?}, columns: [{columns}] }}");
        run(&file(&stages)).await.unwrap();
        assert!(std::fs::read_to_string(&to).unwrap() == table(shuffled, 'c'));
    }
}

#[test]
fn a_wide_record_finds_its_fields_after_each_change() {
    let (mut record, mut field) = (wide("c", 0..2000), teejoin::record::Field::new("c7"));
    assert_eq!(field.remove(&mut record), Some(7.into()));
    assert_eq!((field.get(&record), record.names().position("c8")), (None, Some(7)));
    field.set(&mut record, true.into());
    assert_eq!((field.position(&record), record.get("c1999")), (Some(1999), Some(&1999.into())));
}
