//! Stage types that are defined as the stock ones are, through the public API alone.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use schemars::JsonSchema;
use serde::Deserialize;
use teejoin::config::compiled::Stages;
use teejoin::config::{
    Build, Effects, FieldRule, LoadOptions, Problem, Rejected, Resources, StageType,
};
use teejoin::record::Text;

use crate::kit::*;

/// Numbers the records of each key in `seen`.
#[derive(Deserialize, JsonSchema)]
struct Tally {
    /// The one field that is the key.
    by: Vec<Text>,
}

impl StageType for Tally {
    fn keys(&self) -> Option<&[Text]> {
        Some(&self.by)
    }

    fn effects(&self) -> Effects {
        Effects::reading(&self.by).writing(["seen"])
    }

    fn output_fields(&self) -> FieldRule {
        FieldRule::adding(["seen"])
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let [field] = &self.by[..] else {
            return Err(
                Problem::of_setting("by", "it takes one field").with_help("remove the rest")
            );
        };
        let (field, share) = (field.clone(), cx.key_share());
        let mut counts = std::collections::HashMap::<String, i64>::new();
        cx.transform(move |mut record, out| {
            let Some(key) = record.get(&field) else { return Err(Rejected::new("no key", record)) };
            assert!(share.has(&[field.as_str().into()], std::slice::from_ref(key)));
            let count = counts.entry(key.to_string()).or_default();
            *count += 1;
            record.set("seen", *count);
            out.emit(record);
            Ok(())
        });
        Ok(())
    }
}

/// Adds to `n`, and notes in `passes` how many stages have had to.
#[derive(Deserialize, JsonSchema)]
struct Plus {
    amount: i64,
}

impl StageType for Plus {
    fn absorb(&mut self, next: &Self) -> bool {
        let is_small = next.amount < 100;
        self.amount += if is_small { next.amount } else { 0 };
        is_small
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let amount = self.amount;
        cx.transform(move |mut record, out| {
            for (name, more) in [("n", amount), ("passes", 1)] {
                record.set(name, record.get(name).and_then(Value::as_int).unwrap_or(0) + more);
            }
            out.emit(record);
            Ok(())
        });
        Ok(())
    }
}

/// Emits what it has been told by connecting.
#[derive(Deserialize, JsonSchema)]
struct Greeting {
    #[serde(skip)]
    heard: Option<Record>,
}

impl StageType for Greeting {
    const INPUTS: &[&str] = &[];
    const CONNECTS: bool = true;

    async fn connect(&mut self, _: &Resources) -> Result<(), Problem> {
        CONNECTIONS.fetch_add(1, Relaxed);
        self.heard = Some(record(r#"{"hello":1}"#));
        Ok(())
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let heard = self.heard.clone().ok_or_else(|| Problem::new("it is not connected"))?;
        cx.output(cx.pipeline().iter([heard]));
        Ok(())
    }
}

static CONNECTIONS: AtomicUsize = AtomicUsize::new(0);
static BUILDS: AtomicUsize = AtomicUsize::new(0);
static VALIDATIONS: AtomicUsize = AtomicUsize::new(0);

/// Counts how often it is built and validated.
#[derive(Deserialize, JsonSchema)]
struct Counted {}

#[derive(Stage, Default)]
#[stage(on_validate = validate)]
struct Sink {
    #[input(on_record)]
    records: Input<Record>,
}

impl Sink {
    fn validate(&mut self) -> StageResult {
        VALIDATIONS.fetch_add(1, Relaxed);
        Ok(())
    }

    fn on_record(&mut self, _: Record) -> StageResult {
        Ok(())
    }
}

impl StageType for Counted {
    const OUTPUTS: &[&str] = &[];

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        BUILDS.fetch_add(1, Relaxed);
        let ports = cx.pipeline().add("sink", Sink::default());
        cx.input().to(ports.records);
        Ok(())
    }
}

/// Emits an empty record, once it has connected.
#[derive(Deserialize, JsonSchema)]
struct Dialling {
    /// It must not get as far as connecting.
    #[serde(default)]
    is_barred: bool,
}

impl StageType for Dialling {
    const INPUTS: &[&str] = &[];
    const CONNECTS: bool = true;

