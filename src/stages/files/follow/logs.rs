//! The logs of one follower: a single one, or all that a glob has found.
//!
//! Only so many are awake, with their files open. Of one that sleeps only the path is watched, and
//! it wakes as it would resume after a restart.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::claims::{Claims, LogId};
use super::content::{Content, Stamp};
use super::folder::is_related;
use super::log::{Log, Neighbours, first_position, stamp_at};
use super::position::Position;
use super::tail::{Event, Item, Progress, Tail};
use super::{Decoding, Follow};
use crate::extend::StageHandle;
use crate::prelude::*;
use crate::stages::Lag;
use crate::stages::files::cannot;
use crate::stages::files::outputs::RunFiles;
use crate::sync::{AtomicU64, Ordering};

const MOST_AWAKE: usize = 128;
/// After so many events, the other logs have their turn in the next step.
const MOST_IN_A_STEP: usize = 4096;
/// A look at the glob costs a few calls for each log, so many logs are looked for less often.
const SCAN_PAUSE_FOR_EACH: Duration = Duration::from_millis(1);
/// How long a log stays awake with no file of its own at its path.
const ABSENCE: Duration = Duration::from_secs(5);
/// As good as for ever, and short enough to add to an instant.
const LONGEST_REST: Duration = Duration::from_secs(1 << 30);

/// Checkpoints share the positions that have not changed.
pub(super) type Positions = BTreeMap<LogId, (Arc<Path>, Arc<Position>)>;

struct Awake<D: Decoding> {
    tail: Tail<D>,
    since: Instant,
    /// When it last had something to read.
    busy: Instant,
    /// It has read all that it has seen.
    is_at_rest: bool,
}

struct Asleep {
    id: LogId,
    position: Position,
    /// What its path had when it was last awake. `None` if that was in another run.
    seen: Option<Option<Stamp>>,
    is_due: bool,
}

pub(super) struct Logs<D: Decoding> {
    follow: Follow,
    run: Arc<RunFiles>,
    decoding: D,
    /// In the order of their turns.
    awake: VecDeque<Awake<D>>,
    asleep: BTreeMap<Arc<Path>, Asleep>,
    /// Those of them that wait for room.
    due: VecDeque<Arc<Path>>,
    claims: Claims,
    next_id: LogId,
    next_scan: Instant,
    events: Vec<Event<D::Item>>,
}

fn of(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| cannot("follow", path.display(), error)
}

impl<D: Decoding> Logs<D> {
    /// Goes on `from` where a run has been, or else with what is there now. It blocks.
    pub fn open(
        follow: Follow,
        decoding: D,
        run: Arc<RunFiles>,
        from: Option<Positions>,
        now: Instant,
    ) -> io::Result<Self> {
        let (awake, asleep, due, claims, events) = Default::default();
        let mut logs = Self {
            follow,
            run,
            decoding,
            awake,
            asleep,
            due,
            claims,
            next_id: 0,
            next_scan: now,
            events,
        };
        match from {
            Some(all) => all.into_iter().for_each(|(id, (path, position))| {
                logs.add(id, path, Arc::unwrap_or_clone(position));
            }),
            None => logs.begin()?,
        }
        logs.wake(now).map(|()| logs)
    }

    fn begin(&mut self) -> io::Result<()> {
        let Follow { path, only_new, .. } = self.follow.clone();
        let paths = self.matches()?.unwrap_or_else(|| vec![Arc::clone(&path)]);
        if paths.is_empty() {
            tracing::warn!("no file matches `{}` yet; waiting for one", path.display());
        }
        for path in paths {
            self.run.add_input(&path).map_err(of(&path))?;
            let mut position = first_position(&path, &self.run, only_new).map_err(of(&path))?;
            // Two names may lead to one file.
            let is_taken =
                |it: &Stamp| self.claims.is_taken(self.next_id, it, || Content::open(&path, it));
            position.files.retain(|file| !is_taken(&file.stamp));
            self.add(self.next_id, path, position);
        }
        Ok(())
    }

    /// `None` if it has no glob.
    fn matches(&self) -> io::Result<Option<Vec<Arc<Path>>>> {
        let Follow { path, glob: Some(glob), .. } = &self.follow else { return Ok(None) };
        let matches = (glob.matches)(path).map_err(of(path))?;
        Ok(Some(matches.into_iter().map(Arc::from).collect()))
    }

    fn add(&mut self, id: LogId, path: Arc<Path>, position: Position) {
        self.claims.set(id, position.files.iter());
        self.next_id = self.next_id.max(id + 1);
        self.due.push_back(Arc::clone(&path));
        self.asleep.insert(path, Asleep { id, position, seen: None, is_due: true });
    }

