//! Bringing a log's list of files in line with its folder, all at once or not at all.

use std::io;
use std::path::Path;
use std::time::Duration;

use tokio::time::Instant;

use super::Decoding;
use super::content::{Content, Stamp};
use super::fingerprint::Fingerprint;
use super::folder::Sibling;
use super::log::{Log, LogFile, Neighbours, stamp_at};
use super::position::{Kind, KnownFile};
use super::search::{self, Findings, Location, MOST_REMEMBERED, Search};

/// Unread rotations are kept open, up to this many files in all, so that deleting them loses nothing.
const MOST_OPEN: usize = MOST_REMEMBERED + 64;
/// How long a finished copy may wait for its original to be truncated.
const TRUNCATION_DELAY: Duration = Duration::from_secs(1);

/// What becomes of a known file.
struct Update {
    known: KnownFile,
    /// In place of the one that it has.
    content: Option<Content>,
    left: Option<u64>,
    stays_open: bool,
}

impl Neighbours {
    /// Whether a file that is `new` at the path is another log's. `None` while it may be a copy that
    /// the other has yet to find.
    fn is_anothers(&mut self, new: Option<Stamp>, path: &Path, now: Instant) -> Option<bool> {
        let Some(new) = new else { return Some(false) };
        if self.claims.is_taken(self.own, &new, || Content::open(path, &new)) {
            return Some(true);
        }
        let earlier = self.newcomer.filter(|(earlier, _)| earlier.is_same_file(&new));
        let (_, since) = *self.newcomer.insert(earlier.unwrap_or((new, now)));
        (!self.may_be_a_rotation || now.duration_since(since) >= 3 * TRUNCATION_DELAY)
            .then_some(false)
    }
}

impl<D: Decoding> Log<D> {
    /// Changes nothing, and returns false, unless the folder has held still meanwhile.
    pub fn search(&mut self, now: Instant) -> io::Result<bool> {
        let stamp = stamp_at(&self.path)?;
        let mut at_path = match stamp.map(|stamp| (stamp, super::open(&self.path, &stamp))) {
            // A new file may get its owner a moment later.
            Some((Stamp { size: 0, .. }, Err(_))) | None => None,
            Some((stamp, content)) => Some((stamp, content?)),
        };
        let is_known = |stamp: &Stamp| {
            self.newest().is_some_and(|newest| self.files[newest].known.stamp.is_same_file(stamp))
        };
        let is_in_place = at_path.as_ref().is_some_and(|(stamp, _)| is_known(stamp));
        if let Some(neighbours) = &mut self.neighbours {
            let new = at_path.as_ref().map(|it| it.0).filter(|_| !is_in_place);
            let Some(is_displaced) = neighbours.is_anothers(new, &self.path, now) else {
                return Ok(false);
            };
            neighbours.is_displaced = is_displaced;
            at_path.take_if(|_| is_displaced);
        }
        // Only a file that has left the path can have a name that is unlike it.
        let siblings = self.siblings(self.files.len() > usize::from(is_in_place))?;
        let known = Vec::from_iter(self.files.iter().map(|it| (&it.known, it.content.is_some())));
        let compared = at_path.as_mut().map(|(stamp, content)| (*stamp, content));
        let mut findings = Search::run(&known, self.since, compared, &siblings)?;
        if findings.copy_under_way.is_some_and(|copy| self.awaits_truncation(copy, now)) {
            return Ok(false);
        }
        let missing =
            if at_path.is_some() { self.count_missing(&mut findings, &siblings) } else { 0 };

        let (mut updates, mut new, mut room) = (Vec::new(), Vec::new(), MOST_OPEN);
        for index in 0..self.files.len() {
            updates.push(self.update(index, &findings, &mut at_path, room > 0)?);
            room = room.saturating_sub(updates[index].stays_open.into());
        }
        let active = (!self.is_resuming).then_some(now);
        for (known, sibling) in findings.new {
            let content = (new.len() < room).then(|| sibling.open()).transpose()?;
            new.push(LogFile::new(known, content, active));
        }
        if let Some((stamp, content)) = at_path {
            let known = KnownFile { stamp, missing_before: missing, ..KnownFile::default() };
            new.push(LogFile::new(known, Some(content), active));
        }
        let related = Vec::from_iter(siblings.iter().filter(|it| it.is_related()).cloned());
        let known = updates.iter().map(|it| &it.known).chain(new.iter().map(|it| &it.known));
        let known = Vec::from_iter(known);
        let is_other = |it: &&Sibling| known.iter().all(|file| !file.stamp.is_same_file(&it.stamp));
        let earlier = match self.since {
            Some(_) => Vec::new(),
            None => search::earlier(&Vec::from_iter(related.iter().filter(is_other).cloned()))?,
        };
        if !self.has_held_still(stamp, &related, &known)? {
            return Ok(false);
        }

        for (file, Update { known, content, left, stays_open }) in
            self.files.iter_mut().zip(updates)
        {
            file.content = content.or(file.content.take()).filter(|_| stays_open);
            (file.known, file.left) = (known, left);
        }
        self.since.get_or_insert(earlier.last().map_or(0, |file| file.stamp.modified));
        self.files.splice(..0, earlier.into_iter().map(|known| LogFile::new(known, None, None)));
        self.files.extend(new);
        self.listed = related;
        Ok(true)
    }

