//! Messages that keep failing, and failures that are no message's fault.

use std::collections::BTreeSet;

use rdkafka::Message as _;
use rdkafka::message::{Headers, OwnedMessage};
use rdkafka::producer::FutureRecord;
use rdkafka::types::RDKafkaRespErr;
use teejoin::connect::kafka::Source;
use teejoin::{Restart, Retry};

use crate::cluster::*;
use crate::kit::*;

const DEAD: &str = "teejoin.dead.readers";

fn header(message: &OwnedMessage, name: &str) -> String {
    let found = message.headers().unwrap().iter().find(|header| header.key == name);
    String::from_utf8(found.expect(name).value.unwrap().into()).unwrap()
}

fn distinct(log: &Log) -> Vec<u64> {
    BTreeSet::from_iter(sorted(log)).into_iter().collect()
}

/// Runs until the group has committed `count` messages, or the run fails.
async fn run_until(cluster: &Cluster, p: Pipeline, count: i64) -> Result<(), teejoin::Error> {
    let running = p.start().await?;
    while !running.has_ended() && cluster.committed().await != count {}
    running.shutdown(HOUR).await.map(drop)
}

/// Ends a run as a crash would, with no hook, once it has got to the number `last`.
async fn crash_at(source: Source<u64>, last: u64) {
    let reading = async move {
        let (p, seen) = (pipeline(), Log::default());
        let log = seen.clone();
        let hang = Then::new(move |n| {
            let hangs = n == last && log.note(n).is_ok();
            async move { if hangs { std::future::pending().await } else { Ok(n) } }
        });
        numbers(&p, source).through("hang", hang).count();
        let running = p.start().await.unwrap();
        until(|| !seen.entries().is_empty()).await;
        running
    };
    let crashing = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let _running = runtime.block_on(reading);
        drop(runtime);
    };
    tokio::task::spawn_blocking(crashing).await.unwrap();
}

