//! Text that is safe to show on a terminal.

use std::fmt::{Display, Write};

/// The text as one line that a terminal shows and does not obey.
///
/// Control characters, line breaks and the marks that reorder text are escaped as in a JSON string,
/// so one line of JSON keeps its meaning. Use it on whatever quotes data or a file's name, as the
/// [error of a run](crate::Error) may.
///
/// ```
/// assert_eq!(teejoin::config::printable("a\x1b[2J\nb"), r"a\u001b[2J\nb");
/// ```
pub fn printable(text: impl Display) -> String {
    let mut shown = String::new();
    for char in text.to_string().chars() {
        let _ = match char {
            '\n' => shown.write_str(r"\n"),
            '\r' => shown.write_str(r"\r"),
            '\t' => shown.write_str(r"\t"),
            _ if char.is_control() || rearranges(char) => write!(shown, r"\u{:04x}", char as u32),
            _ => shown.write_char(char),
        };
    }
    shown
}

/// Unicode's bidirectional controls, and its own line and paragraph separators.
fn rearranges(char: char) -> bool {
    matches!(char, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
