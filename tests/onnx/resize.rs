//! The operators `Resize` and `Upsample`.

use teejoin::media::{Array, Model};

use crate::kit::*;
use crate::models::*;

fn scaling(axes: &str, scales: &[f32]) -> Graph {
    let graph = Graph::taking(DataType::Float, axes);
    let graph = graph.constant("scales", &[scales.len() as i64], scales);
    graph.node("y", "Resize", &["x", "", "scales"]).giving("y")
}

fn resized(model: &Model, shape: &[usize], values: &[f32]) -> Array {
    model.run(&[Array::new(shape, values.into()).unwrap()]).remove(0).unwrap().remove(0)
}

#[test]
fn bilinear_upsampling_is_right_at_the_edges_for_each_item_of_a_batch() {
    let graph = scaling("N 1 h w", &[1.0, 1.0, 2.0, 2.0]).with("mode", "linear");
    let items =
        [[1.0, 2.0, 3.0, 4.0], [7.0; 4]].map(|it| Array::new(&[1, 2, 2], it.into()).unwrap());
    let first = [
        [1.0, 1.25, 1.75, 2.0],
        [1.5, 1.75, 2.25, 2.5],
        [2.5, 2.75, 3.25, 3.5],
        [3.0, 3.25, 3.75, 4.0],
    ];
    let expected = [first.concat(), vec![7.0; 16]];
    assert_eq!(
        graph.open().unwrap().run(&items),
        expected.map(|it| Ok(vec![Array::new(&[1, 4, 4], it).unwrap()]))
    );
}

/// `resize_cases.py` makes the cases.
#[test]
fn every_mode_gives_what_the_reference_implementation_does() {
    let x: Vec<_> = (0..15).map(|n| (n * 7 % 11) as f32).collect();
    for line in include_str!("resize_cases.jsonl").lines() {
        let case = record(line);
        let array = |name| case.get(name).and_then(Value::to_array);
        let mut graph = match (array("scales"), array("sizes")) {
            (Some(scales), _) => scaling("1 3 5", scales.values()),
            (_, sizes) => {
                let sizes: Vec<_> = sizes.unwrap().values().iter().map(|&it| it as i64).collect();
                let graph = Graph::taking(DataType::Float, "1 3 5").integers("sizes", &sizes);
                graph.node("y", "Resize", &["x", "", "", "sizes"]).giving("y")
            }
        };
        for (name, value) in case.get("attributes").unwrap().as_record().unwrap().iter() {
            graph = graph.with(name, value.clone());
        }
        let (found, expected) = (resized(&graph.open().unwrap(), &[3, 5], &x), array("y").unwrap());
        let is_near =
            found.values().iter().zip(expected.values()).all(|(a, b)| (a - b).abs() < 2e-4);
        assert!(is_near && found.shape() == expected.shape(), "{line}\n{:?}", found.values());
    }
}

#[test]
fn sizes_may_come_from_the_shape_of_an_input_with_open_axes() {
    let graph = Graph::taking(DataType::Float, "N w").constant("none", &[0], &[]);
    let graph = graph.integers("factors", &[1, 2]).node("shape", "Shape", &["x"]);
    let graph = graph.node("sizes", "Mul", &["shape", "factors"]);
    let graph = graph.node("y", "Resize", &["x", "none", "none", "sizes"]).with("mode", "linear");
    let model = graph.giving("y").open().unwrap();
    assert_eq!(resized(&model, &[2], &[0.0, 4.0]).values(), [0.0, 1.0, 3.0, 4.0]);
    assert_eq!(resized(&model, &[1], &[5.0]).values(), [5.0, 5.0]);
}

#[test]
fn only_the_axes_that_are_named_are_scaled() {
    let model = scaling("N 2 1", &[2.0]).with("axes", vec![Value::Int(-1)]).open().unwrap();
    assert_eq!(model.outputs().next().unwrap().1, [Some(2), Some(2)]);
    assert_eq!(resized(&model, &[2, 1], &[1.0, 2.0]).values(), [1.0, 1.0, 2.0, 2.0]);
}

#[test]
fn early_operator_sets_count_from_the_corner() {
    for (operator, set, mode, scale, expected) in [
        ("Resize", 10, "linear", 2.0, &[1.0, 1.5, 2.0, 2.5, 3.0, 3.5, 4.0, 4.0][..]),
        ("Resize", 10, "nearest", 0.6, &[1.0, 3.0]),
        ("Upsample", 9, "nearest", 1.5, &[1.0, 1.0, 2.0, 3.0, 3.0, 4.0]),
    ] {
        let graph = Graph::taking(DataType::Float, "N 4").constant("scales", &[2], &[1.0, scale]);
        let graph = graph.node("y", operator, &["x", "scales"]).with("mode", mode).giving("y");
        let model = Model::open(saved(&graph.bytes_in_set(set))).unwrap();
        assert_eq!(resized(&model, &[4], &[1.0, 2.0, 3.0, 4.0]).values(), expected);
    }
}

#[test]
fn what_is_not_computed_is_refused_by_name_on_loading() {
    for (attribute, value) in [
        ("coordinate_transformation_mode", "tf_crop_and_resize"),
        ("keep_aspect_ratio_policy", "not_larger"),
        ("mode", "area"),
        ("sharpen", "much"),
    ] {
        let error = scaling("N 4", &[1.0, 2.0]).with(attribute, value).open().unwrap_err();
        assert_mentions(error, &[attribute, "of `Resize` is not supported"]);
    }
    assert_mentions(scaling("N w", &[1.0, 0.5]).open().unwrap_err(), &["no fixed length"]);
}
