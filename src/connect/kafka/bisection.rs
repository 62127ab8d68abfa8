//! Finding the messages for which a broker has refused whole batches, by sending fewer at a time.
//!
//! Later batches may have been stored meanwhile. So that a key's newest message stays its last,
//! that is sent again behind any older one.

use std::collections::{BTreeMap, HashMap};

use rdkafka::error::KafkaError;

use super::producer::Outgoing;

/// Messages go by their number in the input.
#[derive(Default)]
pub(super) struct Bisection {
    waiting: BTreeMap<usize, Outgoing>,
    /// Each key's newest message among those stored since the first refusal.
    newest: HashMap<Vec<u8>, (usize, Outgoing)>,
    /// How many were in the last trial, if there was one.
    tried: Option<usize>,
    /// The last refusal since that trial began.
    refusal: Option<(usize, KafkaError)>,
}

impl Bisection {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn refused(&mut self, number: usize, message: Outgoing, error: KafkaError) {
        self.waiting.insert(number, message);
        self.refusal = Some((number, error));
    }

    pub fn stored(&mut self, number: usize, message: Outgoing) {
        let Some(key) = message.key.clone() else { return };
        match self.newest.get(&key) {
            Some((newer, copy)) if *newer > number => _ = self.waiting.insert(*newer, copy.clone()),
            _ => _ = self.newest.insert(key, (number, message)),
        }
    }

    /// What to send next, once all that was sent has been reported on.
    pub fn next_trial(&mut self) -> Vec<(usize, Outgoing)> {
        let last = self.tried.unwrap_or(self.waiting.len());
        let most = if self.refusal.take().is_some() { last.div_ceil(2) } else { last * 2 };
        let trial: Vec<_> = (0..most).map_while(|_| self.waiting.pop_first()).collect();
        self.tried = Some(trial.len());
        trial
    }

    /// Takes out the message of the last trial, if that went alone and was refused.
    pub fn culprit(&mut self) -> Option<(usize, Outgoing, KafkaError)> {
        let (number, error) = self.refusal.take_if(|_| self.tried == Some(1))?;
        Some((number, self.waiting.remove(&number)?, error))
    }
}
