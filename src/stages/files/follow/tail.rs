//! Reading a log's files in order, and telling the follower what has come of it.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::claims::LogId;
use super::cursor::{Cursor, Lines};
use super::log::Log;
use super::position::{Kind, Position};
use super::{Decoding, Loss};
use crate::prelude::*;
use crate::stages::files::BLOCK;
use crate::text::splitter::Mark;

/// How long a rotated file's writer has to end the last line, before that is emitted as it is.
const LAST_LINE_GRACE: Duration = Duration::from_secs(5);

/// What to pass on, and the position behind it.
pub(super) struct Event<T> {
    pub log: LogId,
    pub item: Option<Item<T>>,
    pub progress: Option<Progress>,
}

pub(super) enum Item<T> {
    /// A line, a bad line, or the failure that ends the reading.
    Line(StageResult<T>),
    Lost(Loss),
}

pub(super) enum Progress {
    /// In the file of that index.
    Mark(usize, Mark),
    Position(Position),
    /// A glob has a new log.
    Found(Arc<Path>, Position),
    /// Its path has no file of its own.
    Absent,
    /// Nothing is left of it.
    Gone,
}

/// What a look at one file has led to.
enum Step {
    Advanced,
    /// It has nothing for now, so the next file may be read.
    Idle,
    /// It has more, but must be found first.
    Stuck,
}

pub(super) struct Tail<D: Decoding> {
    pub id: LogId,
    pub log: Log<D>,
    decoding: D,
    pub events: Vec<Event<D::Item>>,
}

impl<D: Decoding> Tail<D> {
    pub fn new(id: LogId, log: Log<D>, decoding: D) -> Self {
        Self { id, log, decoding, events: Vec::new() }
    }

    /// Returns whether there may be more to read at once.
    pub fn step(&mut self, now: Instant) -> io::Result<bool> {
        if self.log.has_changed {
            self.announce(None);
        }
        for index in 0..self.log.files.len() {
            match self.advance(index, now)? {
                Step::Advanced => return Ok(true),
                Step::Idle => {}
                Step::Stuck => {
                    self.log.must_search = true;
                    break;
                }
            }
        }
        Ok(false)
    }

    pub fn announce(&mut self, item: Option<Item<D::Item>>) {
        self.log.has_changed = false;
        let progress = Some(Progress::Position(self.log.position()));
        self.events.push(Event { log: self.id, item, progress });
    }

    fn emit(&mut self, index: usize, (lines, after): (Lines<D>, Mark)) {
        let log = self.id;
        let event = |item, after| Event { log, item, progress: Some(Progress::Mark(index, after)) };
        let lines = lines.into_iter().map(|(line, after)| event(Some(Item::Line(line)), after));
        self.events.extend(lines.chain([event(None, after)]));
    }

    /// Emits the event that waits for more lines at the end of that file.
    pub fn release(&mut self, index: usize) {
        let file = &mut self.log.files[index];
        if let Some(cursor) = file.cursor.as_mut().filter(|cursor| cursor.holds_lines()) {
            let released = cursor.release();
            file.known.after = released.1;
            self.emit(index, released);
        }
    }

    fn advance(&mut self, index: usize, now: Instant) -> io::Result<Step> {
        let (files, later) = self.log.files.split_at_mut(index + 1);
        let file = &mut files[index];
        let (length, offset) = (file.known.seen.length, file.offset());
        if file.known.missing_before > 0 {
            let files = std::mem::take(&mut file.known.missing_before);
            self.announce(Some(Item::Lost(Loss::of_files(&self.log.path, files))));
            return Ok(Step::Advanced);
        }
        let is_read = file.is_read();
        if !is_read && offset < file.left.unwrap_or(length) {
            return self.read_block(index);
        }
        let is_superseded = later.iter().any(|file| file.known.seen.length > 0);
        let has_its_end =
            is_superseded || file.known.is_continued || file.known.has_lost_end || offset < length;
        if let Some(cursor) = file.cursor.as_ref().filter(|cursor| cursor.holds_lines()) {
            if !has_its_end && now.duration_since(cursor.fed) < self.decoding.patience() {
                return Ok(Step::Idle);
            }
            self.release(index);
            return Ok(Step::Advanced);
        }
        // Nothing shows that the next file begins with the rest of this line.
        let is_cut = file.known.is_continued
            && (file.is_gone() || later.first().is_some_and(|next| next.known.missing_before > 0));
        if file.known.has_lost_end || (!is_read && (offset < length || is_cut)) {
            self.give_up(index);
            return Ok(Step::Advanced);
        }
        if file.content.is_none() && file.left.is_none() && file.known.kind == Kind::Growing {
            // It may have had more than was seen.
            return Ok(Step::Stuck);
        }
        if file.known.is_continued && !later.is_empty() {
            self.carry_over(index);
            return Ok(Step::Advanced);
        }
        let has_ended = file.known.kind != Kind::Growing
            || file.is_deleted
            || file.is_quiet_for(LAST_LINE_GRACE, now);
        // A glob waits for no successor of a deleted file.
        let is_over = is_superseded || (file.is_deleted && self.log.neighbours.is_some());
        if !is_read && has_ended && is_over && !file.has_a_writer(now) {
            self.end_last_line(index);
            return Ok(Step::Advanced);
        }
        Ok(Step::Idle)
    }

