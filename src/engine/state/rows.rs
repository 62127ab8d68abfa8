//! The rows that a state takes in a store.
//!
//! | row | holds |
//! | --- | --- |
//! | `KEY` | what the stage saved whole |
//! | `KEY.entriesN` | a segment of its entries, from 0 on |
//! | `KEY.about` | what it means |
//! | `KEY.note` | what the stage has noted between checkpoints |

use std::collections::BTreeMap;
use std::sync::Arc;

use super::about::About;
use super::saved::SavedState;
use super::store::{StateChanges, States};

impl SavedState {
    /// Puts the rows of a store together, and gives each state under its stage's key.
    pub fn from_rows(rows: States) -> BTreeMap<String, Self> {
        let (mut states, mut segments) = (BTreeMap::<_, Self>::new(), Vec::new());
        for (row, bytes) in rows {
            let (key, part) = row.rsplit_once('.').unwrap_or_default();
            let number = part.strip_prefix("entries").and_then(|it| it.parse::<usize>().ok());
            let key = key.to_owned();
            match (part, number) {
                (_, Some(number)) => segments.push((key, number, bytes)),
                ("about", _) => {
                    states.entry(key).or_default().about = Some(About::decode(&bytes).into());
                }
                ("note", _) => states.entry(key).or_default().note = Some(bytes.into()),
                _ => states.entry(row).or_default().head = Some(bytes.into()),
            }
        }
        segments.sort_by_key(|(_, number, _)| *number);
        for (key, _, bytes) in segments {
            states.entry(key).or_default().segments.push(bytes.into());
        }
        states
    }

    /// Adds the rows in which it differs from what is `stored`.
    pub(super) fn diff(&self, stored: &Self, key: &str, changes: &mut StateChanges) {
        let mut compare = |row: String, new: Option<&Arc<Vec<u8>>>, old: Option<&Arc<Vec<u8>>>| {
            let is_shared = new.zip(old).is_some_and(|(new, old)| Arc::ptr_eq(new, old));
            if !is_shared && new != old {
                changes.push((row, new.map(|bytes| bytes.to_vec())));
            }
        };
        compare(key.to_owned(), self.head.as_ref(), stored.head.as_ref());
        compare(format!("{key}.note"), self.note.as_ref(), stored.note.as_ref());
        for at in 0..self.segments.len().max(stored.segments.len()) {
            compare(format!("{key}.entries{at}"), self.segments.get(at), stored.segments.get(at));
        }
        if self.about != stored.about {
            changes.push((format!("{key}.about"), self.about.as_ref().map(|it| it.encode())));
        }
    }
}
