//! The remote pipe, against a loop over the client with 256 publishes in flight.
//!
//! Both send the same records as JSON through a file stream on a local server, and read them back
//! on a second connection. The loop's reader acknowledges once per 256 messages.

use std::collections::VecDeque;

use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::{Context, stream};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use teejoin::connect::nats::RemotePipe;
use teejoin::prelude::Pipeline;
use tokio::runtime::Runtime;

use crate::servers::Server;
use crate::support::{Target, best, row, timed};

const ITEMS: u64 = 100_000;
const IN_FLIGHT: usize = 256;

#[derive(Serialize, Deserialize)]
struct Record {
    number: u64,
    text: String,
}

fn record(number: u64) -> Record {
    Record { number, text: "x".repeat(80) }
}

async fn through_a_pipe(writer: &Context, reader: &Context) -> u64 {
    let (writing, reading) = (Pipeline::new(), Pipeline::new());
    writing.iter((0..ITEMS).map(record)).write_remote(RemotePipe::new(writer, "bench").writer(0));
    let pipe = RemotePipe::<Record>::new(reader, "bench");
    let sum = reading.read_remote(pipe.reader(0)).fold(0, |sum, record| sum + record.number);
    tokio::try_join!(writing.run(), reading.run()).unwrap();
    pipe.delete().await.unwrap();
    sum.get().unwrap()
}

async fn by_hand(writer: &Context, reader: &Context) -> u64 {
    let stream = reader.create_stream(stream::Config::from("loop")).await.unwrap();
    let config =
        pull::Config { ack_policy: AckPolicy::All, max_ack_pending: -1, ..Default::default() };
    let consumer = stream.create_consumer(config).await.unwrap();
    let writer = writer.clone();
    let writing = tokio::spawn(async move {
        let mut in_flight = VecDeque::new();
        for number in 0..ITEMS {
            let json = serde_json::to_vec(&record(number)).unwrap();
            in_flight.push_back(writer.publish("loop", json.into()).await.unwrap());
            if in_flight.len() == IN_FLIGHT {
                in_flight.pop_front().unwrap().await.unwrap();
            }
        }
        for confirmation in in_flight {
            confirmation.await.unwrap();
        }
    });
    let reading = tokio::spawn(async move {
        let mut messages = consumer.stream().max_messages_per_batch(1024).messages().await.unwrap();
        let mut sum = 0;
        for count in 1..=ITEMS {
            let message = messages.next().await.unwrap().unwrap();
            sum += serde_json::from_slice::<Record>(&message.payload).unwrap().number;
            if count % IN_FLIGHT as u64 == 0 || count == ITEMS {
                message.ack().await.unwrap();
            }
        }
        sum
    });
    let ((), sum) = tokio::try_join!(writing, reading).unwrap();
    reader.delete_stream("loop").await.unwrap();
    sum
}

pub fn run(runtime: &Runtime) {
    let server = runtime.block_on(Server::start());
    let (writer, reader) = (runtime.block_on(server.connect()), runtime.block_on(server.connect()));
    let sum = (0..ITEMS).sum::<u64>();
    let [ours, peer] = best([
        &mut || timed(ITEMS, &sum, || runtime.block_on(through_a_pipe(&writer, &reader))),
        &mut || timed(ITEMS, &sum, || runtime.block_on(by_hand(&writer, &reader))),
    ]);
    row("remote pipe / async-nats, 256 in flight", "ns", ours, peer, Target::TimesAsFast(1.0));
}
