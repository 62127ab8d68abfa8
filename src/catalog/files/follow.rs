//! The stages behind `read_lines` with `follow`.

use super::followed_text::{Fault, FollowedText};
use crate::config::{Build, Footprint, Rejected, reject};
use crate::data::formats::Rows;
use crate::extend::Saving;
use crate::prelude::*;
use crate::record::{Record, Text};
use crate::stages::Follow;
use crate::stages::files::follow;

impl Footprint for Fault {
    fn footprint(&self) -> usize {
        if let Self::BadLine(_, line) = self { line.footprint() } else { 0 }
    }
}

/// Sends the follower's faults to `errors`.
#[derive(Stage)]
struct Sorter {
    #[input(on_line)]
    input: Input<Result<Record, Fault>>,
    #[output(essential)]
    out: Output<Record>,
    #[output(optional)]
    errors: Output<Record>,
    #[context]
    cx: StageContext,
    name: Text,
    rows: Rows,
}

impl Sorter {
    fn on_line(&mut self, line: Result<Record, Fault>) -> StageResult {
        let is_read = || !self.errors.is_closed();
        let rejected = match line {
            Ok(record) => {
                self.out.emit(record);
                return Ok(());
            }
            // The message has the place already.
            Err(Fault::BadLine(why, line)) => Rejected::new(why, is_read().then_some(line)),
            Err(Fault::Lost(loss)) if is_read() => {
                Rejected::new(&loss, self.rows.line("", loss.line))
            }
            Err(Fault::Lost(loss)) => return loss.report(&self.cx),
        };
        reject(&mut self.errors, &self.cx, &self.name, rejected)
    }
}

/// Stores know the position by the name `stage/follow_lines#1`, which a lone stage would not get.
pub(super) fn add(cx: &mut Build<'_>, path: &str, follow: Follow, text: FollowedText) {
    let lines = follow::add(cx.pipeline(), follow, text).bounded_in_bytes();
    lines.stage_ref().set_saving(Saving::ByDefault);
    let (input, out, errors, context) = Default::default();
    let sorter = Sorter { input, out, errors, cx: context, name: cx.name(), rows: Rows::new(path) };
    let ports = cx.pipeline().add_unnamed("follow", sorter);
    lines.to(ports.input);
    cx.output(ports.out);
    cx.errors(ports.errors);
    cx.reads(path);
}
