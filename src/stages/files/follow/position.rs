//! What a follower knows of its log's files, and how far it has come in each. The names of fields
//! and variants are a file format.

use super::content::Stamp;
use super::fingerprint::Fingerprint;
use crate::text::splitter::Mark;

#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Position {
    /// From the oldest to the newest.
    pub files: Vec<KnownFile>,
    /// When the file at the path was last seen to change. No later file has an earlier time.
    /// `None` in a position of 0.1.0, which knows no file but one.
    pub since: Option<u64>,
}

#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct KnownFile {
    pub kind: Kind,
    pub stamp: Stamp,
    pub is_gzip: bool,
    /// Of all that it is known to have had. Nothing else is read.
    pub seen: Fingerprint,
    /// Behind the last line that was emitted or left out.
    pub after: Mark,
    /// The lines that end within this many bytes are left out.
    pub old: u64,
    /// The start of its first line, which was written before the last truncation.
    pub carried: Vec<u8>,
    /// It was truncated, so its writer goes on in the next file, even in the middle of a line.
    pub is_continued: bool,
    /// It may have had more than was seen, which is gone.
    pub has_lost_end: bool,
    /// How many rotations just before it are gone unread.
    pub missing_before: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(super) enum Kind {
    /// It has or has had the path, so a writer may have it open.
    #[default]
    Growing,
    /// A copy, or compressed.
    Sealed,
    /// Rotated before the first start. It is known only so as not to be taken for a new rotation.
    Earlier,
}

#[cfg(feature = "serde")]
pub(super) mod stored {
    use serde::Deserialize;

    use super::*;

    /// A position as this release or an earlier one has saved it.
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "the position of a follower")]
    pub(in super::super) enum Stored {
        Files(Position),
        /// The form of 0.1.0. `file` is a device and an inode.
        OneFile {
            file: [u64; 2],
            head: Head,
            after: Mark,
            old: u64,
        },
    }

    /// The hash of the file's first `length` bytes.
    #[derive(Deserialize)]
    pub(in super::super) struct Head {
        length: u64,
        hash: u64,
    }

    impl Stored {
        pub fn into_position(self) -> Position {
            let (inode, head, after, old) = match self {
                Self::Files(position) => return position,
                Self::OneFile { file: [_, inode], head, after, old } => (inode, head, after, old),
            };
            let length = after.offset.max(old).max(head.length);
            let seen = Fingerprint { length, samples: vec![(0, head.length, head.hash)] };
            let stamp = Stamp { inode, ..Stamp::default() };
            let file = KnownFile { stamp, seen, after, old, ..KnownFile::default() };
            Position { files: vec![file], since: None }
        }
    }
}
