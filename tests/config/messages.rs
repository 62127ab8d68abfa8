//! Messages speak of the file's stages and settings.

use crate::kit::*;

on_runtime! { CurrentThread:
    async fn an_error_names_no_inner_stage() {
        let text = "version: 1
stores: { it: memory }
stages:
  source: { type: values, records: [{ n: 1 }] }
  put: { type: write_queue, inputs: [source], store: it, queue: q, subject_from: put/b }";
        let error = run(&PipelineFile::parse("test.yaml", text).unwrap()).await.unwrap_err();
        assert_mentions(error, &["stage `put` failed", "`put/b`"]);
    }

    async fn a_deadlock_names_no_inner_stage() {
        let error = run(&file("
            source: { type: values, records: [{ n: 1 }], cycle: true }
            sorted: { type: sort, inputs: [source], by: n }
            both: { type: zip, inputs: { left: [source], right: [sorted] } }
            out: { type: output, inputs: [both] }")).await.unwrap_err();
        assert_mentions(&error, &["is full", "each other: `both`, `sorted`, `source`"]);
        assert!(!error.contains('#'), "{error}");
    }

    async fn a_number_that_is_out_of_range_is_not_explained_in_terms_of_rust() {
        for (stage, why) in [
            ("throttle, inputs: [source], rate: 0", "at least 1"),
            ("delay, inputs: [source], duration: 1s, max_records: 0", "at least 1"),
            ("accept_tcp, port: 70000", "out of range"),
        ] {
            assert_mentions(refusal(&file(&format!("
            source: {{ type: input }}
            it: {{ type: {stage} }}"))).await, &[why]);
        }
    }

    async fn a_stage_that_cannot_pass_checkpoints_names_settings_and_no_call() {
        for (settings, advice) in [("", "no `saved: false`"), (", saved: true", "`checkpoints`")] {
            let text = format!("version: 1
stores: {{ it: memory }}
stages:
  take: {{ type: read_queue, store: it, queue: q }}
  sum: {{ type: window, inputs: [take], size: 1s, fields: {{ n: count() }}{settings} }}
  out: {{ type: output, inputs: [sum] }}");
            let error = run(&PipelineFile::parse("test.yaml", &text).unwrap()).await.unwrap_err();
            assert_mentions(&error, &["stage `sum`", advice]);
            assert!(!error.contains("::") && !error.contains(".saved"), "{error}");
        }
    }
}
