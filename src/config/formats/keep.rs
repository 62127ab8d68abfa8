//! Keeping only some fields of each record that is read.

use super::Cells;
use crate::record::{Names, Record, Text, Value};

/// The way from the values of some names to those that are kept, in the order of `keep`.
#[derive(Clone)]
pub(super) struct Projection {
    pub kept: Names,
    swaps: Vec<(usize, usize)>,
}

impl Projection {
    pub fn new<'n>(from: impl IntoIterator<Item = &'n Text>, keep: &Names) -> Self {
        let (mut names, mut swaps, mut count) = (Vec::from_iter(from), Vec::new(), 0);
        for name in keep.iter() {
            let rest = names[count..].iter().position(|other| *other == name);
            let Some(position) = rest.map(|position| count + position) else { continue };
            if position != count {
                names.swap(count, position);
                swaps.push((count, position));
            }
            count += 1;
        }
        Self {
            kept: Names::new(names[..count].iter().copied().cloned()).unwrap_or_default(),
            swaps,
        }
    }

    #[inline]
    pub fn apply(&self, values: &mut Vec<Value>) {
        self.swaps.iter().for_each(|&(a, b)| values.swap(a, b));
        values.truncate(self.kept.len());
    }
}

/// What a reader makes of the values of one row.
pub(crate) trait FromValues: Clone + Send + 'static {
    /// Whether rows with these names may become something other than a record.
    fn expects(_: &Names) -> bool {
        false
    }

    /// For a row whose names it expects. `None` has the row read as values.
    #[inline]
    fn from_cells(_: Cells<'_>) -> Option<Self> {
        None
    }

    /// Leaves `values` empty, for the next row.
    fn from_values(names: &Names, is_expected: bool, values: &mut Vec<Value>) -> Self;
}

impl FromValues for Record {
    #[inline]
    fn from_values(names: &Names, _: bool, values: &mut Vec<Value>) -> Self {
        names.record(std::mem::replace(values, Vec::with_capacity(names.len())))
    }
}
