//! What the feature `kafka-full` builds into the client.

use teejoin::connect::kafka::Sink;

use crate::cluster::*;
use crate::support::*;

on_a_cluster! {
    async fn messages_cross_a_topic_compressed_with_zstd(cluster, _) {
        let p = pipeline();
        let sink = Sink::new(cluster.config().set("compression.type", "zstd"), TOPIC);
        p.iter(0..1_000).write_kafka(sink.key_by(|_| "k"));
        let read = numbers(&p, cluster.source()).take(1_000).collect::<Vec<_>>();
        p.run().await.unwrap();
        assert_eq!(read.get().unwrap(), range(0..1_000));
    }

    // The mock speaks no TLS, so this goes no further than the handshake.
    async fn a_client_with_tls_and_scram_tries_a_handshake(cluster, _) {
        let mut config = cluster.config();
        config.set("security.protocol", "sasl_ssl").set("sasl.mechanism", "SCRAM-SHA-512");
        config.set("sasl.username", "me").set("sasl.password", "hush");
        let p = pipeline();
        p.iter([1]).write_kafka(Sink::new(config.set("message.timeout.ms", "500"), TOPIC));
        assert_mentions(p.run().await.unwrap_err(), &["sasl_ssl://", "SSL"]);
    }
}
