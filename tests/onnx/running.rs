//! Running a model on arrays.

use teejoin::media::{Array, Error};

use crate::models::*;
use crate::support::*;

fn number(value: f32) -> Array {
    Array::new(&[], vec![value]).unwrap()
}

fn item(n: u8) -> Array {
    vec![f32::from(n), 2.5].into()
}

fn classified(n: u8) -> Result<Vec<Array>, Error> {
    let n = f32::from(n);
    Ok(vec![vec![n, 2.5, n - 2.5].into(), number(if n > 2.5 { 0.0 } else { 1.0 })])
}

#[test]
fn open_and_fixed_batches_give_the_same_results() {
    for batch in ["N", "_", "1", "4"] {
        let model = classifier(batch).open().unwrap();
        for count in [0, 1, 4, 7] {
            let items: Vec<_> = (0..count).map(item).collect();
            assert_eq!(
                model.run(&items),
                (0..count).map(classified).collect::<Vec<_>>(),
                "{batch}"
            );
        }
    }
}

#[test]
fn a_model_for_one_item_needs_no_batch_axis_in_its_output() {
    let graph = Graph::taking(DataType::Float, "1 2").node("y", "Transpose", &["x"]).giving("y");
    let column = |n| Ok(vec![Array::new(&[2, 1], vec![n, 2.5]).unwrap()]);
    assert_eq!(graph.open().unwrap().run(&[item(1), item(2)]), [column(1.0), column(2.0)]);
}

#[test]
fn an_item_of_the_wrong_shape_fails_alone_and_both_shapes_are_named() {
    let results = classifier("N").open().unwrap().run(&[item(1), vec![0.0; 3].into(), item(5)]);
    assert_eq!([&results[0], &results[2]], [&classified(1), &classified(5)]);
    assert_mentions(results[1].as_ref().unwrap_err(), &["takes the shape [2], not [3]"]);
}

#[test]
fn items_may_differ_along_an_open_axis() {
    let items = [3, 1, 3, 0, 2].map(|length| Array::from(vec![length as f32; length]));
    let results = identity(DataType::Float, "N length").open().unwrap().run(&items);
    assert_eq!(results, items.map(|item| Ok(vec![item])));
}

#[test]
fn a_convolutional_network_takes_pictures_of_any_size() {
    let graph = Graph::taking(DataType::Float, "N 1 height width")
        .constant("kernels", &[2, 1, 2, 2], &[1.0, 1.0, 1.0, 1.0, -1.0, 0.0, 0.0, 0.0])
        .node("sums", "Conv", &["x", "kernels"])
        .node("active", "Relu", &["sums"])
        .node("means", "GlobalAveragePool", &["active"])
        .node("y", "Flatten", &["means"]);
    let flat = |(side, level)| Array::new(&[1, side, side], vec![level; side * side]).unwrap();
    let results = graph.giving("y").open().unwrap().run(&[(3, 1.0), (5, 2.0), (3, -3.0)].map(flat));
    let expected = [[4.0, 0.0], [8.0, 0.0], [0.0, 3.0]];
    assert_eq!(results, expected.map(|values| Ok(vec![values.to_vec().into()])));
}

#[test]
fn an_item_on_which_the_model_fails_does_not_fail_its_batch() {
    for batch in ["N", "3"] {
        let graph = Graph::taking(DataType::Int64, batch).constant("table", &[2], &[10.0, 20.0]);
        let model = graph.node("y", "Gather", &["table", "x"]).giving("y").open().unwrap();
        let results = model.run(&[1.0, 9.0, 0.0, 0.5, 1.0].map(number));
        let good = [20.0, 10.0, 20.0].map(|value| Ok(vec![number(value)]));
        assert_eq!(results.iter().step_by(2).cloned().collect::<Vec<_>>(), good);
        assert_mentions(results[1].as_ref().unwrap_err(), &["the model failed"]);
        assert_mentions(results[3].as_ref().unwrap_err(), &["whole numbers", "0.5"]);
    }
}

#[test]
fn an_integer_is_never_rounded() {
    let graph = Graph::taking(DataType::Int64, "N").node("y", "Add", &["x", "x"]).giving("y");
    let results = graph.open().unwrap().run(&[8_388_607.0, 8_388_609.0, 2e7].map(number));
    assert_eq!(results[0], Ok(vec![number(16_777_214.0)]));
    assert_mentions(results[1].as_ref().unwrap_err(), &["`y`", "exactly"]);
    assert_mentions(results[2].as_ref().unwrap_err(), &["`x`", "exactly"]);
}

#[test]
fn an_item_that_needs_too_large_a_tensor_is_refused_before_it_is_made() {
    let graph = Graph::taking(DataType::Float, "N length 1").constant("row", &[1000], &[1.0; 1000]);
    let model = graph.node("y", "Add", &["x", "row"]).giving("y").open().unwrap();
    let results = model.run(&[100_000, 2].map(|n| Array::new(&[n, 1], vec![0.0; n]).unwrap()));
    assert_mentions(results[0].as_ref().unwrap_err(), &["[100000, 1]", "256 MiB"]);
    assert_eq!(results[1].as_ref().unwrap()[0].shape(), [2, 1000]);
}

#[tokio::test]
async fn a_flow_gets_one_result_for_each_item_in_order() {
    let model = classifier("N").open().unwrap();
    for p in pipelines() {
        let results = p.iter((0..100).map(item)).run_model(&model, 8, HOUR).collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(results.get().unwrap(), (0..100).map(classified).collect::<Vec<_>>());
    }
}

#[tokio::test(start_paused = true)]
async fn a_part_batch_runs_at_its_timeout() {
    let (model, p) = (classifier("N").open().unwrap(), Pipeline::new());
    let items = p.stream(stream::iter([item(7)]).chain(stream::pending()));
    let results = items.run_model(&model, 8, SECOND).take(1).collect::<Vec<_>>();
    let start = tokio::time::Instant::now();
    p.run().await.unwrap();
    assert_eq!((results.get().unwrap(), start.elapsed()), (vec![classified(7)], SECOND));
}
