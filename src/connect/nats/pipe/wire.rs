//! The subjects and messages of a remote pipe, which are API.
//! `docs/contributing/formats.md` describes them.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use async_nats::Message;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::super::publish::Outgoing;
use crate::extend::BoxError;

pub(super) const VERSION: &str = "1";
/// Of the server's size limit, what is kept for headers.
pub(super) const HEADER_ROOM: usize = 2048;
/// The length before each item.
pub(super) const FRAME: usize = 4;

const FORMAT: &str = "Teejoin-Format";
const WRITER: &str = "Teejoin-Writer";
const KIND: &str = "Teejoin-Kind";
const WATERMARK: &str = "Teejoin-Watermark";
const SIGNAL: &str = "Teejoin-Signal";
const SIGNAL_ID: &str = "Teejoin-Signal-Id";
const COPIES: &str = "Teejoin-Copies";
pub(super) const CAUSES: &str = "Teejoin-Causes";

#[derive(Clone)]
pub(super) struct Names {
    pub pipe: String,
    pub stream: String,
}

impl Names {
    pub fn new(pipe: String) -> Self {
        Self { stream: format!("teejoin_pipe_{pipe}"), pipe }
    }

    /// The stream that has the leases on its places, and the start of its subjects.
    pub fn places(&self) -> (String, String) {
        (format!("teejoin_places_{}", self.pipe), format!("teejoin.places.{}", self.pipe))
    }

    pub fn all(&self) -> String {
        format!("teejoin.pipe.{}.>", self.pipe)
    }

    pub fn lane(&self, reader: usize) -> String {
        format!("teejoin.pipe.{}.{reader}.>", self.pipe)
    }

    /// What counts against the capacity, and goes when the reader commits.
    pub fn data(&self, reader: impl fmt::Display, writer: impl fmt::Display) -> String {
        format!("teejoin.pipe.{}.{reader}.data.{writer}", self.pipe)
    }

    /// In the stream of the places: the id of the last such message that the reader has purged.
    pub fn receipt(&self, reader: usize, writer: usize) -> String {
        format!("{}.receipt.{reader}.{writer}", self.places().1)
    }

    /// The copies of one signal, which stay until the reader has raised it and committed.
    pub fn copies(&self, reader: usize, id: &str) -> String {
        format!("teejoin.pipe.{}.{reader}.copies.{id}", self.pipe)
    }

    /// It stays for good, so that a process that rejoins learns of it.
    pub fn end(&self, reader: impl fmt::Display, writer: usize) -> String {
        format!("teejoin.pipe.{}.{reader}.end.{writer}", self.pipe)
    }
}

impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the remote pipe `{}`", self.pipe)
    }
}

/// Which signal a message is a copy of, and how many writers bring one.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Identity {
    pub id: String,
    pub copies: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Content {
    Items(Bytes),
    Signal { name: String, identity: Identity, json: Bytes },
    End,
}

pub(super) struct PipeMessage {
    pub writer: usize,
    pub content: Content,
    /// The writer's, once the content has been sent on.
    pub watermark: Option<SystemTime>,
}

impl PipeMessage {
    /// `id` must be new for each message.
    pub fn write(self, names: &Names, reader: usize, id: &str) -> Outgoing {
        let data = names.data(reader, self.writer);
        let message = match self.content {
            Content::Items(items) => Outgoing::new(data, id, items).header(KIND, "items"),
            Content::End => {
                Outgoing::new(names.end(reader, self.writer), id, Bytes::new()).header(KIND, "end")
            }
            Content::Signal { name, identity: Identity { id: signal, copies }, json } => {
                let subject = if copies > 1 { names.copies(reader, &signal) } else { data };
                // A worker that rejoins and passes a signal on again gives it the same id.
                let id = format!("{signal}-{}-{reader}", self.writer);
                let message = Outgoing::new(subject, &id, json).header(KIND, "signal");
                message.header(SIGNAL, name).header(SIGNAL_ID, signal).header(COPIES, copies)
            }
        };
        let message = message.header(FORMAT, VERSION).header(WRITER, self.writer);
        match self.watermark {
            Some(time) => message.header(WATERMARK, to_nanos(time)),
            None => message,
        }
    }

    /// The format of a message that another version has written.
    pub fn foreign_format(message: &Message) -> Option<&str> {
        header(message, FORMAT).filter(|format| *format != VERSION)
    }

    /// Headers that it does not know are passed over, so that later versions can add some.
    pub fn read(message: &Message, writers: usize) -> Result<Self, String> {
        parsed::<u32>(message, FORMAT)?;
        let writer = parsed(message, WRITER)?;
        if writer >= writers {
            return Err(format!("the pipe has no writer {writer}"));
        }
        let content = match parsed::<String>(message, KIND)?.as_str() {
            "items" => Content::Items(message.payload.clone()),
            "end" => Content::End,
            "signal" => {
                let (id, copies) =
                    (parsed::<String>(message, SIGNAL_ID)?, parsed(message, COPIES)?);
                super::check_name("a signal", &id).map_err(|why| why.to_string())?;
                let (name, json) = (parsed(message, SIGNAL)?, message.payload.clone());
                Content::Signal { name, identity: Identity { id, copies }, json }
            }
            kind => return Err(format!("its kind, `{kind}`, is unknown")),
        };
        let watermark = match header(message, WATERMARK) {
            Some(_) => Some(from_nanos(parsed(message, WATERMARK)?).ok_or("its time is too far")?),
            None => None,
        };
        Ok(Self { writer, content, watermark })
    }
}

