//! Small models, built here.

use prost::Message;
use teejoin::media::{Error, Model};
use teejoin::record::Value;
use tempfile::NamedTempFile;
pub use tract_onnx::pb::tensor_proto::DataType;
use tract_onnx::pb::tensor_shape_proto::{Dimension, dimension};
use tract_onnx::pb::{self, attribute_proto::AttributeType, type_proto};

/// A graph whose input is `x`.
pub struct Graph(pub pb::GraphProto);

impl Graph {
    /// An axis is a number, a name, or `_` for one that has neither.
    pub fn taking(kind: DataType, axes: &str) -> Self {
        let axis = |axis: &str| {
            let value = match axis.parse() {
                Ok(length) => Some(dimension::Value::DimValue(length)),
                Err(_) => (axis != "_").then(|| dimension::Value::DimParam(axis.into())),
            };
            Dimension { value, ..Default::default() }
        };
        let shape = Some(pb::TensorShapeProto { dim: axes.split_whitespace().map(axis).collect() });
        let tensor = type_proto::Tensor { elem_type: kind as i32, shape };
        let value = Some(type_proto::Value::TensorType(tensor));
        let r#type = Some(pb::TypeProto { value, ..Default::default() });
        let input = pb::ValueInfoProto { name: "x".into(), r#type, ..Default::default() };
        Self(pb::GraphProto { input: vec![input], ..Default::default() })
    }

    pub fn constant(mut self, name: &str, dims: &[i64], values: &[f32]) -> Self {
        self.0.initializer.push(pb::TensorProto {
            name: name.into(),
            dims: dims.into(),
            data_type: DataType::Float as i32,
            float_data: values.into(),
            ..Default::default()
        });
        self
    }

    pub fn integers(mut self, name: &str, values: &[i64]) -> Self {
        self.0.initializer.push(pb::TensorProto {
            name: name.into(),
            dims: vec![values.len() as i64],
            data_type: DataType::Int64 as i32,
            int64_data: values.into(),
            ..Default::default()
        });
        self
    }

    pub fn node(mut self, output: &str, operator: &str, inputs: &[&str]) -> Self {
        self.0.node.push(pb::NodeProto {
            op_type: operator.into(),
            input: inputs.iter().map(|&name| name.into()).collect(),
            output: vec![output.into()],
            ..Default::default()
        });
        self
    }

    /// Gives the last node an attribute.
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        let mut attribute = pb::AttributeProto { name: name.into(), ..Default::default() };
        let kind;
        match value.into() {
            Value::Int(int) => (kind, attribute.i) = (AttributeType::Int, int),
            Value::Text(text) => {
                (kind, attribute.s) = (AttributeType::String, text.as_bytes().into())
            }
            Value::List(ints) => {
                kind = AttributeType::Ints;
                attribute.ints = ints.iter().filter_map(Value::as_int).collect();
            }
            float => (kind, attribute.f) = (AttributeType::Float, float.as_float().unwrap() as f32),
        }
        attribute.r#type = kind as i32;
        self.0.node.last_mut().unwrap().attribute.push(attribute);
        self
    }

    pub fn giving(mut self, name: &str) -> Self {
        self.0.output.push(pb::ValueInfoProto { name: name.into(), ..Default::default() });
        self
    }

    pub fn bytes(self) -> Vec<u8> {
        self.bytes_in_set(13)
    }

    pub fn bytes_in_set(self, version: i64) -> Vec<u8> {
        let opset_import = vec![pb::OperatorSetIdProto { domain: String::new(), version }];
        pb::ModelProto { ir_version: 8, opset_import, graph: Some(self.0), ..Default::default() }
            .encode_to_vec()
    }

    pub fn save(self) -> NamedTempFile {
        saved(&self.bytes())
    }

    pub fn open(self) -> Result<Model, Error> {
        Model::open(self.save())
    }
}

pub fn saved(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

/// From `[a, b]` to the `scores` `[a, b, a - b]`.
pub fn linear(batch: &str) -> Graph {
    Graph::taking(DataType::Float, &format!("{batch} 2"))
        .constant("weights", &[2, 3], &[1.0, 0.0, 1.0, 0.0, 1.0, -1.0])
        .node("scores", "MatMul", &["x", "weights"])
        .giving("scores")
}

/// Also gives the place of the highest score, as `label`.
pub fn classifier(batch: &str) -> Graph {
    let graph = linear(batch).node("label", "ArgMax", &["scores"]);
    graph.with("axis", 1).with("keepdims", 0).giving("label")
}

pub fn identity(kind: DataType, axes: &str) -> Graph {
    Graph::taking(kind, axes).node("y", "Identity", &["x"]).giving("y")
}
