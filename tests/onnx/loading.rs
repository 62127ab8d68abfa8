//! Opening a model's file.

use teejoin::media::Model;
use tract_onnx::pb::{StringStringEntryProto, tensor_proto::DataLocation};

use crate::models::*;
use crate::support::*;

#[test]
fn a_model_tells_the_shapes_of_one_item() {
    let model = classifier("N").open().unwrap();
    assert_eq!(model.input_shape(), [Some(2)]);
    assert_eq!(model.outputs().collect::<Vec<_>>(), [("scores", &[Some(3)][..]), ("label", &[])]);
    let open = identity(DataType::Float, "N 3 height _").open().unwrap();
    assert_eq!(open.input_shape(), [Some(3), None, None]);
}

#[test]
fn a_file_that_is_no_model_is_an_error_that_names_it() {
    let (folder, text, empty) = (tempfile::tempdir().unwrap(), saved(b"a,b\n1,2\n"), saved(b""));
    let huge = saved(b"");
    huge.as_file().set_len((1 << 30) + 1).unwrap();
    for (path, why) in [
        (&*folder.path().join("absent.onnx"), "os error 2"),
        (folder.path(), "not a regular file"),
        (text.path(), "no ONNX file"),
        (empty.path(), "no ONNX file"),
        (huge.path(), "larger than 1 GiB"),
    ] {
        assert_mentions(Model::open(path).unwrap_err(), &[path.to_str().unwrap(), why]);
    }
}

#[test]
fn a_model_that_cannot_be_run_item_by_item_is_refused_with_the_reason() {
    let start = || Graph::taking(DataType::Float, "N 2");
    let mut two = start().node("y", "Add", &["x", "z"]).giving("y");
    two.0.input.extend(start().0.input);
    two.0.input[1].name = "z".into();
    for (graph, why) in [
        (start().node("y", "Divine", &["x"]).giving("y"), "operator `Divine` is not supported"),
        (start().node("y", "Relu", &["lost"]).giving("y"), "nothing in it makes `lost`"),
        (start().node("y", "Transpose", &["x"]).giving("y"), "`y` does not count the items"),
        (start().node("y", "Relu", &["x"]), "no output"),
        (start().giving("lost"), "tract gave up"),
        (two, "2 inputs"),
        (identity(DataType::String, "N"), "only numbers"),
        (identity(DataType::Float, ""), "no axis"),
        (identity(DataType::Float, "0 2"), "no items"),
    ] {
        assert_mentions(graph.open().unwrap_err(), &[why]);
    }
}

#[test]
fn a_damaged_model_never_panics() {
    let (whole, mut random) = (classifier("N").bytes(), fastrand::Rng::with_seed(1));
    for _ in 0..200 {
        let mut bytes = whole.clone();
        bytes[random.usize(..whole.len())] = random.u8(..);
        if let Ok(model) = Model::open(saved(&bytes)) {
            assert_eq!(model.run(&[vec![1.0, 2.0].into()]).len(), 1);
        }
    }
    assert!(Model::open(saved(&whole[..whole.len() / 2])).is_err());
}

#[test]
fn weights_are_read_from_beside_the_model_and_count_towards_its_size() {
    let (folder, mut graph) = (tempfile::tempdir().unwrap(), linear("N"));
    let (path, beside) = (folder.path().join("model.onnx"), folder.path().join("weights"));
    let weights = &mut graph.0.initializer[0];
    let bytes: Vec<_> = weights.float_data.drain(..).flat_map(f32::to_le_bytes).collect();
    weights.data_location = Some(DataLocation::External as i32);
    weights.external_data =
        vec![StringStringEntryProto { key: "location".into(), value: "weights".into() }];
    std::fs::write(&beside, bytes).unwrap();
    std::fs::write(&path, graph.bytes()).unwrap();
    let results = Model::open(&path).unwrap().run(&[vec![5.0, 2.0].into()]);
    assert_eq!(results, [Ok(vec![vec![5.0, 2.0, 3.0].into()])]);

    std::fs::File::create(&beside).unwrap().set_len(1 << 30).unwrap();
    assert_mentions(Model::open(&path).unwrap_err(), &["larger than 1 GiB"]);
}
