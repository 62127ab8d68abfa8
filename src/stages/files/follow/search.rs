//! Finding the known files again after rotations, and the rotations that are new.
//!
//! Each known file claims at most one file of the folder, on the best evidence first. What nothing
//! claims, has the name of a rotation and is not too old, is new. In doubt a file is read again,
//! and not left out.

use std::cmp::Reverse;
use std::io;

use super::content::{Content, Stamp};
use super::fingerprint::{Fingerprint, Match};
use super::folder::{self, Relation, Sibling};
use super::position::{Kind, KnownFile};
use crate::stages::files::BLOCK;

/// Two files may have fewer first bytes than this in common by chance, as a banner.
pub(super) const DISTINCTIVE: u64 = 16 * 1024;
/// How much is compared of a file that is not to be read.
const PREFIX_BYTES: u64 = 64 * 1024;
/// How many rotations that are done with stay known. Their times rule out the older ones.
pub(super) const MOST_REMEMBERED: usize = 32;

/// Where a known file is now.
#[derive(Clone, Copy)]
pub(super) enum Location<'a> {
    AtPath,
    Beside(&'a Sibling),
}

pub(super) struct Findings<'a> {
    /// For each known file.
    pub places: Vec<Option<Location<'a>>>,
    /// From the oldest.
    pub new: Vec<(KnownFile, &'a Sibling)>,
    /// The file that had the path is still there or beside it, with other content.
    pub was_truncated: bool,
    /// The last of the new ones looks like a copy whose original is about to be truncated.
    pub copy_under_way: Option<Stamp>,
}

pub(super) struct Search<'a, 'k> {
    /// Each with whether it is open, so that all it holds has been seen.
    known: &'k [(&'k KnownFile, bool)],
    /// The index of the one that last had the path.
    newest: Option<usize>,
    since: Option<u64>,
    at_path: Option<(Stamp, &'k mut Content)>,
    siblings: &'a [Sibling],
    /// From the oldest.
    unclaimed: Vec<&'a Sibling>,
    places: Vec<Option<Location<'a>>>,
}

/// The rotations that are there at the first start.
pub(super) fn earlier(siblings: &[Sibling]) -> io::Result<Vec<KnownFile>> {
    let mut rotations =
        Vec::from_iter(siblings.iter().filter(|it| it.is_related() && it.has_numbers()));
    rotations.sort_by_key(|rotation| rotation.stamp.modified);
    let mut files = Vec::new();
    for rotation in &rotations[rotations.len().saturating_sub(MOST_REMEMBERED)..] {
        match describe(rotation, PREFIX_BYTES) {
            Ok(file) => files.push(KnownFile { kind: Kind::Earlier, ..file }),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
            Err(error) => return Err(error),
        }
    }
    Ok(files)
}

fn describe(sibling: &Sibling, limit: u64) -> io::Result<KnownFile> {
    let mut content = sibling.open()?;
    let (seen, is_gzip) = (Fingerprint::of(&mut content, limit)?, content.is_gzip());
    let kind = if is_gzip { Kind::Sealed } else { Kind::Growing };
    let (stamp, has_lost_end) = (sibling.stamp, limit > PREFIX_BYTES && content.is_damaged());
    Ok(KnownFile { kind, stamp, is_gzip, seen, has_lost_end, ..KnownFile::default() })
}

/// Whether `other` begins with all that `sibling` holds.
fn is_start_of(sibling: &Sibling, other: &mut Content) -> io::Result<bool> {
    let mut content = sibling.open()?;
    for start in (0..).step_by(BLOCK) {
        let block = content.read(start..start + BLOCK as u64)?;
        if block != other.read(start..start + block.len() as u64)? {
            return Ok(false);
        } else if block.len() < BLOCK {
            break;
        }
    }
    Ok(true)
}

/// `None` for a file that this process may not read, which is then no known one.
fn open_if_permitted(sibling: &Sibling) -> io::Result<Option<Content>> {
    match sibling.open() {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(None),
        opened => opened.map(Some),
    }
}

