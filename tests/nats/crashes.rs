//! `kill -9` of a worker, and then of a cluster's leader, in the middle of a stream.

use async_nats::jetstream::consumer::pull;

use super::*;

/// Set in a worker process, to its place and the servers.
const WORKER: &str = "TEEJOIN_TEST_WORKER";

fn worker_role() -> Option<(usize, String)> {
    let role = std::env::var(WORKER).ok()?;
    role.split_once(' ').map(|(place, url)| (place.parse().unwrap(), url.to_owned()))
}

/// Takes items until `count` different ones have come.
async fn gather(items: &mut Receiver<u64>, seen: &mut BTreeSet<u64>, count: u64) {
    while (seen.len() as u64) < count {
        seen.insert(items.recv().await.expect("items are missing"));
    }
}

fn pipes(context: &Context) -> [RemotePipe<u64>; 2] {
    let pipe = |name| RemotePipe::new(context, name).replicas(3).capacity(8).pack(20);
    [pipe("there").readers(2).by_key(|n| n % 10), pipe("back").writers(2)]
}

#[tokio::test]
async fn a_remote_pipe_loses_nothing() {
    const ITEMS: u64 = 8000;
    if let Some((place, url)) = worker_role() {
        let ([there, back], p) = (pipes(&servers::connect(&url).await), Pipeline::new());
        p.read_remote(there.reader(place)).map(|n| n + ITEMS).write_remote(back.writer(place));
        p.run().await.unwrap();
        return;
    }
    watched(async {
        let mut cluster = Cluster::start().await;
        let url = cluster.url();
        let test = "crashes::a_remote_pipe_loses_nothing";
        let start = |place| Process::of_test(test, WORKER, &format!("{place} {url}"));
        let [there, back] = pipes(&cluster.connect().await);
        let (writing, reading) = (Pipeline::new(), Pipeline::new());
        writing.iter(0..ITEMS).write_remote(there.writer(0));
        let mut items = reading.read_remote(back.reader(0)).capacity(20).receiver();
        let (writing, reading) = tokio::try_join!(writing.start(), reading.start()).unwrap();
        let (mut first, mut second, mut seen) = (start(0), start(1), BTreeSet::new());

        gather(&mut items, &mut seen, 1500).await;
        drop(first);
        first = start(0);
        gather(&mut items, &mut seen, 4000).await;
        assert!(!writing.has_ended());
        cluster.kill_leader_of("teejoin_pipe_there").await;

        seen.extend(items.collect::<Vec<_>>().await);
        tokio::try_join!(writing.wait(), reading.wait()).unwrap();
        assert!(seen.into_iter().eq(ITEMS..2 * ITEMS));
        assert!(first.succeeds().await && second.succeeds().await);
    })
    .await;
}

#[tokio::test]
async fn a_source_and_a_sink_lose_nothing_and_store_each_id_once() {
    const ITEMS: u64 = 3000;
    if let Some((_, url)) = worker_role() {
        let (context, p) = (servers::connect(&url).await, Pipeline::new());
        let items = p.read_jetstream(Source::new(&context, "S", "work").max_unacknowledged(64));
        items.write_jetstream(Sink::new(&context, "s.out").id_by(u64::to_string));
        p.run().await.unwrap();
        return;
    }
    watched(async {
        let mut cluster = Cluster::start().await;
        let (url, context) = (cluster.url(), cluster.connect().await);
        make_stream(&context, Config { num_replicas: 3, ..Config::default() }).await;
        for (name, subject) in [("work", "s.in"), ("check", "s.out")] {
            let (durable_name, filter_subject) = (Some(name.into()), subject.into());
            let config = pull::Config {
                durable_name,
                filter_subject,
                ack_wait: 2 * SECOND,
                ..Default::default()
            };
            context.create_consumer_on_stream(config, "S").await.unwrap();
        }
        let test = "crashes::a_source_and_a_sink_lose_nothing_and_store_each_id_once";
        let start = || Process::of_test(test, WORKER, &format!("0 {url}"));
        let (writing, reading) = (Pipeline::new(), Pipeline::new());
        let (sender, items) = writing.sender();
        items.write_jetstream(Sink::new(&context, "s.in"));
        let mut items = reading.read_jetstream(Source::new(&context, "S", "check")).receiver();
        let (writing, _reading) = tokio::try_join!(writing.start(), reading.start()).unwrap();
        let (first, _second, mut seen) = (start(), start(), BTreeSet::new());
        let send = async |range: std::ops::Range<u64>| {
            for n in range {
                sender.send(n).await.unwrap();
            }
        };

        tokio::join!(send(0..1000), gather(&mut items, &mut seen, 500));
        drop(first);
        tokio::join!(send(1000..2000), gather(&mut items, &mut seen, 1200));
        cluster.kill_leader_of("S").await;
        tokio::join!(send(2000..ITEMS), gather(&mut items, &mut seen, ITEMS));

        drop(sender);
        writing.wait().await.unwrap();
        assert!(seen.into_iter().eq(0..ITEMS));
        assert_eq!(stored(&context, "S").await, 2 * ITEMS);
    })
    .await;
}
