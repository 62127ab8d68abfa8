//! Rebuilds a trace from events, by replaying them in order on a call stack.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::rebuild::{Draft, has_no_gap};
use crate::record::{Event, Step};
use crate::trace::{Call, Trace};

#[derive(Default)]
pub struct Events {
    host: Option<String>,
    steps: BTreeMap<u32, Step>,
    /// Calls entered, less calls left.
    balance: isize,
}

impl Draft for Events {
    type Record = Event;

    fn add(&mut self, event: Event) -> Result<(), String> {
        match event {
            Event::Metadata { .. } if self.host.is_some() => return Err("metadata".to_owned()),
            Event::Metadata { host } => self.host = Some(host),
            Event::Step { index, .. } if self.steps.contains_key(&index) => {
                return Err(format!("orderIndex {index}"));
            }
            Event::Step { index, step } => {
                self.balance += if matches!(step, Step::Enter(_)) { 1 } else { -1 };
                self.steps.insert(index, step);
            }
        }
        Ok(())
    }

    fn looks_whole(&self) -> bool {
        self.host.is_some() && self.balance == 0 && has_no_gap(&self.steps)
    }

    fn finish(self) -> Trace {
        let host: Arc<str> = self.host.as_deref().unwrap_or("?").into();
        let mut complete = has_no_gap(&self.steps);
        let mut calls = Vec::new();
        let mut stack = Vec::new();
        for step in self.steps.into_values() {
            match step {
                Step::Enter(operation) => {
                    calls.push(Call { depth: stack.len(), operation, host: host.clone() });
                    stack.push(calls.len() - 1);
                }
                Step::Leave(operation) => {
                    // A return whose entry was lost must not end the call around it.
                    complete &= stack.pop_if(|top| calls[*top].operation == operation).is_some();
                }
            }
        }
        Trace { calls, complete: complete && stack.is_empty() }
    }
}