impl<'a, 'k> Search<'a, 'k> {
    pub fn run(
        known: &'k [(&'k KnownFile, bool)],
        since: Option<u64>,
        at_path: Option<(Stamp, &'k mut Content)>,
        siblings: &'a [Sibling],
    ) -> io::Result<Findings<'a>> {
        let newest = known.iter().rposition(|(file, _)| file.kind != Kind::Earlier);
        let (unclaimed, places) = (Vec::new(), vec![None; known.len()]);
        let mut search = Self { known, newest, since, at_path, siblings, unclaimed, places };
        search.gather()?;
        search.locate()?;
        search.conclude()
    }

    /// Leaves out a second name of the file at the path, and what is still being compressed.
    fn gather(&mut self) -> io::Result<()> {
        for sibling in self.siblings {
            let is_same = |other: &Stamp| other.is_same_file(&sibling.stamp);
            if self.at_path.as_ref().is_some_and(|(stamp, _)| is_same(stamp)) {
                continue;
            }
            if sibling.is_related() && sibling.has_gz_name() {
                let plain = sibling.path.with_extension("");
                if let Ok(plain) = self.siblings.binary_search_by(|other| other.path.cmp(&plain))
                    && let Some(mut plain) = open_if_permitted(&self.siblings[plain])?
                    && let Some(mut packed) = open_if_permitted(sibling)?
                    && Fingerprint::of(&mut packed, PREFIX_BYTES)?.is_in(&mut plain)?
                {
                    continue;
                }
            }
            self.unclaimed.push(sibling);
        }
        let (mut rotations, others): (Vec<_>, Vec<_>) =
            self.unclaimed.iter().partition(|it| it.is_related() && it.has_numbers());
        folder::sort(&mut rotations, None);
        self.unclaimed = [rotations, others].concat();
        Ok(())
    }

    fn locate(&mut self) -> io::Result<()> {
        for index in 0..self.known.len() {
            let (file, is_open) = self.known[index];
            if Some(index) == self.newest
                && let Some((stamp, content)) = &mut self.at_path
                && stamp.is_same_file(&file.stamp)
                && file.seen.is_in(content)?
            {
                self.places[index] = Some(Location::AtPath);
            }
            let may_grow = file.kind == Kind::Growing;
            self.claim(index, |_, it| {
                let is_held = is_open && may_grow && it.stamp.is_same_file(&file.stamp);
                Ok(is_held || is_itself(file, it, may_grow)?)
            })?;
        }
        // Compression keeps the time, as a rule, which tells equal files apart.
        for (index, (file, _)) in self.known.iter().enumerate() {
            self.claim(index, |search, it| {
                Ok(it.stamp.modified == file.stamp.modified && search.is_copy(index, it, false)?)
            })?;
        }
        // A short file is the start of many, so the long ones choose first.
        let mut order = Vec::from_iter(0..self.known.len());
        order.sort_by_key(|&index| Reverse(self.known[index].0.seen.length));
        for index in order {
            self.claim(index, |search, it| search.is_copy(index, it, true))?;
        }
        for (index, (file, _)) in self.known.iter().enumerate() {
            self.claim(index, |_, it| is_itself(file, it, file.kind == Kind::Earlier))?;
        }
        self.newest.map_or(Ok(()), |newest| self.check_path(newest))
    }

    /// Gives a file that has not been found the oldest sibling that `fits`.
    fn claim(
        &mut self,
        index: usize,
        mut fits: impl FnMut(&mut Self, &Sibling) -> io::Result<bool>,
    ) -> io::Result<()> {
        for at in 0..self.unclaimed.len() {
            if self.places[index].is_some() {
                break;
            }
            let sibling = self.unclaimed[at];
            if fits(self, sibling)? {
                self.places[index] = Some(Location::Beside(self.unclaimed.remove(at)));
            }
        }
        Ok(())
    }

    /// Whether the sibling was made from the known file, by copying or compressing.
    fn is_copy(&self, index: usize, sibling: &Sibling, may_differ: bool) -> io::Result<bool> {
        let (file, is_open) = self.known[index];
        let is_rotation = sibling.is_named_as_rotation();
        let (length, is_empty) = (file.seen.length, file.seen.length == 0);
        // Whatever was made from it is no older than it was.
        let is_too_old = sibling.stamp.is_older_than(file.stamp.modified);
        if !sibling.is_related() || (is_empty && !is_rotation) {
            return Ok(false);
        }
        let Some(mut content) = open_if_permitted(sibling)? else { return Ok(false) };
        let is_packed_since = content.is_gzip() && !file.is_gzip;
        let may_have_grown = file.kind == Kind::Growing && !is_open;
        let has_cause = is_packed_since || self.has_inode_of(file);
        // A later rotation may have the same content, and every file begins as an empty one does.
        if !has_cause && (is_empty || (may_differ && file.kind != Kind::Growing)) {
            return Ok(false);
        }
        Ok(match file.seen.compare(&mut content)? {
            Match::Unlike => false,
            // It was made before the last lines were written.
            Match::Part => may_differ && sibling.stamp.modified <= file.stamp.modified,
            Match::Whole if length >= DISTINCTIVE => true,
            Match::Whole if content.length_up_to(length + 1)? == length => {
                !(is_empty && is_too_old)
            }
            // What came late to an empty rotation is read as a new one.
            Match::Whole if is_empty && Some(index) != self.newest => false,
            Match::Whole => may_differ && may_have_grown && !is_too_old,
        })
    }

    /// Whether the file at the path, or one that is unclaimed, has it.
    fn has_inode_of(&self, file: &KnownFile) -> bool {
        let at_path = self.at_path.as_ref().map(|(stamp, _)| stamp);
        let mut stamps = self.unclaimed.iter().map(|it| &it.stamp).chain(at_path);
        stamps.any(|stamp| stamp.is_same_file(&file.stamp))
    }

    /// The inode at the path can mislead in both ways.
    fn check_path(&mut self, newest: usize) -> io::Result<()> {
        let (file, since) = (self.known[newest].0, self.since);
        let Some((_, content)) = &mut self.at_path else { return Ok(()) };
        let is_distinctive = file.seen.length >= DISTINCTIVE;
        match self.places[newest] {
            // It was restored from a backup, or written anew with more.
            None if is_distinctive && file.seen.is_in(content)? => {
                self.places[newest] = Some(Location::AtPath);
            }
            // It was truncated and began alike again, if a copy of it goes on otherwise.
            Some(Location::AtPath) if !is_distinctive => {
                let mut copies = Vec::new();
                for &sibling in &self.unclaimed {
                    if sibling.is_named_as_rotation()
                        && since.is_some_and(|since| !sibling.stamp.is_older_than(since))
                        && let Some(mut copy) = open_if_permitted(sibling)?
                        && file.seen.is_in(&mut copy)?
                    {
                        copies.push((&sibling.path, is_start_of(sibling, content)?));
                    }
                }
                if copies.iter().any(|(_, is_start)| !is_start) {
                    self.places[newest] = None;
                    self.claim(newest, |_, it| Ok(it.path == *copies[0].0))?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn conclude(mut self) -> io::Result<Findings<'a>> {
        let previous = match self.newest.and_then(|index| self.places[index]) {
            Some(Location::Beside(sibling)) => Some(sibling),
            Some(Location::AtPath) => {
                let (places, new) = (self.places, Vec::new());
                return Ok(Findings { places, new, was_truncated: false, copy_under_way: None });
            }
            None => None,
        };
        let newest = self.newest.map(|index| self.known[index].0);
        let was_truncated = newest.is_some_and(|file| {
            self.has_inode_of(file) && previous.is_none_or(|it| !it.stamp.is_same_file(&file.stamp))
        });
        let is_unreadable =
            |it: &&&Sibling| previous.is_some_and(|old| it.is_unreadable_after(old));
        if let Some(packed) = self.unclaimed.iter().find(is_unreadable) {
            let (name, size) = (packed.path.display(), packed.stamp.size);
            let why =
                format!("the rotation {name} ({size} bytes) is unread, and is no gzip. Unpack it");
            return Err(io::Error::other(why));
        }
        let mut rotations = Vec::new();
        for &sibling in &self.unclaimed {
            if self.is_new(sibling, newest, previous)?
                && !rotations.iter().any(|it: &&Sibling| it.stamp.is_same_file(&sibling.stamp))
            {
                rotations.push(sibling);
            }
        }
        folder::sort(&mut rotations, previous);
        let (mut new, mut is_copy) = (Vec::new(), was_truncated);
        for sibling in rotations {
            let mut file = describe(sibling, u64::MAX)?;
            is_copy &= newest.is_some_and(|it| !it.stamp.is_same_file(&sibling.stamp));
            if is_copy {
                (file.kind, file.is_continued) = (Kind::Sealed, true);
            }
            new.push((file, sibling));
        }
        let copy_under_way = match (new.last(), &mut self.at_path) {
            (Some((last, _)), Some((_, content))) if last.kind == Kind::Sealed => {
                last.seen.is_in(content)?.then_some(last.stamp)
            }
            _ => None,
        };
        Ok(Findings { places: self.places, new, was_truncated, copy_under_way })
    }

    /// `previous` is where the `newest` known file is now, which shows how rotations are named.
    fn is_new(
        &self,
        sibling: &Sibling,
        newest: Option<&KnownFile>,
        previous: Option<&Sibling>,
    ) -> io::Result<bool> {
        // It was truncated and then renamed, unless its inode has gone to another file.
        if let Some(newest) = newest.filter(|newest| newest.stamp.is_same_file(&sibling.stamp))
            && (sibling.is_named_as_rotation() || newest.stamp.created.is_some())
        {
            return Ok(true);
        }
        let pattern = previous.filter(|it| it.has_numbers()).map(|it| &it.pattern);
        let is_rotation = pattern == Some(&sibling.pattern)
            // The latest may lack its number, as `app.log.old` beside `app.log.old.1`.
            || (sibling.is_related() && pattern.is_some_and(|it| it.starts_with(&sibling.pattern)))
            || sibling.relation == Relation::Suffixed
            || (sibling.relation == Relation::Dated && pattern.is_none());
        let since = match (self.since, previous) {
            (Some(since), _) => previous.map_or(since, |it| since.min(it.stamp.modified)),
            (None, Some(it)) if newest.is_some_and(|file| file.stamp.is_same_file(&it.stamp)) => {
                it.stamp.created.unwrap_or(0).min(it.stamp.modified)
            }
            (None, Some(it)) => it.stamp.modified,
            (None, None) => u64::MAX,
        };
        if !is_rotation || sibling.stamp.is_older_than(since) {
            return Ok(false);
        }
        let Some(previous) = previous.filter(|it| sibling.precedes(it)) else { return Ok(true) };
        // Had it been there at the start, it would be known. If it is later, it may be a backup.
        let would_be_known = self.since.is_some() && sibling.is_related();
        if !would_be_known || is_start_of(sibling, &mut previous.open()?)? {
            return Ok(false);
        }
        // An earlier rotation may have had a late write, and been compressed since.
        for ((file, _), place) in self.known.iter().zip(&self.places) {
            let is_missed = file.kind == Kind::Earlier && place.is_none() && file.seen.length > 0;
            if is_missed && file.seen.is_in(&mut sibling.open()?)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Whether the sibling is the known file under a new name.
fn is_itself(file: &KnownFile, sibling: &Sibling, may_grow: bool) -> io::Result<bool> {
    let has_its_size = may_grow || sibling.stamp.size == file.stamp.size;
    if !has_its_size || !sibling.stamp.is_same_file(&file.stamp) {
        return Ok(false);
    }
    let Some(mut content) = open_if_permitted(sibling)? else { return Ok(false) };
    if file.kind != Kind::Growing && sibling.stamp == file.stamp {
        // It may be a copy that was made before the last lines were written.
        return Ok(file.seen.compare_up_to(PREFIX_BYTES, &mut content)? != Match::Unlike);
    }
    file.seen.is_in(&mut content)
}

/// Notes the rotations whose counters show that they were there, and are gone. `previous` is the
/// rotation before the `new` ones. Returns how many are missing before the file at the path.
pub(super) fn count_missing(
    previous: &Sibling,
    new: &mut [(KnownFile, &Sibling)],
    siblings: &[Sibling],
    is_first_rotation: bool,
) -> u64 {
    let counter = |it: &Sibling| it.counter().filter(|_| it.pattern == previous.pattern);
    let present = Vec::from_iter(siblings.iter().filter_map(counter));
    let absent = |between: std::ops::Range<u64>| between.filter(|n| !present.contains(n)).count();
    let Some(mut last) = counter(previous) else { return 0 };
    for (file, sibling) in new {
        let Some(next) = counter(sibling) else { return 0 };
        file.missing_before = absent(last.min(next)..last.max(next)) as u64;
        last = next;
    }
    let counts_down = present.iter().all(|n| *n >= last)
        && (present.len() > 1 || (is_first_rotation && last < 10));
    if counts_down { last.saturating_sub(1) } else { 0 }
}
