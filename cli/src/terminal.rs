//! Standard output and standard error. Unlike `println!`, nothing here panics on a closed pipe.
//!
//! Messages quote data and the names of files, so all that passes here is made [`printable`]. What
//! goes into a text of several lines must be so already, or its line breaks would pass for ours.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use teejoin::config::printable;
use unicode_width::UnicodeWidthStr;

use crate::failure::Failure;

const ERASE_LINE: &str = "\r\x1b[K";

/// Whether the last line of standard error is a status. It changes only under that stream's lock.
static HAS_STATUS: AtomicBool = AtomicBool::new(false);

fn printable_lines(text: impl Display) -> String {
    text.to_string().split('\n').map(printable).collect::<Vec<_>>().join("\n")
}

/// Writes lines and a newline to standard output.
pub fn print(lines: impl Display) -> Result<(), Failure> {
    write_out(&format!("{}\n", printable_lines(lines)))
}

/// Like [`print()`] on a terminal. A pipe or a file gets the text as it is.
pub fn print_document(text: &str) -> Result<(), Failure> {
    if io::stdout().is_terminal() { print(text) } else { write_out(&format!("{text}\n")) }
}

/// Like [`print()`], in place of what a terminal shows.
#[cfg(unix)]
pub fn print_screen(lines: impl Display) -> Result<(), Failure> {
    const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";
    let clear = if io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
    write_out(&format!("{clear}{}\n\n", printable_lines(lines)))
}

fn write_out(text: &str) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    let written = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
    written.map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::OutputClosed,
        _ => Failure::failed(format_args!("cannot write to standard output: {error}")),
    })
}

/// Writes a message to standard error, as one line.
pub fn say(message: impl Display) {
    write_lines(printable(message));
}

/// Writes lines and a newline to standard error.
pub fn write_lines(lines: impl Display) {
    replace_status(&format!("{}\n", printable_lines(lines)), false);
}

/// Shows a line on a terminal until the next status or message takes its place.
pub fn status(line: &str) {
    // Wrapping is off meanwhile, since a wrapped line could not be erased.
    replace_status(&format!("\x1b[?7l{line}\x1b[?7h"), true);
}

pub fn clear_status() {
    replace_status("", false);
}

fn replace_status(text: &str, is_status: bool) {
    let mut stderr = io::stderr().lock();
    let erase = if HAS_STATUS.swap(is_status, Ordering::Relaxed) { ERASE_LINE } else { "" };
    let _ = stderr.write_all(format!("{erase}{text}").as_bytes());
}

/// Whether standard output is a pipe whose reader has gone.
#[cfg(unix)]
pub fn is_output_closed() -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let stdout = io::stdout();
    let mut polled = [PollFd::new(&stdout, PollFlags::OUT)];
    poll(&mut polled, Some(&Timespec::default())).is_ok()
        && polled[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}

#[cfg(not(unix))]
pub fn is_output_closed() -> bool {
    false
}

/// Lines up rows. The first `left` columns are text, and the others are numbers.
pub fn table(rows: &[Vec<String>], left: usize) -> String {
    aligned(rows, |column| column < left)
}

pub fn aligned(rows: &[Vec<String>], is_text: impl Fn(usize) -> bool) -> String {
    let rows: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(printable).collect()).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].width()).max();
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).filter_map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
            let gap = " ".repeat(width - cell.width());
            if is_text(column) { format!("{cell}{gap}") } else { format!("{gap}{cell}") }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// With commas between the thousands.
pub fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