    async fn connect(&mut self, _: &Resources) -> Result<(), Problem> {
        assert!(!self.is_barred, "it has connected");
        Ok(())
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        cx.output(cx.pipeline().iter([Record::new()]));
        Ok(())
    }
}

/// Notes in each record whether it had connected when it was built.
#[derive(Deserialize, JsonSchema)]
struct Stamping {
    #[serde(skip)]
    is_connected: bool,
}

impl StageType for Stamping {
    const IS_STATELESS: bool = true;
    const CONNECTS: bool = true;
    const BUILDS_UNCONNECTED: bool = true;

    async fn connect(&mut self, _: &Resources) -> Result<(), Problem> {
        self.is_connected = true;
        Ok(())
    }

    fn build(&self, cx: &mut Build<'_>) -> Result<(), Problem> {
        let stamp = Record::from_iter([("connected", self.is_connected)]);
        let stamped = cx.input().map(move |_| stamp.clone());
        cx.output(stamped);
        Ok(())
    }
}

fn registry() -> Registry {
    let mut registry = Registry::new();
    registry.register::<Tally>("Mine", "tally").register::<Plus>("Mine", "plus");
    registry.register::<Greeting>("Mine", "greeting").register::<Counted>("Mine", "counted");
    registry.register::<Dialling>("Mine", "dialling").register::<Stamping>("Mine", "stamping");
    registry
}

fn tally(settings: &str) -> PipelineFile {
    file(&format!(
        "
        source: {{ type: values, records: [{{ k: a }}, {{ k: b }}, {{ j: 1 }}, {{ k: a }}] }}
        it: {{ type: tally, inputs: source, {settings} }}
        out: {{ type: output, inputs: it }}
        bad: {{ type: output, inputs: it.errors }}"
    ))
}

#[tokio::test]
async fn a_users_type_has_errors_and_replicas_by_its_keys() {
    for settings in ["by: k", "by: k, replicas: { count: 3, by: k }"] {
        let (mut out, bad) = run_with(&registry(), &tally(settings)).await.unwrap();
        out.sort();
        assert_eq!(
            out,
            [r#"{"k":"a","seen":1}"#, r#"{"k":"a","seen":2}"#, r#"{"k":"b","seen":1}"#]
        );
        assert_eq!(bad, [r#"{"stage":"it","error":"no key","record":{"j":1}}"#]);
    }
    let unkeyed = run_with(&registry(), &tally("by: k, replicas: { count: 3 }")).await;
    assert_mentions(unkeyed.unwrap_err(), &["its replicas need a `by`"]);
}

#[tokio::test]
async fn a_users_type_is_described_and_its_problems_have_a_place() {
    let registry = registry();
    let info = registry.types().find(|info| info.name() == "tally").unwrap();
    assert_eq!(info.family(), "Mine");
    assert_eq!(info.description(), "Numbers the records of each key in `seen`.");

    let error = registry.check(&tally("by: [k, j]")).await.unwrap_err();
    let [problem] = error.problems() else { panic!("{error}") };
    assert_eq!((problem.stage(), problem.setting()), (Some("it"), Some("by")));
    assert_eq!((problem.position().unwrap().0, problem.help()), (4, Some("remove the rest")));
}

#[tokio::test]
async fn a_stage_is_offered_the_work_of_its_only_reader() {
    let mut chain = file(
        "
        source: { type: values, records: [{ n: 0 }] }
        a: { type: plus, amount: 1, inputs: source }
        b: { type: plus, amount: 2, inputs: a }
        c: { type: plus, amount: 100, inputs: b }
        d: { type: plus, amount: 4, inputs: c }
        out: { type: output, inputs: d }",
    );
    assert_eq!(run_with(&registry(), &chain).await.unwrap().0, [r#"{"n":107,"passes":2}"#]);

    let mut branched = chain.clone();
    branched.set(&["stages", "bad"], record(r#"{"type":"output","inputs":"a"}"#)).unwrap();
    let (out, early) = run_with(&registry(), &branched).await.unwrap();
    assert_eq!([out, early], [[r#"{"n":107,"passes":3}"#], [r#"{"n":1,"passes":1}"#]]);

    chain.set(&["settings", "fusion"], "off").unwrap();
    assert_eq!(run_with(&registry(), &chain).await.unwrap().0, [r#"{"n":107,"passes":4}"#]);
}

#[tokio::test]
async fn a_type_connects_once_and_only_for_a_sound_file_that_is_loaded() {
    let unread = file("\n  source: { type: greeting }");
    assert_mentions(run_with(&registry(), &unread).await.unwrap_err(), &["nothing reads `source`"]);
    let sound = file("\n  source: { type: greeting }\n  out: { type: output, inputs: source }");
    registry().check(&sound).await.unwrap();
    assert_eq!(CONNECTIONS.load(Relaxed), 0);
    assert_eq!(run_with(&registry(), &sound).await.unwrap().0, [r#"{"hello":1}"#]);
    assert_eq!(CONNECTIONS.load(Relaxed), 1);
}

#[tokio::test]
async fn a_stage_is_built_and_validated_once_to_be_checked_and_run() {
    let counts = || [BUILDS.load(Relaxed), VALIDATIONS.load(Relaxed)];
    let mut file = file("\n  source: { type: input }\n  a: { type: counted, inputs: source }");
    let checked = registry().prepare(&file).await.unwrap();
    assert_eq!(checked.outline().stages().len(), 2);
    let mut loaded = checked.load().await.unwrap();
    let source = loaded.sender("source").unwrap();
    let live = loaded.start().await.unwrap();
    assert_eq!(counts(), [1, 1]);

    file.set(&["stages", "b"], record(r#"{"type":"counted","inputs":"source"}"#)).unwrap();
    live.apply(&file, Duration::from_secs(10)).await.unwrap();
    assert_eq!(counts(), [2, 2], "an edit builds only `b`");

    file.set(&["stages", "late"], record(r#"{"type":"dialling"}"#)).unwrap();
    file.set(&["stages", "c"], record(r#"{"type":"counted","inputs":"late"}"#)).unwrap();
    live.apply(&file, Duration::from_secs(10)).await.unwrap();
    assert_eq!(counts(), [3, 3], "`c` stays when its source connects");
    drop(source);
    live.wait().await.unwrap();

    let file = self::file(
        "
        source: { type: dialling }
        copies: { type: stamping, replicas: { count: 2, max: 4 }, inputs: source }
        a: { type: counted, inputs: copies }
        out: { type: output, inputs: copies }",
    );
    assert_eq!(run_with(&registry(), &file).await.unwrap().0, [r#"{"connected":true}"#]);
    assert_eq!(counts(), [4, 4], "nor is a stage built again for the connection of another");

    let stages = Stages::open(&registry(), &file).await.unwrap();
    let input = stages.stock("a").unwrap().input().unwrap();
    stages.stock("source").unwrap().output().unwrap().to(input);
    stages.into_pipeline().run().await.unwrap();
    assert_eq!(BUILDS.load(Relaxed), 5, "a program gets the stage that was checked");
}

#[tokio::test]
async fn an_edit_with_a_fault_connects_to_nothing() {
    let mut file = file("\n  source: { type: input }\n  end: { type: discard, inputs: source }");
    let mut loaded = registry().load(&file).await.unwrap();
    let _source = loaded.sender("source").unwrap();
    let live = loaded.start().await.unwrap();
    file.set(&["stages", "late"], record(r#"{"type":"dialling","is_barred":true}"#)).unwrap();
    let never = record(r#"{"type":"step_by","step":0,"inputs":"late"}"#);
    file.set(&["stages", "never"], never).unwrap();
    file.set(&["stages", "end", "inputs"], ["source", "never"]).unwrap();
    let error = live.apply(&file, Duration::from_secs(10)).await.unwrap_err();
    assert_eq!(error.problems()[0].stage(), Some("never"), "{error}");
}

#[tokio::test]
async fn load_options_leave_out_mute_and_insert_stages() {
    let file = file(
        "
        source: { type: values, records: [{ n: 1 }] }
        broken: { type: no_such_type, inputs: source }
        below: { type: discard, inputs: broken }
        unread: { type: plus, amount: 1, inputs: source }
        muted: { type: output, inputs: source }
        out: { type: output, inputs: source }",
    );
    let mark = |mut record: Record| {
        record.set("marked", true);
        record
    };
    let options = LoadOptions::new().unfinished().leave_out("broken").mute("muted");
    let file = file.with_load_options(options.after_sources(move |source| source.map(mark)));
    let outline = registry().check(&file).await.unwrap();
    let names: Vec<_> = outline.stages().iter().map(|stage| stage.name()).collect();
    assert_eq!(names, ["source", "unread", "muted", "out"]);
    assert_eq!(run_with(&registry(), &file).await.unwrap().0, [r#"{"n":1,"marked":true}"#]);
}
