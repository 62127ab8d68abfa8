//! The `errors` port, and the stage behind most stock types.

use std::fmt;
use std::sync::LazyLock;

use super::footprint::Footprint;
use crate::extend::ItemOrigin;
use crate::prelude::*;
use crate::record::{Names, Record, Text, Value};

/// A record that a stage could not handle, as it came, and why.
pub struct Rejected(Box<Rejection>);

struct Rejection {
    error: String,
    /// In place of `error` if that fails the run. What goes to `errors` must not depend on the file's
    /// name or layout.
    in_the_file: Option<String>,
    record: Value,
    origin: ItemOrigin,
}

impl Rejected {
    /// `record` is shown with `error` on the port `errors`, or in the failure of the run.
    #[cold]
    pub fn new(error: impl fmt::Display, record: impl Into<Value>) -> Self {
        let (error, record) = (error.to_string(), record.into());
        let origin = record.as_record().map(|record| record.origin.clone()).unwrap_or_default();
        Self(Box::new(Rejection { error, in_the_file: None, record, origin }))
    }

    /// Like [`new`](Self::new), for a [`Step`](crate::config::Step), which has only borrowed the record.
    #[cold]
    pub fn taking(error: impl fmt::Display, record: &mut Record) -> Self {
        Self::new(error, std::mem::take(record))
    }

    /// Gives it an origin, for when what failed is no record.
    pub fn with_origin(mut self, origin: ItemOrigin) -> Self {
        self.0.origin = origin;
        self
    }

    /// Gives it the words to fail the run with.
    pub fn in_the_file(mut self, error: String) -> Self {
        self.0.in_the_file = Some(error);
        self
    }

    pub(super) fn into_record(self, stage: &Text) -> Record {
        let Rejection { error, record, origin, .. } = *self.0;
        error_fields().record(vec![stage.clone().into(), error.into(), record]).with_origin(origin)
    }
}

/// Those of every record on a port `errors`.
pub(crate) fn error_fields() -> Names {
    static NAMES: LazyLock<Names> =
        LazyLock::new(|| Names::new(["stage", "error", "record"]).unwrap_or_default());
    NAMES.clone()
}

impl Footprint for Rejected {
    fn footprint(&self) -> usize {
        self.0.error.footprint() + self.0.record.footprint()
    }
}

/// Sends `{stage, error, record}` to `errors`, and counts it. If nothing reads that, it is up
/// to the stage's policy and the record's origin. `stage` is [`Build::name`](crate::config::Build::name).
#[cold]
pub fn reject(
    errors: &mut Output<Record>,
    cx: &StageContext,
    stage: &Text,
    rejected: Rejected,
) -> StageResult {
    const SHOWN: usize = 200;
    if errors.is_closed() {
        let Rejection { error, in_the_file, record, origin } = *rejected.0;
        // An origin may show the cause to a client, who has no business with local paths.
        let error = in_the_file.filter(|_| !origin.is_known()).unwrap_or(error);
        let shown = record.abridged(SHOWN);
        let error = if record == Value::Null { error } else { format!("{error}, in {shown}") };
        return cx.item_failed(error, &origin);
    }
    cx.count_error();
    errors.emit(rejected.into_record(stage));
    Ok(())
}

/// Gives a record the origin of the one that it was made from.
#[inline]
pub(super) fn inherit(made: &mut Record, origin: ItemOrigin) {
    if origin.is_partial() {
        made.set(crate::data::formats::PARTIAL, true);
    }
    made.origin = origin;
}

#[derive(Stage)]
pub(crate) struct Each<T, U, F: FnMut(T, &mut Output<U>) -> Result<(), Rejected>> {
    #[input(on_item)]
    input: Input<T>,
    #[output(essential)]
    out: Output<U>,
    #[output(optional)]
    errors: Output<Record>,
    #[context]
    cx: StageContext,
    name: Text,
    handle: F,
}

impl<T, U, F: FnMut(T, &mut Output<U>) -> Result<(), Rejected>> Each<T, U, F> {
    pub fn new(name: Text, handle: F) -> Self {
        let (input, out, errors, cx) = Default::default();
        Self { input, out, errors, cx, name, handle }
    }

    #[inline]
    fn on_item(&mut self, item: T) -> StageResult {
        let handled = (self.handle)(item, &mut self.out);
        handled.or_else(|rejected| reject(&mut self.errors, &self.cx, &self.name, rejected))
    }
}
