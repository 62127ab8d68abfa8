//! The stage types.

use crate::kit::*;

const RESAMPLE: &str = "type: resample, time: { field: t, format: epoch_seconds }, period: 1s";

async fn below_a_queue(settings: &str) -> Result<(), String> {
    let text = format!(
        "version: 1
stores: {{ ram: memory }}
stages:
  read: {{ type: read_queue, store: ram, queue: q, until_empty: true }}
  it: {{ inputs: [read], field: v, {settings} }}
  end: {{ type: discard, inputs: [it] }}"
    );
    run(&PipelineFile::parse("test.yaml", &text).unwrap()).await.map(drop)
}

on_two_workers! {
    async fn keys_are_filtered_apart_and_bad_records_are_errors() {
        let settings = "type: low_pass, field: v, into: y, cutoff: 0.1, by: [k], max_keys: 2";
        let records = "[{ k: a, v: 1 }, { k: x, v: hot }, { k: b, v: 9 }, { k: a, v: null }, \
                       { k: c, v: 5 }, { k: a }, { k: a, v: 1 }]";
        let (out, bad) = through(settings, records).await.unwrap();
        let expected = [
            r#"{"k":"a","v":1,"y":1.0}"#,
            r#"{"k":"b","v":9,"y":9.0}"#,
            r#"{"k":"a","v":null,"y":null}"#,
            r#"{"k":"a","v":1,"y":1.0}"#,
        ];
        assert_eq!(out, expected);
        assert_eq!(bad.len(), 3);
        assert_mentions(bad.concat(), &["must be a number", "`max_keys`", "no field `v`"]);
    }

    async fn high_and_band_pass_take_the_level_out() {
        for settings in ["type: high_pass, cutoff: 0.1", "type: band_pass, low: 0.1, high: 0.2"] {
            let (out, _) = through(&format!("field: v, {settings}"), "[{ v: 7 }]").await.unwrap();
            assert_eq!(out, [r#"{"v":0.0}"#]);
        }
    }

    async fn each_key_is_resampled_and_a_step_back_is_an_error() {
        let records = "[{ t: 1, k: a, v: 1 }, { t: 0, k: b, v: 8 }, { t: 3, k: a, v: 3 }, \
                       { t: 2, k: a, v: 0 }]";
        let (out, bad) = through(&format!("{RESAMPLE}, field: v, by: [k]"), records).await.unwrap();
        let point = |t, k, v| format!(r#"{{"t":"1970-01-01T00:00:0{t}Z","k":"{k}","v":{v}.0}}"#);
        assert_eq!(out, [point(1, "a", 1), point(2, "a", 2), point(3, "a", 3), point(0, "b", 8)]);
        assert_mentions(bad.concat(), &["steps back by 1s"]);
    }

    async fn records_that_wait_for_a_value_keep_their_fields_and_leave_at_the_end() {
        let records = "[{ v: 1 }, { n: 2 }, { v: 3 }, { v: null }]";
        let (out, _) = through("type: fill_missing, field: v, method: linear", records).await.unwrap();
        assert_eq!(out, [r#"{"v":1.0}"#, r#"{"n":2,"v":2.0}"#, r#"{"v":3.0}"#, r#"{"v":null}"#]);
    }

    async fn numbers_of_every_kind_are_read_and_those_that_are_there_keep_their_digits() {
        let mut loaded = Registry::new().load(&file("
            in: { type: input }
            it: { type: fill_missing, inputs: [in], field: v, method: constant, value: 0.50 }
            out: { type: output, inputs: [it] }
            bad: { type: output, inputs: [it.errors] }")).await.unwrap();
        let sender = loaded.sender("in").unwrap();
        let [mut out, mut bad] = ["out", "bad"].map(|name| loaded.receiver(name).unwrap());
        let _live = loaded.start().await.unwrap();
        let long = "12345678901234567890123";
        for (given, filled) in [("19.90", "19.90"), (long, long), ("null", "0.5")] {
            sender.send(record(&format!(r#"{{"v":{given}}}"#))).await.unwrap();
            assert_eq!(out.recv().await.unwrap().to_string(), format!(r#"{{"v":{filled}}}"#));
        }
        sender.send(record(r#"{"v":1e400}"#)).await.unwrap();
        assert_mentions(bad.recv().await.unwrap(), &["`v` is too large"]);
    }

    async fn a_spectrum_names_its_peak() {
        let records = "[{ v: 1 }, { v: -1 }, { v: 1 }, { v: -1 }, { v: 1 }]";
        let (out, _) = through("type: spectrum, field: v, size: 4, rate: 8", records).await.unwrap();
        assert_eq!(out.len(), 1);
        assert_mentions(&out[0], &[r#""peak_frequency":4.0"#, r#""resolution":2.0,"amplitudes":["#]);
    }

    async fn a_bad_setting_is_named() {
        for (settings, why) in [
            ("type: low_pass, cutoff: 5, rate: 10", "under half of `rate`"),
            ("type: low_pass, cutoff: 0.1, order: 0", "`order` is 0"),
            ("type: high_pass, cutoff: 0.1, rate: 0", "`rate` is 0"),
            ("type: band_pass, low: 0.2, high: 0.1", "below `high`"),
            ("type: spectrum, size: 99999999999", "`size` is 99999999999"),
            ("type: spectrum, size: 8, step: 0", "`step` must"),
            ("type: resample, time: { field: t }, period: 0s", "`period` must"),
            ("type: fill_missing, method: constant", "needs a number"),
            ("type: fill_missing, method: previous, max_gap: 3", "only for the method `linear`"),
            ("type: anomaly_score, window: 1", "`window` is 1"),
            ("type: anomaly_score, max_keys: 0", "`max_keys` must"),
        ] {
            let settings = format!("field: v, {settings}");
            assert_mentions(through(&settings, "[{ v: 1 }]").await.unwrap_err(), &[why, "test.yaml"]);
        }
    }

    async fn checkpoints_pass_only_the_stages_that_hold_nothing() {
        for settings in [RESAMPLE, "type: spectrum, size: 8", "type: fill_missing, method: linear"] {
            assert_mentions(below_a_queue(settings).await.unwrap_err(), &["a crash would lose"]);
        }
        for settings in
            ["type: low_pass, cutoff: 0.1", "type: anomaly_score", "type: fill_missing, method: previous"]
        {
            below_a_queue(settings).await.unwrap();
        }
    }
}
