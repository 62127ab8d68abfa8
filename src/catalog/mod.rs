//! The stock stage types: a file or a folder for each family, with a `register` that lists its types.
//!
//! Each is a [`StageType`](crate::config::StageType), as one in a user's crate would be.

#[cfg(any(feature = "http", feature = "tcp"))]
mod access;
#[cfg(feature = "process")]
mod command;
mod common;
mod ends;
mod extract;
mod files;
#[cfg(feature = "image")]
mod images;
mod joins;
mod kernels;
#[cfg(any(feature = "process", feature = "tcp"))]
mod line_format;
#[cfg(all(test, feature = "messaging"))]
mod origin_tests;
mod routing;
#[cfg(all(test, feature = "sqlite"))]
mod saved_key_tests;
mod scripts;
mod shaping;
#[cfg(feature = "signal")]
mod signal;
mod sort;
mod summary;
#[cfg(feature = "tcp")]
mod tcp;
mod thinning;
mod timing;
mod top;
mod unique;

#[cfg(feature = "http")]
mod http;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "onnx")]
mod model;
#[cfg(feature = "nats")]
mod nats;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "messaging")]
mod queues;
#[cfg(any(feature = "http", feature = "postgres"))]
mod refusals;
#[cfg(feature = "shared")]
mod variables;
#[cfg(feature = "messaging")]
mod wire;

#[cfg(feature = "optimize")]
pub(crate) use files::{ReadCsv, field_names};

use crate::config::Registry;

impl Registry {
    /// The stock stage types.
    pub fn new() -> Self {
        Self::of_stock(register, feature_of)
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}

fn register(registry: &mut Registry) {
    ends::register(registry);
    extract::register(registry);
    joins::register(registry);
    kernels::register(registry);
    routing::register(registry);
    shaping::register(registry);
    sort::register(registry);
    summary::register(registry);
    thinning::register(registry);
    timing::register(registry);
    #[cfg(feature = "signal")]
    signal::register(registry);
    #[cfg(feature = "tcp")]
    tcp::register(registry);
    #[cfg(feature = "process")]
    command::register(registry);
    scripts::register(registry);
    files::register(registry);
    #[cfg(feature = "onnx")]
    model::register(registry);
    #[cfg(feature = "image")]
    images::register(registry);
    #[cfg(feature = "messaging")]
    queues::register(registry);
    #[cfg(feature = "shared")]
    variables::register(registry);
    #[cfg(feature = "nats")]
    nats::register(registry);
    #[cfg(feature = "kafka")]
    kafka::register(registry);
    #[cfg(feature = "postgres")]
    postgres::register(registry);
    #[cfg(feature = "http")]
    http::register(registry);
}

/// The types that are there only with a feature, by that feature.
const BEHIND_FEATURES: &[(&str, &[&str])] = &[
    ("crypto", &["sha256"]),
    ("onnx", &["run_model"]),
    ("image", &["read_images", "write_images", "decode_image", "encode_image"]),
    ("image", &["grey", "resize", "crop", "blur", "threshold", "equalize", "edges", "blend"]),
    (
        "signal",
        &[
            "low_pass",
            "high_pass",
            "band_pass",
            "resample",
            "spectrum",
            "fill_missing",
            "anomaly_score",
        ],
    ),
    ("parquet", &["read_parquet", "write_parquet"]),
    ("process", &["run_command"]),
    ("tcp", &["read_tcp", "accept_tcp", "write_tcp"]),
    ("messaging", &["read_queue", "write_queue", "read_topic", "write_topic"]),
    ("shared", &["get_variable", "update_variable", "watch_variable"]),
    ("nats", &["read_jetstream", "write_jetstream", "read_remote", "write_remote"]),
    ("kafka", &["read_kafka", "write_kafka"]),
    ("postgres", &["query_postgres", "insert_postgres"]),
    ("http", &["accept_http", "write_http", "enrich_http"]),
    ("realtime", &["map_realtime"]),
];

pub(crate) fn feature_of(type_name: &str) -> Option<&'static str> {
    BEHIND_FEATURES.iter().find(|(_, types)| types.contains(&type_name)).map(|(name, _)| *name)
}
