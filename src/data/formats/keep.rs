//! Keeping only some fields of each record that is read.

use crate::record::{Names, Text, Value};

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
