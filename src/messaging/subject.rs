//! Names, subjects and patterns of subjects. The rules are those that every store can keep.

use super::error::{Error, Result};

const LONGEST_NAME: usize = 64;
const LONGEST_SUBJECT: usize = 255;

pub(super) fn check_name(name: &str) -> Result<()> {
    let is_allowed = |c: u8| c.is_ascii_alphanumeric() || c == b'-' || c == b'_';
    if (1..=LONGEST_NAME).contains(&name.len()) && name.bytes().all(is_allowed) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the name {name:?} must be 1 to {LONGEST_NAME} ASCII letters, digits, `-` or `_`"
    )))
}

fn is_word(word: &str) -> bool {
    let is_banned = |c: char| c.is_whitespace() || c.is_control() || c == '*' || c == '>';
    !word.is_empty() && !word.contains(is_banned)
}

pub(super) fn check_subject(subject: &str) -> Result<()> {
    if subject.is_empty() || (subject.len() <= LONGEST_SUBJECT && subject.split('.').all(is_word)) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the subject {subject:.LONGEST_SUBJECT$?} must be words joined by dots, with no white \
         space, `*` or `>`, in at most {LONGEST_SUBJECT} bytes"
    )))
}

pub(super) fn check_pattern(pattern: &str) -> Result<()> {
    let head = if pattern == ">" { "*" } else { pattern.strip_suffix(".>").unwrap_or(pattern) };
    if pattern.len() <= LONGEST_SUBJECT && head.split('.').all(|w| w == "*" || is_word(w)) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the pattern {pattern:?} must be words joined by dots, where a word may be `*` and the \
         last may be `>`, in at most {LONGEST_SUBJECT} bytes"
    )))
}

/// With no pattern everything matches, the empty subject too.
pub(super) fn matches(pattern: Option<&str>, subject: &str) -> bool {
    let Some(pattern) = pattern else { return true };
    let mut words = subject.split_terminator('.');
    for wanted in pattern.split('.') {
        match (wanted, words.next()) {
            (">", Some(_)) => return true,
            (_, Some(word)) if wanted == "*" || wanted == word => {}
            _ => return false,
        }
    }
    words.next().is_none()
}