    fn awaits_truncation(&mut self, copy: Stamp, now: Instant) -> bool {
        let unchanged = self.copy_under_way.filter(|(earlier, _)| *earlier == copy);
        let (_, since) = *self.copy_under_way.insert(unchanged.unwrap_or((copy, now)));
        now.duration_since(since) < TRUNCATION_DELAY
    }

    /// A running follower has seen each file come, and may see the counters in mid-shift.
    fn count_missing(&self, findings: &mut Findings<'_>, siblings: &[Sibling]) -> u64 {
        match self.newest().and_then(|newest| findings.places[newest]) {
            Some(Location::Beside(previous)) if self.is_resuming => {
                let is_first = self.files.len() == 1 && self.since.is_some();
                search::count_missing(previous, &mut findings.new, siblings, is_first)
            }
            _ => 0,
        }
    }

    /// Takes `at_path` if that is this file.
    fn update(
        &self,
        index: usize,
        findings: &Findings<'_>,
        at_path: &mut Option<(Stamp, Content)>,
        has_room: bool,
    ) -> io::Result<Update> {
        let (file, is_newest) = (&self.files[index], self.newest() == Some(index));
        let mut known = file.known.clone();
        let was_truncated = is_newest && findings.was_truncated;
        known.is_continued |= was_truncated;
        let mut update = Update { known, content: None, left: None, stays_open: has_room };
        let known = &mut update.known;
        match findings.places[index] {
            Some(Location::AtPath) => {
                if let Some((stamp, content)) = at_path.take() {
                    (known.stamp.inode, known.stamp.created) = (stamp.inode, stamp.created);
                    (known.kind, update.content) = (Kind::Growing, Some(content));
                }
                update.stays_open = true;
            }
            _ if file.content.is_some() && !was_truncated => update.left = file.left,
            Some(Location::Beside(sibling)) => {
                let mut content = sibling.open()?;
                if known.kind == Kind::Growing && !sibling.stamp.is_same_file(&known.stamp) {
                    known.kind = Kind::Sealed;
                    let whole = Fingerprint::of(&mut content, u64::MAX)?;
                    known.has_lost_end |= content.is_damaged();
                    if whole.length >= known.seen.length {
                        known.seen = whole;
                    }
                }
                (known.stamp, known.is_gzip) = (sibling.stamp, content.is_gzip());
                let length = known.seen.length;
                let is_wanted = length > file.known.seen.length || !file.is_read();
                if is_wanted && known.kind == Kind::Sealed {
                    update.left = Some(content.length_up_to(length)?).filter(|left| *left < length);
                }
                update.stays_open &= is_wanted || known.kind == Kind::Growing;
                update.content = Some(content).filter(|_| update.stays_open);
            }
            None => {
                let was_watched = self.neighbours.as_ref().is_some_and(|it| it.was_watched);
                let was_unwatched = is_newest && self.is_resuming && !was_watched;
                let may_have_grown = was_unwatched && known.kind == Kind::Growing;
                // The logs of a glob come and go.
                let is_retired = self.neighbours.is_some() && at_path.is_none() && file.is_read();
                if may_have_grown && is_retired {
                    let path = self.path.display();
                    tracing::warn!("{path} was deleted between runs, with any lines added since");
                }
                known.has_lost_end |= may_have_grown && !is_retired;
                (update.left, update.stays_open) = (Some(0), false);
            }
        }
        Ok(update)
    }

    /// Whether what a search has compared is still so. Only late writes may have come.
    fn has_held_still(
        &mut self,
        at_path: Option<Stamp>,
        related: &[Sibling],
        known: &[&KnownFile],
    ) -> io::Result<bool> {
        for file in self.files.iter_mut().filter(|file| file.content.is_some()) {
            if !file.is_intact()? {
                file.content = None;
                return Ok(false);
            }
        }
        let is_sealed = |it: &Sibling| {
            known.iter().any(|file| file.kind == Kind::Sealed && file.stamp == it.stamp)
        };
        let is_as_it_was = |(then, now): (&Sibling, &Sibling)| {
            then == now
                || (then.path == now.path
                    && then.stamp.is_same_file(&now.stamp)
                    && !is_sealed(then))
        };
        let listed = self.siblings(false)?;
        let inode = |stamp: Option<Stamp>| stamp.map(|stamp| stamp.inode);
        Ok(inode(at_path) == inode(stamp_at(&self.path)?)
            && related.len() == listed.len()
            && related.iter().zip(&listed).all(is_as_it_was))
    }
}
