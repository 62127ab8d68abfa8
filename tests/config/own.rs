//! A user's own stage types.

use schemars::JsonSchema;
use serde::Deserialize;
use teejoin::config::Verbatim;

use crate::kit::*;

/// Adds to `n`.
#[derive(Clone, Deserialize, JsonSchema)]
struct AddSettings {
    /// How much.
    amount: i64,
    label: Option<String>,
    pattern: Option<Verbatim>,
}

/// Also numbers its records in `seen`.
#[derive(Stage)]
#[stage(on_validate = validate)]
struct Add {
    #[input(on_record)]
    records: Input<Record>,
    #[output]
    sums: Output<Record>,
    settings: AddSettings,
    seen: i64,
}

impl Add {
    fn validate(&mut self) -> StageResult {
        if self.settings.amount == 13 { Err("13 is unlucky".into()) } else { Ok(()) }
    }

    fn on_record(&mut self, mut record: Record) -> StageResult {
        let n = record.remove("n").and_then(|n| n.as_int()).ok_or("`n` is no number")?;
        self.seen += 1;
        record.set("n", n + self.settings.amount);
        match (&self.settings.label, &self.settings.pattern) {
            (Some(label), Some(pattern)) => record.set(label, &**pattern),
            (Some(label), None) => record.set(label, self.seen),
            _ => {}
        }
        self.sums.emit(record);
        Ok(())
    }
}

#[derive(Deserialize, JsonSchema)]
struct Nothing {}

#[derive(Stage, Default)]
struct Evens {
    #[input(on_record)]
    records: Input<Record>,
    #[output]
    out: Output<Record>,
    #[output(optional)]
    halves: Output<i64>,
}

impl Evens {
    async fn on_record(&mut self, record: Record) -> StageResult {
        let n = record.get("n").and_then(Value::as_int).filter(|n| n % 2 == 0).ok_or("odd")?;
        self.halves.emit(n / 2);
        Ok(self.out.send(record).await?)
    }
}

pub fn registry() -> Registry {
    let add = |settings: &AddSettings| Add {
        records: Input::default(),
        sums: Output::default(),
        settings: settings.clone(),
        seen: 0,
    };
    Registry::new().with("add", add).with("evens", |_: &Nothing| Evens::default())
}

fn through(settings: &str, errors: &str) -> PipelineFile {
    file(&format!(
        "
        source: {{ type: values, records: [{{ n: 2 }}, {{ n: x }}, {{ n: 4 }}] }}
        it: {{ inputs: source, {settings} }}
        out: {{ type: output, inputs: it }}
        bad: {{ type: output, inputs: {errors}.errors }}"
    ))
}

on_both_runtimes! {
    async fn a_derived_stages_errors_go_to_its_port_with_the_record_as_it_came() {
        for (settings, why) in [
            ("type: add, amount: 0", "`n` is no number"),
            ("type: add, amount: 0, replicas: { count: 2 }", "`n` is no number"),
            ("type: evens, placement: thread", "odd"),
        ] {
            let (out, bad) = run_with(&registry(), &through(settings, "it")).await.unwrap();
            assert_eq!(out, [r#"{"n":2}"#, r#"{"n":4}"#]);
            assert_eq!(bad, [format!(r#"{{"stage":"it","error":"{why}","record":{{"n":"x"}}}}"#)]);

            assert_mentions(run_with(&registry(), &through(settings, "source")).await.unwrap_err(), &["`it", why]);
            let skipping = through(&format!("{settings}, on_error: skip"), "source");
            assert_eq!(run_with(&registry(), &skipping).await.unwrap(), (out, vec![]));
        }
    }

    async fn ordered_replicas_keep_the_order_of_results_and_of_errors() {
        let numbers: Vec<_> = (0..3000).map(|n| if n % 7 == 0 { format!("{{ m: {n} }}") } else { format!("{{ n: {n} }}") }).collect();
        let mut alone = through("type: add, amount: 1", "it");
        let records = PipelineFile::parse("", &format!("all: [{}]", numbers.join(","))).unwrap().get(&["all"]);
        alone.set(&["stages", "source", "records"], records).unwrap();
        let mut copied = alone.clone();
        copied.set(&["stages", "it", "replicas", "count"], 3).unwrap();
        assert_eq!(run_with(&registry(), &copied).await.unwrap(), run_with(&registry(), &alone).await.unwrap());
    }
}

on_two_workers! {
    async fn a_derived_stage_is_checked_and_described_like_a_stock_one() {
        let refusal = async |file| registry().check(&file).await.unwrap_err().to_string();
        assert_mentions(refusal(through("type: add, amount: 13", "it")).await, &["stage `it`: 13 is unlucky", "test.yaml:4:9"]);
        assert_mentions(refusal(through("type: add, amout: 1", "it")).await, &["did you mean `amount`?"]);
        let mut mistyped = through("type: evens", "it");
        mistyped.set(&["stages", "bad", "inputs"], "it.halves").unwrap();
        assert_mentions(refusal(mistyped).await, &["stage `bad`", "`i64`"]);

        let registry = registry();
        let [add, evens] = ["add", "evens"].map(|name| registry.types().find(|info| info.name() == name).unwrap());
        assert_eq!((add.description(), evens.outputs()), ("Adds to `n`.", &["out", "halves"][..]));
        assert!(registry.schema().to_string().contains("How much."));
    }

    async fn a_variables_value_arrives_unchanged_and_a_pattern_is_left_alone() {
        let file = through("type: add, amount: '${N:-1}', label: '${LABEL}$${X}', pattern: '$1 ${LABEL}'", "it");
        let (out, _) = run_with(&registry(), &file.with_var("LABEL", r#"a: #"${N}"#)).await.unwrap();
        assert_eq!(out[0], r#"{"n":3,"a: #\"${N}${X}":"$1 ${LABEL}"}"#);
    }
}
