//! Counts equal traces, and sends their classes at the end, the most frequent first.

use std::collections::HashMap;
use std::fmt;

use teejoin::prelude::*;

use crate::trace::Trace;

#[derive(Stage, Default)]
#[stage(on_finish = send_classes)]
pub struct GroupTraces {
    #[input(on_trace)]
    traces: Input<Trace>,
    #[output]
    classes: Output<Class>,
    counts: HashMap<Trace, u64>,
}

impl GroupTraces {
    fn on_trace(&mut self, trace: Trace) -> StageResult {
        *self.counts.entry(trace).or_default() += 1;
        Ok(())
    }

    fn send_classes(&mut self) -> StageResult {
        let mut counts: Vec<_> = self.counts.drain().collect();
        // Ties go by content, since the order of arrival at a merge is unspecified.
        counts.sort_unstable_by(|(a, m), (b, n)| n.cmp(m).then_with(|| a.cmp(b)));
        for (rank, (trace, count)) in (1..).zip(counts) {
            self.classes.emit(Class { rank, trace, count });
        }
        Ok(())
    }
}

/// Traces that are equal. An incomplete one never shares a class with a complete one.
pub struct Class {
    rank: u64,
    trace: Trace,
    count: u64,
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rank, trace, count } = self;
        let state = if trace.complete { "" } else { "incomplete " };
        let plural = if *count == 1 { "" } else { "s" };
        writeln!(f, "class {rank}: {count} {state}trace{plural}")?;
        trace.calls.iter().try_for_each(|call| writeln!(f, "  {call}"))
    }
}

#[derive(Default)]
pub struct Totals {
    traces: u64,
    incomplete: u64,
    classes: u64,
}

impl Totals {
    pub fn with(self, class: Class) -> Self {
        Self {
            traces: self.traces + class.count,
            incomplete: self.incomplete + if class.trace.complete { 0 } else { class.count },
            classes: self.classes + 1,
        }
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { traces, incomplete, classes } = self;
        write!(f, "traces={traces} incomplete={incomplete} classes={classes}")
    }
}