    fn read_block(&mut self, index: usize) -> io::Result<Step> {
        let file = &mut self.log.files[index];
        let (offset, old) = (file.offset(), file.known.old);
        let is_old = offset < old;
        let end = (offset + BLOCK as u64).min(file.left.unwrap_or(file.known.seen.length));
        let end = if is_old { end.min(old) } else { end };
        let Some(content) = &mut file.content else { return Ok(Step::Stuck) };
        let block = content.read(offset..end)?;
        if (block.len() as u64) < end - offset || !file.is_intact()? {
            file.content = None;
            return Ok(Step::Stuck);
        }
        let new_cursor = || Cursor::new(&file.known, &self.decoding, &self.log.path);
        let mut cursor = file.cursor.take().unwrap_or_else(new_cursor);
        let hole = cursor.hole(&file.known, &self.decoding, &block);
        if hole > 0 {
            file.known.after.offset += hole;
            return Ok(Step::Advanced);
        }
        let (lines, mut after) = cursor.split(&block);
        if is_old && end == old {
            after = cursor.release().1;
        }
        (file.known.after, file.cursor) = (after, Some(cursor));
        if is_old {
            // The line that has not ended by then is new, with any fault, and is read once more.
            if end == old {
                (file.known.old, file.known.after.skipping, file.cursor) = (0, false, None);
                self.announce(None);
            }
            return Ok(Step::Advanced);
        }
        self.emit(index, (lines, after));
        Ok(Step::Advanced)
    }

    /// Reports what is gone of a file, and goes on behind it.
    fn give_up(&mut self, index: usize) {
        let file = &mut self.log.files[index];
        let (length, known) = (file.known.seen.length, &mut file.known);
        let carried = if known.after.lines == 0 { known.carried.len() as u64 } else { 0 };
        let bytes = length.saturating_sub(known.after.offset.max(known.old)) + carried;
        let is_a_loss = std::mem::take(&mut known.has_lost_end) || bytes > 0;
        let loss = is_a_loss.then(|| Loss::of_bytes(&self.log.path, known.after, bytes));
        (known.after.offset, known.after.skipping, known.old) = (length, false, 0);
        (known.carried, known.kind, file.cursor) = (Vec::new(), Kind::Sealed, None);
        self.announce(loss.map(Item::Lost));
    }

    /// The writer of a truncated file goes on where it was, in the same encoding.
    fn carry_over(&mut self, index: usize) {
        let file = &mut self.log.files[index];
        let unfinished = match file.cursor.take() {
            _ if file.is_read() => Vec::new(),
            Some(cursor) => cursor.unfinished,
            None => file.known.carried.clone(),
        };
        let known = &mut file.known;
        let (skipping, bom) = (std::mem::take(&mut known.after.skipping), known.after.bom);
        (known.after.offset, known.is_continued) = (known.seen.length, false);
        known.carried.clear();
        let next = &mut self.log.files[index + 1].known;
        (next.after, next.carried) = (Mark { skipping, bom, ..Mark::default() }, unfinished);
        self.announce(None);
    }

    /// The mark stays before the line, so that it is read whole if more of it comes after all.
    fn end_last_line(&mut self, index: usize) {
        let file = &mut self.log.files[index];
        let new_cursor = || Cursor::new(&file.known, &self.decoding, &self.log.path);
        let (lines, _) = file.cursor.take().unwrap_or_else(new_cursor).split(&[]);
        file.known.old = file.known.seen.length + 1;
        let mut lines = lines.into_iter().map(|(line, _)| Item::Line(line));
        let last = lines.next_back();
        self.events.extend(lines.map(|line| Event {
            log: self.id,
            item: Some(line),
            progress: None,
        }));
        self.announce(last);
    }
}
