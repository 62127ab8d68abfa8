//! Sends each kind of record to an output of its own type.

use teejoin::prelude::*;

use crate::record::{Event, Execution, Part, Record};

#[derive(Stage, Default)]
pub struct Split {
    #[input(on_record)]
    records: Input<Part<Record>>,
    #[output]
    executions: Output<Part<Execution>>,
    #[output]
    events: Output<Part<Event>>,
}

impl Split {
    fn on_record(&mut self, Part { place, trace_id, record }: Part<Record>) -> StageResult {
        match record {
            Record::Execution(record) => self.executions.emit(Part { place, trace_id, record }),
            Record::Event(record) => self.events.emit(Part { place, trace_id, record }),
        }
        Ok(())
    }
}
