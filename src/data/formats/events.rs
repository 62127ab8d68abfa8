//! Events of several lines, such as a message with its stack trace.

use regex::Regex;

use super::{Format, RowReader, Rows};
use crate::record::{Record, Value};

/// Joins records `{line, file, number}`. An event has the place of its first line.
#[derive(Clone)]
pub(crate) struct EventJoiner {
    start: Regex,
    max_bytes: usize,
    held: Option<Record>,
}

impl EventJoiner {
    pub fn new(start: Regex, max_bytes: usize) -> Self {
        Self { start, max_bytes, held: None }
    }

    /// Gives the event that this line ends, by beginning another. So does one that has no room.
    pub fn add(&mut self, record: Record) -> Option<Record> {
        let line = record.values().first().and_then(Value::as_text).unwrap_or_default();
        match self.held.as_mut().and_then(|held| held.values_mut().first_mut()) {
            Some(Value::Text(event))
                if event.len() + line.len() < self.max_bytes && !self.start.is_match(line) =>
            {
                event.0.push('\n');
                event.0.push_str(line);
                None
            }
            _ => self.held.replace(record),
        }
    }

    pub fn is_holding(&self) -> bool {
        self.held.is_some()
    }

    pub fn release(&mut self) -> Option<Record> {
        self.held.take()
    }
}

impl Format for EventJoiner {
    fn line(&mut self, text: &str, _: &'static str, number: u64, rows: &mut Rows) {
        self.add(rows.line(text, number)).into_iter().for_each(|event| rows.push(event));
    }

    fn unreadable(&mut self, start: &str, number: u64, why: String, rows: &mut Rows) {
        self.pause(true, rows);
        rows.reject(start, number, why);
    }

    fn row_reader(&self, _: &Rows) -> Option<Box<dyn RowReader>> {
        None
    }

    fn pause(&mut self, at_end: bool, rows: &mut Rows) {
        self.held.take_if(|_| at_end).into_iter().for_each(|event| rows.push(event));
    }
}
