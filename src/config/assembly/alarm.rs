//! Reads the unread `errors` of an unfinished file, which must not pass for success.

use crate::prelude::*;
use crate::record::{Record, Value};

#[derive(Stage, Default)]
struct Alarm {
    #[input(on_error)]
    errors: Input<Record>,
    #[context]
    cx: StageContext,
}

pub(super) fn add(errors: Flow<Record>) {
    let ports = errors.pipeline().add_unnamed("alarm", Alarm::default());
    errors.to(ports.errors);
}

impl Alarm {
    /// The run goes on to show the other errors, unless a source would acknowledge this record.
    fn on_error(&mut self, error: Record) -> StageResult {
        let [stage, why] = ["stage", "error"].map(|name| error.get(name).and_then(Value::as_text));
        let (stage, why) = (stage.unwrap_or_default(), why.unwrap_or_default());
        if self.cx.passes_checkpoints() {
            let why = format!("nothing reads `{stage}.errors`, and a record has failed: {why}");
            return Err(StageError::fatal(why));
        }
        self.cx.fail_at_end_for(
            stage,
            format!("a record has failed, and nothing reads `errors`: {why}"),
        );
        Ok(())
    }
}