fn failing_file(cluster: &Cluster) -> PipelineFile {
    let file = file("
        take: { type: read_kafka, brokers: '${AT}', topics: numbers, group: readers, properties: { session.timeout.ms: 3000, heartbeat.interval.ms: 200 } }
        add: { type: map, inputs: [take], script: 'r.m = r.n + 1;' }
        out: { type: output, inputs: [add] }");
    file.with_var("AT", cluster.mock.bootstrap_servers())
}

on_a_cluster! {
    async fn a_message_whose_record_fails_is_its_own_dead_letter_and_the_run_goes_on(cluster, _) {
        let record = || FutureRecord::to(TOPIC).partition(0).key("k");
        let [first, bad, junk, last] = [r#"{"n":1}"#, "{}", "junk", r#"{"n":2}"#].map(|it| record().payload(it));
        cluster.send([first, bad, junk, record(), last]).await;
        let mut loaded = Registry::new().load(&failing_file(cluster)).await.unwrap();
        let out = loaded.receiver("out").unwrap().map(|it| it.to_string()).collect::<Vec<_>>();
        let live = loaded.start().await.unwrap();
        let (out, ()) = tokio::join!(out, async {
            cluster.until_committed(5).await;
            live.shutdown(HOUR).await.unwrap();
        });
        assert_eq!(out, [r#"{"n":1,"m":2}"#, r#"{"n":2,"m":3}"#]);
        let dead = cluster.messages(DEAD).await;
        let payloads: Vec<_> = dead.iter().map(|it| it.payload()).collect();
        assert_eq!(payloads, [Some(&b"{}"[..]), Some(b"junk"), None]);
        for (letter, (offset, cause)) in dead.iter().zip([("1", "`add`"), ("2", "no JSON"), ("3", "tombstone")]) {
            assert_eq!((letter.key(), &*header(letter, "teejoin.offset")), (Some(&b"k"[..]), offset));
            assert_mentions(header(letter, "teejoin.cause"), &[cause]);
        }
    }

    async fn a_dead_letter_that_cannot_be_kept_fails_the_run_and_is_not_committed(cluster, _) {
        cluster.mock.create_topic(DEAD, 1, 1).unwrap();
        let refusal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
        cluster.mock.topic_error(DEAD, refusal).unwrap();
        let record = |text| FutureRecord::to(TOPIC).partition(0).payload(text);
        cluster.send([r#"{"n":1}"#, "{}", r#"{"n":2}"#].map(record)).await;
        let error = run(&failing_file(cluster)).await.unwrap_err();
        assert_mentions(error, &["offset 1 of partition 0", DEAD, "`dead_letter_topic`", "`add`"]);
        assert!(cluster.committed().await <= 1);
    }

    async fn a_message_that_fails_every_run_is_a_dead_letter_after_five_and_takes_no_other(cluster, _) {
        cluster.fill(0..40, 2).await;
        let log = Log::default();
        for run in 1..=6 {
            let p = pipeline();
            let checked = numbers(&p, cluster.source()).try_map(|n| if n == 7 { Err("poison") } else { Ok(n) });
            note(checked, &log);
            assert_eq!(run_until(cluster, p, 40).await.is_ok(), run == 6, "run {run}");
        }
        assert_eq!(distinct(&log), [range(0..7), range(8..40)].concat());
        let [letter] = &cluster.messages(DEAD).await[..] else { panic!("one has failed") };
        assert_eq!((letter.payload(), &*header(letter, "teejoin.attempts")), (Some(&b"7"[..]), "5"));
        assert_mentions(header(letter, "teejoin.cause"), &["5 attempts", "poison"]);
    }

    async fn messages_that_restart_a_stage_take_no_others_to_the_dead_letters(cluster, _) {
        cluster.fill(0..20, 4).await;
        let (p, log) = (pipeline(), Log::default());
        let (target, letters) = p.relay();
        let items = numbers(&p, cluster.source().dead_letters(target));
        let letters = letters.map(|it| it.into_input().into_value()).collect::<BTreeSet<_>>();
        let check = |n| async move { if n % 10 == 3 { Err("poison".into()) } else { Ok(n) } };
        let retry = Retry::attempts(100).backoff(MILLI, MILLI);
        note(items.through("check", Restart::new(retry, move || Then::new(check))), &log);
        run_until(cluster, p, 20).await.unwrap();
        assert_eq!(letters.get().unwrap(), [b"3".to_vec(), b"13".to_vec()].into());
        assert_eq!(distinct(&log).len(), 18);
    }

    async fn a_message_that_crashes_every_run_is_a_dead_letter_and_takes_no_other(cluster, _) {
        cluster.fill(0..10, 1).await;
        for _ in 0..3 {
            crash_at(cluster.source().max_attempts(3), 7).await;
        }
        let (p, log) = (pipeline(), Log::default());
        note(numbers(&p, cluster.source().max_attempts(3)), &log);
        run_until(cluster, p, 10).await.unwrap();
        assert_eq!((sorted(&log), cluster.contents(DEAD).await), (vec![8, 9], texts([7])));
    }

    async fn a_fault_of_the_destination_or_an_abort_uses_up_no_attempt(cluster, _) {
        cluster.fill(0..1, 1).await;
        let source = || cluster.source().max_attempts(1);
        let p = pipeline();
        let down = Then::new(|_| async { Err(StageError::fatal("it is down")) });
        numbers(&p, source()).through("down", down).count();
        assert_mentions(p.run().await.unwrap_err(), &["it is down"]);
        for _ in 0..2 {
            let p = pipeline();
            let mut items = numbers(&p, source()).receiver();
            let running = p.start().await.unwrap();
            assert_eq!(items.recv().await, Some(0));
            running.abort();
            running.wait().await.unwrap_err();
        }
    }

    async fn a_pattern_that_matches_the_dead_letters_does_not_keep_them_twice(cluster, _) {
        cluster.mock.create_topic(DEAD, 4, 1).unwrap();
        cluster.send([FutureRecord::to(TOPIC).payload("junk")]).await;
        let p = pipeline();
        p.read_kafka(Source::<u64>::new(&cluster.group(), ["^.*"])).named("all").count();
        let running = p.start().await.unwrap();
        until(|| running.summary().stage("all").unwrap().errors() == 2).await;
        running.shutdown(HOUR).await.unwrap();
        assert_eq!(cluster.contents(DEAD).await, ["junk"]);
    }
}
