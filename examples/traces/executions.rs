//! Rebuilds a trace from execution records, each of which knows its position and its depth.

use std::collections::BTreeMap;

use crate::rebuild::{Draft, has_no_gap};
use crate::record::Execution;
use crate::trace::{Call, Trace};

#[derive(Default)]
pub struct Executions {
    /// A map, so that a wild position costs no more than any other.
    calls: BTreeMap<u32, Call>,
}

impl Draft for Executions {
    type Record = Execution;

    fn add(&mut self, Execution { eoi, call }: Execution) -> Result<(), String> {
        if self.calls.contains_key(&eoi) {
            return Err(format!("eoi {eoi}"));
        }
        self.calls.insert(eoi, call);
        Ok(())
    }

    fn looks_whole(&self) -> bool {
        has_no_gap(&self.calls)
    }

    fn finish(self) -> Trace {
        let whole = self.looks_whole();
        let calls: Vec<_> = self.calls.into_values().collect();
        let all_have_callers = calls.windows(2).all(|pair| pair[1].depth <= pair[0].depth + 1);
        Trace { calls, complete: whole && all_have_callers }
    }
}
