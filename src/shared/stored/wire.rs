//! Entries and snapshots as they are stored: a byte for the format, and then CBOR.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::messaging::session::Clock;
use crate::messaging::{Error, ErrorKind, Result};

const FORMAT: u8 = 1;
/// The most that an entry takes beside its operations, with the largest clock.
pub(super) const ENTRY_OVERHEAD: usize = 5 << 10;
/// The most that an operation takes beside its own bytes.
pub(super) const OP_OVERHEAD: usize = 16;

/// A client numbers its entries and has one under way at a time, so a repeat has no higher number.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub client: u64,
    pub number: u64,
    /// The identity of the log that it is meant for, once that has one.
    pub log: Option<u64>,
    /// What its author had seen.
    pub after: Clock,
    pub body: Body,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Body {
    /// A piece of a first state. The first client to send its last piece starts the variable.
    Start {
        piece: ByteBuf,
        is_last: bool,
    },
    Ops(Vec<Op>),
}

/// The version that it requires, if any, and the operation.
pub(super) type Op = (Option<u64>, ByteBuf);

/// What every copy works out alike from the log, beside the state.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    /// The client that started the variable, which tells this log from any other.
    pub identity: Option<u64>,
    /// For each client, the number and the position of its last entry.
    pub clients: BTreeMap<u64, (u64, u64)>,
    /// Since a snapshot was last due.
    pub entries: u64,
    pub bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Image<D> {
    pub ledger: Ledger,
    pub version: u64,
    pub after: Clock,
    pub state: D,
}

pub(super) fn seal(value: &impl Serialize) -> Result<Vec<u8>> {
    encode_after(vec![FORMAT], value)
}

pub(super) fn unseal<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match bytes.split_first() {
        Some((&FORMAT, rest)) => decode(rest),
        other => {
            let format = other.map_or(0, |(format, _)| *format);
            let why = format!("it has format {format}, and this teejoin reads format {FORMAT}");
            Err(Error::new(ErrorKind::Damaged, why))
        }
    }
}

fn encode_after(mut bytes: Vec<u8>, value: &impl Serialize) -> Result<Vec<u8>> {
    let encoded = ciborium::into_writer(value, &mut bytes);
    encoded.map_err(|why| Error::invalid(format!("a value cannot be encoded: {why}")))?;
    Ok(bytes)
}

/// Also reads the value back, since one that nobody can read would stop every copy for good.
pub(super) fn encode<T: Serialize + DeserializeOwned>(value: &T) -> Result<Vec<u8>> {
    let bytes = encode_after(Vec::new(), value)?;
    let refuse = |why| Error::invalid(format!("a value would not read back: {why}"));
    decode::<T>(&bytes).map_err(refuse)?;
    Ok(bytes)
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    ciborium::from_reader(bytes).map_err(|error| {
        let why = match error {
            ciborium::de::Error::Semantic(_, why) => format!("it is of another type ({why})"),
            error => format!("it is damaged ({error})"),
        };
        Error::new(ErrorKind::Damaged, why)
    })
}
