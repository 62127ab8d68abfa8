//! The stages behind `read_lines` with `follow`.

use std::io;
use std::path::{Path, PathBuf};

use super::followed_text::{Fault, FollowedText};
use super::pieces::STANDARD;
use crate::config::{Build, Footprint, Problem, Rejected, reject};
use crate::data::formats::{Rows, is_a_pattern, matches};
use crate::extend::Saving;
use crate::prelude::*;
use crate::record::{Record, Text};
use crate::stages::Follow;
use crate::stages::event_time::Parts;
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

const COMPRESSED: [&str; 6] = ["gz", "zst", "bz2", "xz", "lz4", "zip"];

fn is_compressed(path: &Path) -> bool {
    path.extension().is_some_and(|extension| COMPRESSED.iter().any(|it| extension == *it))
}

/// A compressed file is read only as the rotation of a log.
fn plain_matches(pattern: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = matches(&pattern.to_string_lossy()).map_err(io::Error::other)?;
    paths.retain(|path| path.is_file() && !is_compressed(path) && path.to_str().is_some());
    Ok(paths)
}

/// Stores know the position by the name `stage/follow_lines#1`, which a lone stage would not get.
pub(super) fn add(
    cx: &mut Build<'_>,
    path: &str,
    only_new: bool,
    text: FollowedText,
) -> Result<(), Problem> {
    if path == STANDARD || is_compressed(path.as_ref()) {
        return Err(Problem::of_setting("follow", "only plain files can be followed"));
    }
    let follow = Follow::new(path).saved();
    let mut follow = if only_new { follow.only_new() } else { follow };
    if is_a_pattern(path) {
        let why = |error: glob::PatternError| format!("`{path}` is no pattern: {}", error.msg);
        glob::Pattern::new(path).map_err(|error| Problem::of_setting("path", why(error)))?;
        let parts = Parts::default();
        cx.has_parts(parts.clone());
        follow = follow.glob(plain_matches, parts);
    }
    let lines = follow::add(cx.pipeline(), follow, text).bounded_in_bytes();
    lines.stage_ref().set_saving(Saving::ByDefault);
    let (input, out, errors, context) = Default::default();
    let sorter = Sorter { input, out, errors, cx: context, name: cx.name(), rows: Rows::new(path) };
    let ports = cx.pipeline().add_unnamed("follow", sorter);
    lines.to(ports.input);
    cx.output(ports.out);
    cx.errors(ports.errors);
    cx.reads(path);
    Ok(())
}
