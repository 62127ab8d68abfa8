//! Stages that say why checkpoints cannot pass them.

use teejoin::stages::{Framing, Merge};

use super::*;

async fn assert_refuses<R>(parts: &[&str], build: impl FnOnce(&Pipeline, Flow<u64>) -> R) {
    let p = Pipeline::new();
    build(&p, acknowledging(&p, "source", drop));
    let error = p.run().await.unwrap_err();
    assert_mentions(&error, &["checkpoints must pass it"]);
    assert_mentions(&error, parts);
}

fn bytes(numbers: Flow<u64>) -> Flow<Vec<u8>> {
    numbers.map(|n| n.to_be_bytes().to_vec())
}

on_two_workers! {
    async fn state_that_is_not_saved() {
        assert_refuses(&["tumbling_window", "`saved`"], |_, n| {
            n.tumbling_window(2).collect().count()
        })
        .await;
        assert_refuses(&["keyed_state", ".saved()"], |_, n| {
            n.map(|n| (0, n)).keyed_state(|event| event.0).process(keyed::Tally::new).count()
        })
        .await;
        assert_refuses(&["no store"], |_, n| n.tumbling_window(2).saved().collect().count()).await;
        assert_refuses(&["join_within", "partner"], |p, n| {
            n.join_within(p.iter([1]), SECOND, |l| *l, |r| *r).inner().count()
        })
        .await;
        assert_refuses(&["lookup_join", "table"], |p, n| {
            p.iter([1]).lookup_join(n.map(|n| (n, n)), |n| *n).live().inner().count()
        })
        .await;
    }

    async fn streams_of_bytes() {
        assert_refuses(&["gzip", "halfway"], |_, n| bytes(n).gzip().count()).await;
        assert_refuses(&["gunzip", "halfway"], |_, n| bytes(n).gunzip().count()).await;
        assert_refuses(&["cut_lines", "two chunks"], |_, n| bytes(n).split_lines().count()).await;
    }

    async fn stages_that_could_wait_for_ever() {
        assert_refuses(&["delay_until_end", "the end"], |_, n| n.delay_until_end().count()).await;
        assert_refuses(&["delay_until", "trigger"], |p, n| n.delay_until(p.iter([()]), 9).count())
            .await;
        assert_refuses(&["zip", "several"], |p, n| n.zip(acknowledging(p, "other", drop)).count())
            .await;
        assert_refuses(&["several"], |p, n| {
            p.merge([n, acknowledging(p, "other", drop)], Merge::sorted()).count()
        })
        .await;
    }

    async fn sinks_that_could_lose_what_was_acknowledged() {
        let dir = tempfile::tempdir().unwrap();
        assert_refuses(&["Destination::append"], |_, n| n.write_lines(dir.path().join("out")))
            .await;
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let peer = listener.local_addr().unwrap().to_string();
        assert_refuses(&["write_tcp", "peer"], |_, n| bytes(n).write_tcp(peer, Framing::lines()))
            .await;
    }
}
