//! Knowing a file by its content, under any name and inode, without keeping that content.

use std::io;
use std::ops::Range;

use super::content::Content;

/// Where the first sample ends. Each of the next ends twice as far on, so that a copy of any part
/// is compared well behind a banner that all files begin with.
const FIRST_END: u64 = 32;
const SAMPLE: u64 = 512;
/// The size of the sample at the very end.
const LAST_SAMPLE: u64 = 4096;

/// Hashes of some of the first `length` bytes of a file, and of all of a short one. The field
/// names are a file format.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Fingerprint {
    pub length: u64,
    /// A start, an end and a hash, in the order of their ends.
    pub samples: Vec<(u64, u64, u64)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Match {
    /// It has those bytes, and may have more.
    Whole,
    /// It has the first of them.
    Part,
    Unlike,
}

impl Fingerprint {
    /// Of all its bytes, or of the first `limit`.
    pub fn of(content: &mut Content, limit: u64) -> io::Result<Self> {
        let mut samples = Vec::new();
        let ends = std::iter::successors(Some(FIRST_END), |end| end.checked_mul(2));
        for end in ends.take_while(|end| *end < limit) {
            let start = if end == FIRST_END { 0 } else { end - SAMPLE.min(end / 2) };
            let Some(hash) = hash_of(content, start..end)? else { break };
            samples.push((start, end, hash));
        }
        let length = content.length_up_to(limit)?;
        let start = length.saturating_sub(LAST_SAMPLE);
        // If it has been truncated meanwhile, the next comparison fails, as it should.
        samples.push((start, length, hash_of(content, start..length)?.unwrap_or_default()));
        Ok(Self { length, samples })
    }

    pub fn compare(&self, content: &mut Content) -> io::Result<Match> {
        self.compare_up_to(self.length, content)
    }

    /// Leaves out the samples that end behind `limit`.
    pub fn compare_up_to(&self, limit: u64, content: &mut Content) -> io::Result<Match> {
        let mut if_shorter = Match::Unlike;
        for &(start, end, expected) in self.samples.iter().filter(|sample| sample.1 <= limit) {
            match hash_of(content, start..end)? {
                Some(hash) if hash == expected => if_shorter = Match::Part,
                Some(_) => return Ok(Match::Unlike),
                None => return Ok(if_shorter),
            }
        }
        let length = self.length.min(limit);
        Ok(if content.length_up_to(length)? == length { Match::Whole } else { if_shorter })
    }

    pub fn is_in(&self, content: &mut Content) -> io::Result<bool> {
        Ok(self.compare(content)? == Match::Whole)
    }
}

/// `None` if the file ends too soon. It is FNV-1a, because std's hashers may change.
fn hash_of(content: &mut Content, range: Range<u64>) -> io::Result<Option<u64>> {
    let bytes = content.read(range.clone())?;
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let is_whole = bytes.len() as u64 == range.end - range.start;
    Ok(is_whole.then(|| bytes.iter().fold(0xcbf2_9ce4_8422_2325, step)))
}
