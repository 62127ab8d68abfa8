//! Signals on a remote pipe.
//!
//! A signal that went to several workers comes back from each of them, and must be raised once. So
//! it keeps an id from pipe to pipe. Within a worker the id travels as a signal of its own, a
//! [`Label`], just ahead of the user's.

use std::any::Any;
use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::super::link::unique_token;
use super::wire::Identity;
use crate::extend::BoxError;
use crate::extend::{SignalInHand, SignalOrigin};
use crate::messaging::Codec;
use crate::{Signal, StageContext};

type Encoded = Result<Vec<u8>, BoxError>;

/// A type of signal that may cross.
#[derive(Clone)]
pub(super) struct Kind {
    pub name: String,
    /// `None` for a signal of another type.
    pub encode: fn(&dyn Any) -> Option<Encoded>,
    pub raise: fn(&[u8], Label, &mut StageContext) -> Result<(), BoxError>,
}

impl Kind {
    pub fn of<S: Signal + Serialize + DeserializeOwned>(name: String) -> Self {
        Self {
            name,
            encode: |signal| signal.downcast_ref().map(|signal| Codec::<S>::json().encode(signal)),
            raise: |json, label, cx| {
                let signal = Codec::<S>::json().decode(json)?;
                cx.raise(label);
                cx.raise(signal);
                Ok(())
            },
        }
    }
}

/// The identity of the next signal from the same stage. `copies` is how many readers raise it.
pub(super) struct Label(pub Identity);

impl Signal for Label {}

/// The labels that a writer has seen, each with the number of the signal that it is for.
#[derive(Default)]
pub(super) struct Labels(HashMap<SignalOrigin, (u64, Identity)>);

impl Labels {
    pub fn note(&mut self, signal: &SignalInHand) {
        if let Some(Label(identity)) = signal.as_any().downcast_ref() {
            self.0.insert(signal.origin(), (signal.number() + 1, identity.clone()));
        }
    }

    pub fn identify(&mut self, signal: &SignalInHand, writers: usize) -> Identity {
        match self.0.remove(&signal.origin()) {
            Some((number, Identity { id, copies })) if number == signal.number() => {
                Identity { id, copies: copies.min(writers) }
            }
            _ => Identity { id: unique_token(), copies: 1 },
        }
    }
}

pub(super) struct Arrival {
    pub name: String,
    pub identity: Identity,
    pub json: Bytes,
}

/// The signals of which a reader has yet to get every copy, oldest first.
#[derive(Default)]
pub(super) struct PendingSignals(Vec<(Arrival, BTreeSet<usize>)>);

impl PendingSignals {
    pub fn arrive(&mut self, arrival: Arrival, writer: usize) {
        match self.0.iter_mut().find(|(first, _)| first.identity.id == arrival.identity.id) {
            Some((_, writers)) => drop(writers.insert(writer)),
            None => self.0.push((arrival, [writer].into())),
        }
    }

    /// Takes those whose last copy has come, or will never come because its writer has ended.
    pub fn take_due(&mut self, ended: &[bool]) -> Vec<Arrival> {
        let is_due = |(arrival, writers): &mut (Arrival, BTreeSet<usize>)| {
            let mut owing = (0..ended.len()).filter(|writer| !writers.contains(writer));
            writers.len() >= arrival.identity.copies || owing.all(|writer| ended[writer])
        };
        self.0.extract_if(.., is_due).map(|(arrival, _)| arrival).collect()
    }
}
