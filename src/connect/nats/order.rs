//! Getting a consumer's messages in the order of the stream.
//!
//! What was delivered to a process that died, or was lost on the way, would come again only after
//! `ack_wait`, behind newer messages. So it is *taken back*: refused in the name of whoever had it,
//! fetched, and sorted.

use std::sync::Arc;

use async_nats::jetstream::AckKind;
use serde_json::Value;
use tokio::time::Instant;

use super::consumer::Consumer;
use super::link::BrokerError;
use super::pull::{Delivery, WAIT};

/// How many places in the stream are refused. Anything older comes after `ack_wait`.
const MOST_REFUSED: u64 = 1 << 20;

/// Follows the numbers that the server gives to a consumer's deliveries.
#[derive(Default)]
pub(super) struct Turns {
    /// Of the last delivery. `None` if some have not come here, and have not been taken back.
    last: Option<u64>,
    /// A request has failed, which explains the next gap.
    has_failed: bool,
    /// The gaps that nothing explains but another source.
    strange_gaps: u32,
}

impl Turns {
    pub fn note(&mut self, delivery: &Delivery) {
        let Some(last) = self.last.take() else { return };
        if delivery.turn == last + 1 {
            self.last = Some(delivery.turn);
        } else if !std::mem::take(&mut self.has_failed) {
            self.strange_gaps += 1;
        }
    }

    pub fn note_failure(&mut self) {
        self.has_failed = true;
    }

    /// For when the source has given messages back.
    pub fn lose_track(&mut self) {
        self.last = None;
    }

    /// One gap is let pass, since a cluster may deliver to a process that has just died.
    fn is_shared(&self) -> bool {
        self.strange_gaps > 1
    }
}

/// How the messages of a batch relate to those that the source has not got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    /// It holds all that is unacknowledged, so no earlier message can come.
    Kept,
    Unknown,
}

/// Whether messages must be taken back before any are sent.
pub(super) fn is_disturbed(consumer: &Consumer) -> bool {
    consumer.turns.lock().last.is_none()
}

/// Adds to `batch` all that is unacknowledged and not held, asking for `most` at a time, and sorts
/// it. Gives up if other sources seem to share the consumer.
pub(super) async fn take_back(
    consumer: &Arc<Consumer>,
    most: usize,
    batch: &mut Vec<Delivery>,
) -> Result<Order, BrokerError> {
    let began = Instant::now();
    let order = loop {
        if consumer.turns.lock().is_shared() || began.elapsed() > 2 * (consumer.ack_wait + WAIT) {
            break Order::Unknown;
        }
        consumer.settlements.done().await;
        let info = consumer.info().await?;
        let (pending, held) = (number(&info["num_ack_pending"]) as usize, consumer.held().len());
        let turn = number(&info["delivered"]["consumer_seq"]);
        let last = consumer.turns.lock().last.replace(turn);
        if pending <= held {
            break Order::Kept;
        }
        if last != Some(turn) {
            refuse_others(consumer, &info)
                .await
                .inspect_err(|_| consumer.turns.lock().lose_track())?;
        }
        let fetched = consumer.fetch(most.min(pending - held), WAIT).await?;
        let is_in_vain = !fetched.is_empty() && fetched.iter().all(|it| it.is_first);
        batch.extend(fetched);
        if is_in_vain {
            tokio::time::sleep(WAIT).await;
        }
    };
    batch.sort_by_key(|delivery| delivery.sequence);
    Ok(order)
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// The server does not tell which messages are unacknowledged, and ignores a refusal of any other.
async fn refuse_others(consumer: &Consumer, info: &Value) -> Result<(), BrokerError> {
    let Consumer { link, stream, name, .. } = consumer;
    let delivered = &info["delivered"];
    let (last, turn) = (number(&delivered["stream_seq"]), number(&delivered["consumer_seq"]));
    let floor = number(&info["ack_floor"]["stream_seq"]).max(last.saturating_sub(MOST_REFUSED));
    let reply = |sequence| format!("$JS.ACK.{stream}.{name}.1.{sequence}.{turn}.0.0");
    let (client, refusal) = (link.context.client(), || AckKind::Nak(None).into());
    let mut others = (floor + 1..=last).filter(|&it| !consumer.holds(it)).peekable();
    for count in 1_u64.. {
        let Some(sequence) = others.next() else { break };
        // The server answers in order, so one answer stands for all before it.
        if count % 1024 == 0 || others.peek().is_none() {
            let answer = link.bounded(client.request(reply(sequence), refusal())).await?;
            answer.map_err(BrokerError::passing)?;
        } else {
            let sent = link.bounded(client.publish(reply(sequence), refusal())).await?;
            sent.map_err(BrokerError::passing)?;
        }
    }
    Ok(())
}
