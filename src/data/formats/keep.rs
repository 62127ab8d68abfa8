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
        let from = from.into_iter().enumerate();
        let mut wanted: Vec<_> =
            from.filter_map(|(at, name)| Some((keep.position(name)?, at))).collect();
        wanted.sort_unstable();
        // Where each value is after the swaps so far, and the other way round.
        let length = wanted.iter().map(|&(_, at)| at + 1).max().unwrap_or(0);
        let mut place_of = Vec::from_iter(0..length);
        let (mut value_at, mut swaps) = (place_of.clone(), Vec::new());
        for (place, &(_, value)) in wanted.iter().enumerate() {
            let (now, displaced) = (place_of[value], value_at[place]);
            if now != place {
                swaps.push((place, now));
                (place_of[displaced], value_at[now]) = (now, displaced);
            }
        }
        let kept = Names::new(wanted.iter().map(|&(rank, _)| keep[rank].clone()));
        Self { kept: kept.unwrap_or_default(), swaps }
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
