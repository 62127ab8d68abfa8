//! Noticing the messages that a stream's limits removed before a consumer had read them.
//!
//! The server passes over them in silence. They show as a gap in the stream's sequence that other
//! sources' deliveries do not explain, and that lies before the stream's first message. Nothing can
//! be told of a consumer with a filter, or of a stream that keeps only each subject's latest.

use std::ops::Range;

use serde_json::Value;

use super::pull::Delivery;

/// The latest first delivery that this source knows of.
pub(super) struct Retention {
    sequence: u64,
    /// Its place among the consumer's deliveries, plus this source's later repeats.
    turn: u64,
}

/// Places in the stream, of which at least `unread` went to no source.
pub(super) struct Gap {
    places: Range<u64>,
    unread: u64,
}

impl Retention {
    /// From the server's description of the consumer.
    pub fn of(consumer: &Value) -> Option<Self> {
        let (config, delivered) = (&consumer["config"], &consumer["delivered"]);
        let filter = config["filter_subject"].as_str().unwrap_or_default();
        let takes_all = matches!(filter, "" | ">")
            && config["filter_subjects"].is_null()
            && config["deliver_policy"] != "last_per_subject";
        let (sequence, turn) =
            (delivered["stream_seq"].as_u64()?, delivered["consumer_seq"].as_u64()?);
        takes_all.then_some(Self { sequence, turn })
    }

    /// All that the consumer has yet to read.
    pub fn ahead(&self) -> Gap {
        Gap { places: self.sequence + 1..u64::MAX, unread: u64::MAX }
    }

    /// Notes a delivery, and gives the gap before it, if any.
    pub fn note(&mut self, delivery: &Delivery) -> Option<Gap> {
        if !delivery.is_first || delivery.sequence <= self.sequence {
            self.turn += u64::from(!delivery.is_first);
            return None;
        }
        let places = self.sequence + 1..delivery.sequence;
        let elsewhere = delivery.turn.saturating_sub(self.turn + 1);
        let unread = (places.end - places.start).saturating_sub(elsewhere);
        (self.sequence, self.turn) = (delivery.sequence, delivery.turn);
        (unread > 0).then_some(Gap { places, unread })
    }
}

impl Gap {
    /// Says what was lost, given the server's description of the stream.
    pub fn loss(&self, stream: &Value, consumer: &str) -> Option<String> {
        let (config, first) = (&stream["config"], stream["state"]["first_seq"].as_u64()?);
        let count = first.saturating_sub(self.places.start).min(self.unread);
        let (name, next) = (config["name"].as_str()?, first.min(self.places.end));
        let has = |limit: &str| config[limit].as_i64() > Some(0);
        // From any other stream, only an acknowledgement or an order removes a message.
        let drops =
            has("max_age") || (config["discard"] == "old" && (has("max_msgs") || has("max_bytes")));
        (count > 0 && drops && !has("max_msgs_per_subject")).then(|| {
            format!(
                "{count} messages of the stream `{name}`, before message {next}, were removed \
                 before the consumer `{consumer}` had read them"
            )
        })
    }
}
