//! The stock stage types: a file for each family, with a `register` that lists its types.

mod common;
mod ends;
mod extract;
mod files_follow;
mod files_followed_text;
mod files_read;
mod files_reader;
mod files_values;
mod files_write;
#[cfg(feature = "image")]
mod images;
mod joins;
mod kernels;
#[cfg(all(test, feature = "messaging"))]
mod origin_tests;
mod routing;
#[cfg(all(test, feature = "sqlite"))]
mod saved_key_tests;
mod script;
#[cfg(feature = "realtime")]
mod script_realtime;
mod script_scan;
mod shaping;
#[cfg(feature = "signal")]
mod signal;
mod sort;
mod spelling;
mod summary;
#[cfg(feature = "tcp")]
mod tcp;
mod thinning;
mod timing;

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

pub(crate) use common::ReplicaKeys;
#[cfg(feature = "shared")]
pub(crate) use common::plain_digits;
pub(crate) use files_read::ReadCsv;
pub(crate) use script::{Filter, Located, Map};
pub(crate) use summary::Aggregate;

use crate::config::{Problem, Registry};

pub(crate) fn register(registry: &mut Registry) {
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
    script::register(registry);
    files_read::register(registry);
    files_write::register(registry);
    files_values::register(registry);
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
    ("tcp", &["read_tcp", "accept_tcp", "write_tcp"]),
    ("messaging", &["read_queue", "write_queue", "read_topic", "write_topic"]),
    ("shared", &["get_variable", "update_variable", "watch_variable"]),
    ("nats", &["read_jetstream", "write_jetstream", "read_remote", "write_remote"]),
    ("kafka", &["read_kafka", "write_kafka"]),
    ("postgres", &["query_postgres", "insert_postgres"]),
    ("http", &["accept_http", "write_http"]),
    ("realtime", &["map_realtime"]),
];

pub(crate) fn is_a_connector(type_name: &str) -> bool {
    matches!(feature_of(type_name), Some("http" | "kafka" | "nats" | "postgres"))
}

pub(crate) fn feature_of(type_name: &str) -> Option<&'static str> {
    BEHIND_FEATURES.iter().find(|(_, types)| types.contains(&type_name)).map(|(name, _)| *name)
}

pub(crate) fn unknown_type<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Problem {
    match BEHIND_FEATURES.iter().find(|(_, types)| types.contains(&name)) {
        Some((feature, _)) => Problem::new(format_args!("this teejoin was built without `{name}`"))
            .with_help(format_args!("build it with the feature `{feature}`")),
        None => Problem::unknown("stage type", name, known),
    }
}
