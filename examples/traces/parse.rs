//! Turns lines into records, and sends those that make no sense to a port of their own.

use teejoin::prelude::*;

use crate::damage::{Damage, Problem};
use crate::lines::Line;
use crate::log::Kinds;
use crate::record::{Event, Execution, Kind, Part, Record, Step};
use crate::trace::Call;

/// A position or a depth past this is taken for damage.
const LARGEST_INDEX: u32 = 10_000_000;

#[derive(Stage, Default)]
pub struct Parse {
    #[input(on_line)]
    lines: Input<Line>,
    #[output]
    records: Output<Part<Record>>,
    #[output]
    damaged: Output<Damage>,
    kinds: Kinds,
}

impl Parse {
    pub fn new(kinds: Kinds) -> Self {
        Self { kinds, ..Self::default() }
    }

    fn on_line(&mut self, Line { place, text }: Line) -> StageResult {
        match text.and_then(|text| self.parse(&text)) {
            Ok(Some((trace_id, record))) => self.records.emit(Part { place, trace_id, record }),
            Ok(None) => {}
            Err(problem) => self.damaged.emit(Damage { place, problem }),
        }
        Ok(())
    }

    /// The trace's id and the record, or `None` for a record that is no part of a trace.
    fn parse(&self, text: &str) -> Result<Option<(i64, Record)>, Problem> {
        let mut fields = Fields(text.split(';'));
        let key = fields.text("kind")?;
        let kind = self.kinds.get(key).ok_or_else(|| Problem::UnknownKind(key.to_owned()))?;
        fields.number("loggingTimestamp")?;
        match kind {
            Kind::Execution => execution(fields).map(Some),
            Kind::Metadata => metadata(fields).map(Some),
            Kind::Before => step(fields, Step::Enter).map(Some),
            Kind::After => step(fields, Step::Leave).map(Some),
            Kind::Other => Ok(None),
        }
    }
}

fn execution(mut fields: Fields<'_>) -> Result<(i64, Record), Problem> {
    let operation = fields.text("operation")?.to_owned();
    fields.text("session")?;
    let trace_id = fields.number("traceId")?;
    fields.number("tin")?;
    fields.number("tout")?;
    let host = fields.text("host")?.into();
    let (eoi, ess) = (fields.index("eoi")?, fields.index("ess")?);
    // A call's ancestors were all entered before it, and only the first call has none.
    if ess > eoi || (ess == 0 && eoi > 0) {
        return Err(Problem::ImpossibleDepth { eoi, ess });
    }
    let call = Call { depth: ess as usize, operation, host };
    Ok((trace_id, Record::Execution(Execution { eoi, call })))
}

fn metadata(mut fields: Fields<'_>) -> Result<(i64, Record), Problem> {
    let trace_id = fields.number("traceId")?;
    fields.number("threadId")?;
    fields.text("session")?;
    let host = fields.text("host")?.to_owned();
    fields.number("parentTraceId")?;
    fields.number("parentOrderId")?;
    Ok((trace_id, Record::Event(Event::Metadata { host })))
}

fn step(mut fields: Fields<'_>, make: fn(String) -> Step) -> Result<(i64, Record), Problem> {
    fields.number("timestamp")?;
    let trace_id = fields.number("traceId")?;
    let index = fields.index("orderIndex")?;
    let step = make(fields.text("operation")?.to_owned());
    fields.text("class")?;
    Ok((trace_id, Record::Event(Event::Step { index, step })))
}

/// The rest of a line. Each field is asked for by name, so that a complaint can name it.
struct Fields<'a>(std::str::Split<'a, char>);

impl<'a> Fields<'a> {
    fn text(&mut self, name: &'static str) -> Result<&'a str, Problem> {
        self.0.next().map(str::trim).ok_or(Problem::Missing(name))
    }

    fn number(&mut self, name: &'static str) -> Result<i64, Problem> {
        let text = self.text(name)?;
        text.parse().map_err(|_| Problem::NotANumber(name, text.to_owned()))
    }

    fn index(&mut self, name: &'static str) -> Result<u32, Problem> {
        let number = self.number(name)?;
        let index = u32::try_from(number).ok().filter(|&index| index <= LARGEST_INDEX);
        index.ok_or(Problem::OutOfRange(name, number))
    }
}
