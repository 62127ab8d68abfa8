//! Numbered entries, saved by what has changed.
//!
//! A *segment* lists changes: a number in 8 bytes, a length in 4, and that many bytes. The largest
//! length removes the entry. Later segments overrule earlier ones.

use std::sync::Arc;

pub(super) type Segment = Arc<Vec<u8>>;

const REMOVED: u32 = u32::MAX;

/// Adds what `write` appends as the entry `number`. Returns false if that is 4 GiB or more.
pub(crate) fn push_entry(
    segment: &mut Vec<u8>,
    number: u64,
    write: Option<impl FnOnce(&mut Vec<u8>)>,
) -> bool {
    segment.extend(number.to_le_bytes());
    segment.extend(REMOVED.to_le_bytes());
    let Some(write) = write else { return true };
    let start = segment.len();
    write(segment);
    let length = u32::try_from(segment.len() - start).unwrap_or(REMOVED);
    segment[start - 4..start].copy_from_slice(&length.to_le_bytes());
    length != REMOVED
}

fn changes_in(mut rest: &[u8]) -> impl Iterator<Item = (u64, Option<&[u8]>)> {
    std::iter::from_fn(move || {
        let (number, after) = rest.split_first_chunk()?;
        let (length, after) = after.split_first_chunk()?;
        let length = Some(u32::from_le_bytes(*length)).filter(|&length| length != REMOVED);
        let (entry, after) = after.split_at_checked(length.unwrap_or(0) as usize)?;
        rest = after;
        Some((u64::from_le_bytes(*number), length.map(|_| entry)))
    })
}

/// The last change of each entry, by number.
pub(super) fn latest(segments: &[Segment]) -> Vec<(u64, Option<&[u8]>)> {
    let mut all: Vec<_> = segments.iter().flat_map(|segment| changes_in(segment)).collect();
    all.sort_by_key(|(number, _)| *number);
    all.dedup_by(|later, kept| {
        let is_same = later.0 == kept.0;
        kept.1 = if is_same { later.1 } else { kept.1 };
        is_same
    });
    all
}

/// The first segment that is no larger than all the later ones together. To merge from there keeps
/// both their count and the rewrites of one entry logarithmic.
pub(super) fn first_to_merge(segments: &[Segment]) -> Option<usize> {
    let (mut later, mut first) = (0, None);
    for (at, segment) in segments.iter().enumerate().rev() {
        first = if segment.len() <= later { Some(at) } else { first };
        later += segment.len();
    }
    first
}

pub(super) fn merge(mut segments: Vec<Segment>, first: usize) -> Vec<Segment> {
    let mut merged = Vec::new();
    for (number, entry) in latest(&segments[first..]) {
        if entry.is_some() || first > 0 {
            push_entry(&mut merged, number, entry.map(|it| move |to: &mut Vec<u8>| to.extend(it)));
        }
    }
    segments.truncate(first);
    segments.extend((!merged.is_empty()).then(|| merged.into()));
    segments
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn merged_segments_equal_a_map_and_stay_few_and_small() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut map, mut segments) = (BTreeMap::new(), Vec::new());
        for _ in 0..2000 {
            let mut segment = Vec::new();
            for _ in 0..random.usize(1..8) {
                let number = random.u64(..300);
                let entry = (random.u8(..4) > 0).then(|| vec![random.u8(..); random.usize(..20)]);
                let write = entry.as_ref().map(|it| move |to: &mut Vec<u8>| to.extend(it));
                assert!(push_entry(&mut segment, number, write));
                match entry {
                    Some(entry) => map.insert(number, entry),
                    None => map.remove(&number),
                };
            }
            segments.push(Segment::new(segment));
            if let Some(first) = first_to_merge(&segments) {
                segments = merge(segments, first);
            }
            let found = latest(&segments).into_iter().filter_map(|(n, it)| Some((n, it?.to_vec())));
            assert_eq!(found.collect::<BTreeMap<_, _>>(), map);
            assert!(segments.len() <= 10);
            assert!(segments.iter().map(|it| it.len()).sum::<usize>() < 2 * 300 * 32);
        }
    }
}
