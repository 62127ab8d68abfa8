//! The stage type `run_model`.

use teejoin::media::{Array, Image};
use tempfile::NamedTempFile;

use crate::kit::*;
use crate::models::*;

fn stage(model: &NamedTempFile, settings: &str) -> String {
    format!("type: run_model, path: '{}', {settings}", model.path().display())
}

/// The prediction for a field with this value, or the error.
async fn predicted(graph: Graph, value: Value) -> Result<Array, String> {
    let model = graph.save();
    let stages = format!(
        "
        source: {{ type: input }}
        it: {{ inputs: [source], {} }}
        out: {{ type: output, inputs: [it] }}",
        stage(&model, "field: x")
    );
    let mut loaded = Registry::new().load(&file(&stages)).await.unwrap();
    let (sender, mut out) = (loaded.sender("source").unwrap(), loaded.receiver("out").unwrap());
    let live = loaded.start().await.unwrap();
    sender.send(Record::from_iter([("x", value)])).await.unwrap();
    drop(sender);
    let record = out.next().await;
    live.wait().await.map_err(|error| error.to_string())?;
    Ok(record.unwrap().get("prediction").unwrap().to_array().unwrap())
}

#[tokio::test]
async fn a_bad_record_goes_to_errors_and_the_rest_of_its_batch_goes_on() {
    let model = linear("N").save();
    let records = "[{ x: [3, 1] }, { x: [1, 2, 3] }, { x: a }, { y: 1 }, { x: [0.5, 2] }]";
    let (out, bad) = through(&stage(&model, "field: x, into: x"), records).await.unwrap();
    assert_eq!(out, [r#"{"x":[3.0,1.0,2.0]}"#, r#"{"x":[0.5,2.0,-1.5]}"#]);
    assert_eq!(bad.len(), 3);
    assert_mentions(&bad[0], &[r#""stage":"it""#, "`x`", "[2], not [3]", r#"{"x":[1,2,3]}"#]);
    assert_mentions(&bad[1], &["`x` is text"]);
    assert_mentions(&bad[2], &["no field `x`"]);
}

#[tokio::test]
async fn fields_make_one_vector_and_several_outputs_a_record() {
    let model = classifier("1").save();
    let records = "[{ b: 4, a: 1.5 }, { b: null, a: 1 }]";
    let (out, bad) = through(&stage(&model, "fields: [a, b]"), records).await.unwrap();
    assert_eq!(out, [r#"{"b":4,"a":1.5,"prediction":{"scores":[1.5,4.0,-2.5],"label":1}}"#]);
    assert_mentions(&bad[0], &["`b` is null"]);
}

#[tokio::test]
async fn replicas_keep_the_order() {
    let model = linear("N").save();
    let records: Vec<_> = (0..200).map(|n| format!("{{ x: [{n}, 0] }}")).collect();
    let settings = stage(&model, "field: x, into: x, batch_size: 7, replicas: { count: 3 }");
    let (out, _) = through(&settings, &format!("[{}]", records.join(","))).await.unwrap();
    assert_eq!(out, (0..200).map(|n| format!(r#"{{"x":[{n}.0,0.0,{n}.0]}}"#)).collect::<Vec<_>>());
}

#[tokio::test]
async fn an_image_takes_the_layout_that_the_model_shows() {
    let colour = || Value::from(Image::new(2, 1, 3, vec![255, 0, 51, 0, 102, 255]).unwrap());
    let grey = || Value::from(Image::new(2, 1, 1, vec![255, 51]).unwrap());
    let (planes, pixels) = ([1.0, 0.0, 0.0, 0.4, 0.2, 1.0], [1.0, 0.0, 0.2, 0.0, 0.4, 1.0]);
    for (axes, image, shape, values) in [
        ("N 3 1 2", colour(), &[3, 1, 2][..], &planes[..]),
        ("N 3 h w", colour(), &[3, 1, 2], &planes),
        ("N 1 2 3", colour(), &[1, 2, 3], &pixels),
        ("N h w 3", colour(), &[1, 2, 3], &pixels),
        ("N 6", colour(), &[6], &pixels),
        ("N 1 2", grey(), &[1, 2], &[1.0, 0.2]),
        ("N 1", Image::from_samples(1, 1, 1, vec![3]).unwrap().into(), &[1], &[3.0 / 65535.0]),
    ] {
        let found = predicted(identity(DataType::Float, axes), image).await;
        assert_eq!(found, Ok(Array::new(shape, values.to_vec()).unwrap()), "{axes}");
    }
    let bytes = predicted(identity(DataType::Uint8, "N h w"), grey()).await.unwrap();
    assert_eq!(bytes.values(), [255.0, 51.0]);
    let error = predicted(identity(DataType::Float, "N 3 8 8"), grey()).await.unwrap_err();
    assert_mentions(error, &["[3, 8, 8], not [1, 1, 2]"]);
}

#[tokio::test]
async fn numbers_of_every_kind_are_an_input() {
    let list = record(r#"{"x":[1.50,1e2,100000000000000000000000]}"#).get("x").unwrap().clone();
    let found = predicted(identity(DataType::Float, "N 3"), list).await;
    assert_eq!(found, Ok(vec![1.5, 100.0, 1e23].into()));
    let model = linear("N").save();
    let (out, _) =
        through(&stage(&model, "fields: [a, b]"), "[{ a: 1.50, b: 1e1 }]").await.unwrap();
    assert_mentions(&out[0], &["[1.5,10.0,-8.5]"]);
}

#[tokio::test]
async fn a_check_needs_no_model_but_loading_does() {
    let with = |settings: &str| {
        file(&format!(
            "
            source: {{ type: values, records: [] }}
            it: {{ type: run_model, inputs: [source], path: absent.onnx, {settings} }}
            out: {{ type: output, inputs: [it] }}
            bad: {{ type: output, inputs: [it.errors] }}"
        ))
    };
    Registry::new().check(&with("field: x")).await.unwrap();
    assert_mentions(run(&with("field: x")).await.unwrap_err(), &["test.yaml:4", "cannot load"]);
    for (settings, why) in [
        ("into: y", "give `field` or `fields`"),
        ("field: x, fields: [y]", "not both"),
        ("fields: []", "is empty"),
        ("field: x, batch_size: 0", "batch_size"),
    ] {
        assert_mentions(refusal(&with(settings)).await, &[why]);
    }
}

#[tokio::test]
async fn the_wrong_number_of_fields_is_refused_on_loading() {
    let model = linear("N").save();
    let error = through(&stage(&model, "fields: [a, b, c]"), "[]").await.unwrap_err();
    assert_mentions(error, &["test.yaml:4", "[2], not [3]"]);
}

#[tokio::test]
async fn it_works_below_a_queue_whose_messages_are_then_acknowledged() {
    let (model, folder) = (linear("N").save(), tempfile::tempdir().unwrap());
    let store = folder.path().join("store.db");
    let with = |stages: &str| {
        let stores = format!("stores: {{ disk: {{ sqlite: '{}' }} }}", store.display());
        PipelineFile::parse("test.yaml", &format!("version: 1\n{stores}\nstages:{stages}\n"))
            .unwrap()
    };
    let writing = with(
        "
        source: { type: values, records: [{ x: [3, 1] }, { x: [2, 2] }] }
        put: { type: write_queue, inputs: [source], store: disk, queue: jobs }",
    );
    let reading = with(&format!(
        "
        take: {{ type: read_queue, store: disk, queue: jobs, until_empty: true }}
        it: {{ inputs: [take], {} }}
        out: {{ type: output, inputs: [it] }}",
        stage(&model, "field: x, into: x")
    ));
    run(&writing).await.unwrap();
    let (out, _) = run(&reading).await.unwrap();
    assert_eq!(out, [r#"{"x":[3.0,1.0,2.0]}"#, r#"{"x":[2.0,2.0,0.0]}"#]);
    assert!(run(&reading).await.unwrap().0.is_empty());
}

#[tokio::test]
async fn scripts_read_a_result_on_both_paths() {
    let model = linear("N").save();
    // A loop takes a script off the fast path.
    for start in ["", "for n in 0..1 {}"] {
        let through_script = async |script: &str| {
            let stages = format!(
                "
                source: {{ type: values, records: [{{ x: [3, 1] }}] }}
                it: {{ inputs: [source], {} }}
                read: {{ type: map, inputs: [it], script: '{start} {script}' }}
                out: {{ type: output, inputs: [read] }}",
                stage(&model, "field: x, into: s")
            );
            run(&file(&stages)).await.map(|(out, _)| out)
        };
        let read = through_script(
            "r = #{ all: [r.s.len(), r.s[0], r.s[-1], r.s[1].to_int(), r.s[0].abs()] };",
        )
        .await;
        assert_eq!(read.unwrap(), [r#"{"all":[3,3.0,2.0,1,3.0]}"#]);
        let text =
            through_script("r = #{ a: r.s[0].to_string(), b: r.s[1].round().max(2) };").await;
        assert_eq!(text.unwrap(), [r#"{"a":"3.0","b":2.0}"#]);
        let beyond = through_script("r.y = r.s[3];").await.unwrap_err();
        assert_mentions(beyond, &["an array of 3 values has no index 3"]);
        for change in ["r.s[0] = 1.0;", "r.s[0] += 1.0;"] {
            assert_mentions(through_script(change).await.unwrap_err(), &["cannot be changed"]);
        }
    }
}