    pub fn positions(&self) -> Positions {
        let awake =
            self.awake.iter().map(|it| (it.tail.id, &it.tail.log.path, it.tail.log.position()));
        let asleep = self.asleep.iter().map(|(path, it)| (it.id, path, it.position.clone()));
        awake.chain(asleep).map(|(id, path, at)| (id, (Arc::clone(path), Arc::new(at)))).collect()
    }

    /// Finds the new logs, and those that sleep though their paths have changed.
    fn scan(&mut self) -> io::Result<()> {
        for path in self.matches()?.unwrap_or_default() {
            let is_known = self.asleep.contains_key(&path)
                || self.awake.iter().any(|it| it.tail.log.path == path);
            if !is_known && path.canonicalize().is_ok_and(|real| !self.run.is_own(&real)) {
                // Whatever it has been rotated to is new as well.
                let position = Position { files: Vec::new(), since: Some(0) };
                self.tell(self.next_id, Progress::Found(Arc::clone(&path), position.clone()));
                self.add(self.next_id, path, position);
            }
        }
        for (path, log) in self.asleep.iter_mut().filter(|(_, log)| !log.is_due) {
            log.is_due = log.seen != Some(stamp_at(path).ok().flatten());
            self.due.extend(log.is_due.then(|| Arc::clone(path)));
        }
        Ok(())
    }

    fn tell(&mut self, log: LogId, progress: Progress) {
        self.events.push(Event { log, item: None, progress: Some(progress) });
    }

    fn wake(&mut self, now: Instant) -> io::Result<()> {
        while self.awake.len() < MOST_AWAKE
            && let Some(path) = self.due.pop_front()
            && let Some(Asleep { id, position, seen, .. }) = self.asleep.remove(&path)
        {
            let mut log = Log::new(Arc::clone(&path), Arc::clone(&self.run), position, now);
            log.neighbours = self.follow.glob.is_some().then(|| Neighbours {
                own: id,
                claims: self.claims.clone(),
                may_be_a_rotation: self.may_be_a_rotation(&path),
                newcomer: None,
                is_displaced: false,
                was_watched: seen.is_some(),
            });
            look(&mut log, now)?;
            let tail = Tail::new(id, log, self.decoding.clone());
            self.awake.push_back(Awake { tail, since: now, busy: now, is_at_rest: false });
        }
        Ok(())
    }

    fn may_be_a_rotation(&self, path: &Path) -> bool {
        let name_of =
            |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let (name, awake) = (name_of(path), self.awake.iter().map(|it| &it.tail.log.path));
        let mut others = awake.chain(self.asleep.keys());
        others.any(|other| other.parent() == path.parent() && is_related(&name, &name_of(other)))
    }

    /// Closes the logs that have no file, and others while some wait for room.
    fn put_to_sleep(&mut self, now: Instant) {
        let mut wanted = self.due.len();
        for mut log in std::mem::take(&mut self.awake) {
            let holds_lines = log.tail.log.holds_lines();
            let has_had_its_time = now - log.since > 2 * self.decoding.patience();
            let is_absent =
                log.is_at_rest && now - log.busy >= ABSENCE && log.tail.log.is_absent(now);
            let needs_a_search = is_absent && log.tail.log.close_deleted();
            if needs_a_search
                || !is_absent
                    && (wanted == 0 || !log.is_at_rest || (holds_lines && !has_had_its_time))
            {
                self.awake.push_back(log);
                continue;
            }
            wanted = wanted.saturating_sub(1);
            let Tail { id, log: Log { path, at_path, .. }, .. } = &mut log.tail;
            let (id, path, seen) = (*id, Arc::clone(path), Some(*at_path));
            let position = log.tail.log.position();
            self.claims.set(id, position.files.iter());
            if is_absent && position.files.is_empty() && seen == Some(None) {
                self.tell(id, Progress::Gone);
                continue;
            } else if is_absent {
                self.tell(id, Progress::Position(position.clone()));
                self.tell(id, Progress::Absent);
            }
            self.due.extend(holds_lines.then(|| Arc::clone(&path)));
            self.asleep.insert(path, Asleep { id, position, seen, is_due: holds_lines });
        }
    }

    fn look(&mut self, now: Instant) -> io::Result<()> {
        if self.follow.glob.is_some() {
            self.put_to_sleep(now);
        }
        for log in &mut self.awake {
            log.is_at_rest = false;
            look(&mut log.tail.log, now)?;
        }
        if now >= self.next_scan {
            self.scan()?;
            self.next_scan =
                now + SCAN_PAUSE_FOR_EACH * (self.awake.len() + self.asleep.len()) as u32;
        }
        self.wake(now)
    }