pub(super) fn header<'a>(message: &'a Message, name: &'static str) -> Option<&'a str> {
    Some(message.headers.as_ref()?.get(name)?.as_str())
}

fn parsed<V: FromStr>(message: &Message, name: &'static str) -> Result<V, String> {
    let value = header(message, name).and_then(|value| value.parse().ok());
    value.ok_or_else(|| format!("its header `{name}` is missing or malformed"))
}

pub(super) fn to_nanos(time: SystemTime) -> i128 {
    match time.duration_since(UNIX_EPOCH) {
        Ok(after) => after.as_nanos() as i128,
        Err(before) => -(before.duration().as_nanos() as i128),
    }
}

pub(super) fn from_nanos(nanos: i128) -> Option<SystemTime> {
    let (seconds, rest) =
        (nanos.unsigned_abs() / 1_000_000_000, nanos.unsigned_abs() % 1_000_000_000);
    let span = Duration::new(seconds.try_into().ok()?, rest as u32);
    if nanos < 0 { UNIX_EPOCH.checked_sub(span) } else { UNIX_EPOCH.checked_add(span) }
}

pub(super) fn put_item(pack: &mut Vec<u8>, item: &[u8]) {
    pack.extend((item.len() as u32).to_be_bytes());
    pack.extend(item);
}

/// Takes the first item off a pack. `None` if the pack is cut short.
pub(super) fn take_item<'a>(pack: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = pack.split_first_chunk::<FRAME>()?;
    let (item, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    *pack = rest;
    Some(item)
}

/// FNV-1a of the key's JSON, folded so that every bit of it counts in a small remainder.
pub(super) fn hash(key: &impl Serialize) -> Result<u64, BoxError> {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
    let hash = serde_json::to_vec(key)?.iter().fold(0xcbf2_9ce4_8422_2325, step);
    Ok(hash ^ (hash >> 32))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_crosses_exactly_on_either_side_of_the_epoch() {
        let span = Duration::new(1_700_000_000, 123_456_700);
        for time in [UNIX_EPOCH - span, UNIX_EPOCH, UNIX_EPOCH + span] {
            assert_eq!(from_nanos(to_nanos(time)), Some(time));
        }
        assert_eq!(from_nanos(i128::MIN), None);
    }

    #[test]
    fn random_headers_are_read_within_bounds_or_refused() {
        let far = [i128::MAX, i128::MIN, u64::MAX.into(), i128::from(i64::MAX) * 1_000_000_000];
        let plain = ["0", "1", "2", "-1", "", "items", "end", "signal", "a.b", "é", "1e9", ">"];
        let values = [&far.map(|n| n.to_string())[..], &plain.map(str::to_owned)].concat();
        let sound = [(FORMAT, "1"), (WRITER, "1"), (KIND, "signal"), (WATERMARK, "5")];
        let sound = [&sound[..], &[(SIGNAL, "flush"), (SIGNAL_ID, "a"), (COPIES, "2")]].concat();
        let (mut rng, mut read) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..5000 {
            let mut headers = async_nats::HeaderMap::new();
            for &(name, value) in &sound {
                match rng.u8(..8) {
                    0 => {}
                    1 | 2 => headers.insert(name, values[rng.usize(..values.len())].as_str()),
                    _ => headers.insert(name, value),
                }
            }
            let message = Message {
                subject: "pipe".into(),
                reply: None,
                payload: Bytes::new(),
                headers: Some(headers),
                status: None,
                description: None,
                length: 0,
            };
            if let Ok(pipe_message) = PipeMessage::read(&message, 2) {
                assert!(pipe_message.writer < 2, "{message:?}");
                read += 1;
            }
        }
        assert!((100..4900).contains(&read), "{read} were read");
    }

    #[test]
    fn a_damaged_pack_is_split_with_no_byte_lost() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut pack = Vec::new();
            (0..4).for_each(|_| put_item(&mut pack, &vec![rng.u8(..3); rng.usize(..9)]));
            let at = rng.usize(..pack.len());
            if rng.bool() {
                pack.truncate(at)
            } else {
                pack[at] = rng.u8(..)
            }
            let (mut rest, mut rebuilt) = (&pack[..], Vec::new());
            while let Some(item) = take_item(&mut rest) {
                put_item(&mut rebuilt, item);
            }
            assert_eq!([&rebuilt[..], rest].concat(), pack);
        }
    }
}
