//! Stores, checkpoints, queues, topics and variables.

use teejoin::messaging::{Codec, Options, Store};
use teejoin::shared::{Map, Shared};
use teejoin::{Checkpoint, SavedState};
use tempfile::TempDir;

use crate::kit::*;

/// `sections` are on line 2, or begin there.
fn with(sections: &str, stages: &str) -> PipelineFile {
    PipelineFile::parse("test.yaml", &format!("version: 1\n{sections}\nstages:{stages}\n")).unwrap()
}

fn disk(folder: &TempDir) -> String {
    format!("stores: {{ disk: {{ sqlite: {:?} }} }}", folder.path().join("store"))
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn states(live: &Live) -> Vec<String> {
    live.variables()
        .iter()
        .map(|it| format!("{} {} {}", it.kind(), it.name(), it.value()))
        .collect()
}

const TICKS: &str = "
    source: { type: input }
    out: { type: output, inputs: [source] }";

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct NoSettings {}

/// Numbers records across runs, and adds what the variable `names` has for that number.
#[derive(Stage, Default)]
#[stage(on_checkpoint = save, on_restore = restore)]
struct Number {
    #[input(on_record)]
    input: Input<Record>,
    #[output]
    out: Output<Record>,
    #[shared]
    names: Shared<Map<String, Value>>,
    seen: u64,
}

impl Number {
    fn on_record(&mut self, mut record: Record) -> StageResult {
        self.seen += 1;
        record.set("name", self.names.peek().get(&self.seen.to_string()).cloned());
        self.out.emit(record);
        Ok(())
    }

    fn save(&mut self, checkpoint: &mut Checkpoint) -> StageResult {
        checkpoint.save(&self.seen)
    }

    fn restore(&mut self, saved: &SavedState) -> StageResult {
        self.seen = saved.read()?;
        Ok(())
    }
}

on_two_workers! {
    async fn a_queue_keeps_records_between_runs_and_what_is_no_record_goes_to_errors() {
        let folder = TempDir::new().unwrap();
        let writing = with(&disk(&folder), "
            source: { type: values, records: [{ to: a, n: 1 }, { n: 2 }, { to: b, n: 3 }] }
            put: { type: write_queue, inputs: [source], store: disk, queue: jobs, subject_from: to }
            bad: { type: output, inputs: [put.errors] }");
        Registry::new().check(&writing).await.unwrap();
        assert!(!folder.path().join("store").exists());
        assert_mentions(&run(&writing).await.unwrap().1[0], &["no field `to`", r#""record":{"n":2}"#]);

        let store = Store::sqlite(folder.path().join("store")).await.unwrap();
        let raw = store.queue_with("jobs", Options::with_codec(Codec::bytes())).await.unwrap();
        raw.send(&b"[7]".to_vec()).await.unwrap();
        let reading = with(&disk(&folder), "
            take: { type: read_queue, store: disk, queue: jobs, until_empty: true }
            out: { type: output, inputs: [take] }
            bad: { type: output, inputs: [take.errors] }");
        let (out, bad) = run(&reading).await.unwrap();
        assert_eq!(out, [r#"{"to":"a","n":1}"#, r#"{"to":"b","n":3}"#]);
        assert_mentions(&bad[0], &[r#""stage":"take""#, "no JSON object", r#""record":"[7]""#]);
        assert_eq!(raw.backlog().await.unwrap(), 0);
    }

    async fn each_subscriber_of_a_topic_gets_what_fits_its_subject() {
        let file = with("stores: { here: memory }", "
            source: { type: values, records: [{ to: a.x }, { to: b.x }, { to: a.y }] }
            put: { type: write_topic, inputs: [source], store: here, topic: news, subject_from: to }
            a: { type: read_topic, store: here, topic: news, subject: a.* }
            all: { type: read_topic, store: here, topic: news }
            some: { type: output, inputs: [a] }
            every: { type: output, inputs: [all] }");
        let mut loaded = Registry::new().load(&file).await.unwrap();
        let [mut some, mut every] = ["some", "every"].map(|name| loaded.receiver(name).unwrap());
        let _live = loaded.start().await.unwrap();
        let some: Vec<_> = (&mut some).take(2).collect().await;
        assert_eq!(some, [record(r#"{"to":"a.x"}"#), record(r#"{"to":"a.y"}"#)]);
        assert_eq!((&mut every).take(3).count().await, 3);
    }

    async fn a_run_resumes_from_its_checkpoints_and_finds_its_eternal_variables() {
        let folder = TempDir::new().unwrap();
        let sections = disk(&folder) + "
checkpoints: { store: disk, name: numbering }
variables:
  names: { type: map, initial: { 1: one, 2: two } }
  total: { type: counter, initial: 10, mutable: true, eternal: true, store: disk }";
        let file = with(&sections, "
            source: { type: values, records: [{}] }
            number: { type: number, inputs: [source] }
            add: { type: update_variable, inputs: [number], variable: total }
            get: { type: get_variable, inputs: [add], variable: total }
            out: { type: output, inputs: [get] }");
        let registry = Registry::new().with("number", |_: &NoSettings| Number::default());
        for expected in [r#"{"name":"one","total":11}"#, r#"{"name":"two","total":12}"#] {
            assert_eq!(run_with(&registry, &file).await.unwrap().0, [expected]);
        }
    }

    async fn every_type_of_variable_is_updated_and_read_by_key() {
        let sections = "variables:
  last: { mutable: true }
  sum: { type: counter, mutable: true }
  table: { type: map, initial: { z: 0 }, mutable: true }
  seen: { type: set, initial: [10, 1], mutable: true }
  log: { type: list, mutable: true }";
        let file = with(sections, "
            source: { type: values, records: [{ k: a, n: 1 }, { k: 7, n: 2 }] }
            last: { type: update_variable, inputs: [source], variable: last, value_from: k }
            sum: { type: update_variable, inputs: [last], variable: sum, value_from: n }
            table: { type: update_variable, inputs: [sum], variable: table, key_from: k, value_from: n }
            seen: { type: update_variable, inputs: [table], variable: seen, value_from: n }
            log: { type: update_variable, inputs: [seen], variable: log, value_from: k }");
        let live = Registry::new().load(&file).await.unwrap().start().await.unwrap();
        live.wait().await.unwrap();
        let table = r#"map table {"7":2,"a":1,"z":0}"#;
        let expected = ["value last 7", "counter sum 3", table, "set seen [1,2,10]", r#"list log ["a",7]"#];
        assert_eq!(states(&live), expected);

        let (out, bad) = run(&with(sections, "
            source: { type: values, records: [{ k: z }, { k: 10 }, { k: [] }] }
            table: { type: get_variable, inputs: [source], variable: table, key_from: k }
            seen: { type: get_variable, inputs: [table], variable: seen, key_from: k, into: known }
            out: { type: output, inputs: [seen] }
            bad: { type: output, inputs: [table.errors] }")).await.unwrap();
        assert_eq!(out, [r#"{"k":"z","table":0,"known":false}"#, r#"{"k":10,"table":null,"known":true}"#]);
        assert_mentions(&bad[0], &["`k` must be text, a finite number, a date or a bool, not list"]);
    }

    async fn equal_numbers_are_one_key_of_a_map_and_of_a_set_in_groups() {
        let sections = "stores: { here: memory }
variables:
  table: { type: map, initial: { '1': one, '2.5': more } }
  seen: { type: set, initial: [1.0, 2.50, 100], mutable: true, store: here, run: x, groups: 16 }";
        let (out, _) = run(&with(sections, "
            source: { type: values, records: [{ k: 1 }, { k: 1.00 }, { k: 2.500 }, { k: 100.0 }] }
            table: { type: get_variable, inputs: [source], variable: table, key_from: k }
            rest: { type: drop_fields, inputs: [table], fields: [k] }
            out: { type: output, inputs: [rest] }")).await.unwrap();
        assert_eq!(out, [r#""one""#, r#""one""#, r#""more""#, "null"].map(|it| format!(r#"{{"table":{it}}}"#)));

        let file = with(sections, "
            source: { type: values, records: [{ k: 1 }, { k: 2.5 }, { k: 100.00 }] }
            seen: { type: get_variable, inputs: [source], variable: seen, key_from: k }
            found: { type: filter, inputs: [seen], when: r.seen }
            forget: { type: update_variable, inputs: [found], variable: seen, op: remove, value_from: k }");
        let live = Registry::new().load(&file).await.unwrap().start().await.unwrap();
        live.wait().await.unwrap();
        assert_eq!(states(&live)[1], "set seen []");
    }

    async fn a_variable_that_is_set_from_outside_reaches_its_watchers() {
        let file = with("stores: { here: memory }
variables:
  limit: { initial: 5, mutable: true }
  fixed: { initial: 1 }
  table: { type: map, initial: { a: 1, b: 2 }, mutable: true, store: here, run: x, groups: 2 }", "
            watch: { type: watch_variable, variable: limit }
            out: { type: output, inputs: [watch] }");
        let mut loaded = Registry::new().load(&file).await.unwrap();
        let mut out = loaded.receiver("out").unwrap();
        let live = loaded.start().await.unwrap();
        assert_eq!(out.recv().await, Some(record(r#"{"limit":5}"#)));
        live.set_variable("limit", 6.into()).await.unwrap();
        assert_eq!(out.recv().await, Some(record(r#"{"limit":6}"#)));
        live.set_variable("table", json(r#"{"b":3,"c":4}"#)).await.unwrap();
        assert_eq!(states(&live)[2], r#"map table {"b":3,"c":4}"#);
        for (name, why) in [("fixed", "is constant"), ("table", "not int"), ("limt", "mean `limit`")] {
            assert_mentions(live.set_variable(name, 2.into()).await.unwrap_err(), &[why]);
        }
    }

    async fn an_edit_may_add_stores_and_variables_but_not_change_or_remove_them() {
        let version = |stores: &str, variables: &str| {
            with(&format!("stores: {{ {stores} }}\nvariables: {{ {variables} }}"), TICKS)
        };
        let first = version("a: memory", "x: { mutable: true }");
        let mut loaded = Registry::new().load(&first).await.unwrap();
        let _ends = (loaded.sender("source").unwrap(), loaded.receiver("out").unwrap());
        let live = loaded.start().await.unwrap();
        live.set_variable("x", 1.into()).await.unwrap();
        let (stores, variables) = ("a: memory, b: memory", "x: { mutable: true }, y: { initial: 2, store: b, run: r }");
        live.apply(&version(stores, variables), SECOND).await.unwrap();
        let mut saving = version(stores, variables);
        saving.set(&["checkpoints", "name"], "late").unwrap();
        for (file, why) in [
            (version(stores, "x: { mutable: true }, y: {}"), "variable `y` cannot change"),
            (version("b: memory", variables), "store `a` cannot be removed"),
            (version("a: { sqlite: file }, b: memory", variables), "store `a` cannot change"),
            (saving, "`checkpoints` cannot change"),
        ] {
            assert_mentions(live.apply(&file, SECOND).await.unwrap_err(), &[why]);
        }
        assert_eq!(states(&live), ["value x 1", "value y 2"]);
    }

    async fn a_check_finds_bad_declarations_and_references() {
        for (sections, why) in [
            ("stores: { a: memry }", "mean `memory`"),
            ("checkpoints: { name: n, store: a }", "in the section `stores`"),
            ("variables: { x: { type: counter, initial: many } }", "not text"),
            ("variables: { x: { eternal: true, run: r } }", "one of the two"),
            ("variables: { x: { groups: 2 } }", "only a map or a set"),
            ("variables: { a.b: {} }", "none of `.`"),
        ] {
            assert_mentions(refusal(&with(sections, TICKS)).await, &[why, "test.yaml:2:"]);
        }
        let sections = "stores: { disk: memory }\nvariables: { limit: {}, all: { type: set, mutable: true } }";
        for (settings, why) in [
            ("write_queue, store: dsik, queue: q", "mean `disk`"),
            ("write_queue, store: disk, queue: a b", "ASCII letters"),
            ("get_variable, variable: limt", "mean `limit`"),
            ("get_variable, variable: limit, key_from: k", "has no keys"),
            ("update_variable, variable: limit, value_from: v", "is constant"),
            ("update_variable, variable: all, op: set, value_from: v", "`add` or `remove`"),
        ] {
            let stages = format!("{TICKS}\n    it: {{ inputs: [source], type: {settings} }}");
            assert_mentions(refusal(&with(sections, &stages)).await, &[why, "test.yaml:7:"]);
        }
    }

    async fn an_error_quotes_no_password_from_the_file() {
        for secret in [
            "url: 'nats://me:hüsh@host'",
            "url: host=h password=hüsh",
            "properties: { sasl.password: hüsh }",
            "headers: { Authorization: \"Bearer hüsh\" }",
        ] {
            let text = refusal(&file(&format!("\n  it: {{ type: no, {secret} }}"))).await;
            assert!(text.contains("*****") && !text.contains("hüsh"), "{text}");
        }
    }
}
