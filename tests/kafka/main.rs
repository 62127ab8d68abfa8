//! The Kafka source and sink, on librdkafka's mock cluster.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;
#[path = "../support/connectors.rs"]
mod connectors;

/// Makes a test of each function, with a cluster of its own.
macro_rules! on_a_cluster {
    ($(async fn $name:ident($cluster:ident, $warnings:pat) $body:block)*) => {$(
        #[test]
        fn $name() {
            run_on(Runtime::CurrentThread, async || {
                let $warnings = &crate::connectors::Warnings::capture();
                let $cluster = &crate::cluster::Cluster::new();
                $body
            });
        }
    )*};
}

mod cluster;
mod exact;
mod from_files;
#[cfg(feature = "kafka-full")]
mod full;
#[path = "../config/kit.rs"]
mod kit;
mod offsets;
mod poison;
mod rebalance;
mod sink;
mod source;
#[path = "../support/values.rs"]
mod values;