    /// Returns whether there may be more to read at once.
    fn read(&mut self, now: Instant) -> io::Result<bool> {
        let mut has_more = false;
        for _ in 0..self.awake.len() {
            if self.events.len() >= MOST_IN_A_STEP {
                return Ok(true);
            }
            self.awake.rotate_left(1);
            let Some(Awake { tail, busy, is_at_rest, .. }) = self.awake.back_mut() else { break };
            let has_advanced = tail.step(now);
            match self.events.is_empty() {
                true => std::mem::swap(&mut self.events, &mut tail.events),
                false => self.events.append(&mut tail.events),
            }
            if has_advanced.map_err(of(&tail.log.path))? {
                (has_more, *busy) = (true, now);
            } else {
                *is_at_rest = tail.log.is_settled();
            }
        }
        Ok(has_more)
    }

    /// Reads a little, and then gives the events that wait for more lines too. One that has lines yet
    /// to be read stays unread as a whole. It blocks.
    pub fn last_events(mut self, now: Instant) -> io::Result<Vec<Event<D::Item>>> {
        while self.events.len() < MOST_IN_A_STEP && self.read(now)? {}
        for Awake { tail, .. } in &mut self.awake {
            for index in 0..tail.log.files.len() {
                if tail.log.files[index].offset() >= tail.log.files[index].known.seen.length {
                    tail.release(index);
                }
            }
            self.events.append(&mut tail.events);
        }
        Ok(self.events)
    }

    fn unread(&self) -> u64 {
        let asleep = self.due.iter().filter_map(|path| self.asleep.get(path));
        let files = asleep.filter_map(|log| log.position.files.last());
        let asleep =
            files.map(|file| file.seen.length.saturating_sub(file.after.offset.max(file.old)));
        asleep.chain(self.awake.iter().map(|it| it.tail.log.unread())).sum()
    }

    /// It goes on looking while the feed is not read, to open each file while that is there.
    pub fn into_feed(self, stage: &StageContext) -> Feed<Event<D::Item>> {
        let unread = Arc::new(AtomicU64::new(self.unread()));
        let shown = Arc::clone(&unread);
        Lag::report(stage, "bytes", move || {
            std::future::ready(Some(shown.load(Ordering::Relaxed)))
        });
        let (sender, receiver) = mpsc::channel(1);
        // The task outlives the borrow, and its jobs must still count as the stage's.
        let task = stage.spawn(self.pump(stage.handle(), sender, unread));
        let batches = stream::unfold((receiver, task), |(mut receiver, task)| async move {
            Some((stream::iter(receiver.recv().await?), (receiver, task)))
        });
        Feed::stream(batches.flatten()).counted_by(|event| event.item.is_some().into())
    }

    async fn pump(
        mut self,
        cx: StageHandle,
        sender: mpsc::Sender<Vec<Event<D::Item>>>,
        unread: Arc<AtomicU64>,
    ) {
        let interval = self.follow.interval.min(LONGEST_REST);
        let mut next_look = Instant::now() + interval;
        while let Ok(room) = timeout_at(next_look, sender.reserve()).await.ok().transpose() {
            let (now, reads) = (Instant::now(), room.is_some());
            let looks = now >= next_look;
            let step = move || {
                let looked = if looks { self.look(now) } else { Ok(()) };
                (looked.and_then(|()| if reads { self.read(now) } else { Ok(false) }), self)
            };
            let stepped;
            (stepped, self) = cx.spawn_blocking(step).await;
            unread.store(self.unread(), Ordering::Relaxed);
            if looks {
                next_look = Instant::now() + interval;
            }
            if let Some(room) = room.filter(|_| !self.events.is_empty()) {
                room.send(std::mem::take(&mut self.events));
            }
            match stepped {
                Ok(false) if reads => sleep_until(next_look).await,
                Ok(_) => {}
                Err(error) => {
                    let item = Some(Item::Line(Err(StageError::fatal(error))));
                    return drop(sender.send(vec![Event { log: 0, item, progress: None }]).await);
                }
            }
        }
    }
}

/// One file of a glob that may not be read holds up no other. It is tried again at each look.
fn look<D: Decoding>(log: &mut Log<D>, now: Instant) -> io::Result<()> {
    match log.look(now) {
        Err(error)
            if error.kind() == io::ErrorKind::PermissionDenied && log.neighbours.is_some() =>
        {
            tracing::warn!("{}; trying again", of(&log.path)(error));
            Ok(())
        }
        looked => looked.map_err(of(&log.path)),
    }
}
