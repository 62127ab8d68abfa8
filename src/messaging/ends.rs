//! The stages of one run that read and write queues and topics.
//!
//! A queue between two of them is a pipe that the engine cannot see. From these ends a source learns
//! whether the run feeds it, and a sink whether it waits on the run itself.

use std::sync::{Arc, Weak};

use super::backend::Channel;
use super::error::Result;
use super::inbox::Inbox;
use crate::StageContext;
use crate::extend::{HashSet, RunResource, StageHandle};
use crate::sync::{AtomicU64, Mutex, Ordering};

#[derive(Default)]
pub(super) struct Ends {
    readers: Mutex<Vec<Weak<ReadingEnd>>>,
    writers: Mutex<Vec<Weak<WritingEnd>>>,
    waits_ever: AtomicU64,
    /// The channels whose last messages have been counted.
    abandoned: Mutex<HashSet<String>>,
}

impl RunResource for Ends {}

/// It is one of the run's [`Ends`] until it is dropped.
pub(super) struct ReadingEnd {
    pub ends: Arc<Ends>,
    stage: StageHandle,
    pub inbox: Arc<Inbox>,
    /// How many messages it holds, and the first checkpoint that would acknowledge any.
    pub held: Mutex<(u64, Option<u64>)>,
}

/// It is one of the run's [`Ends`] until it is dropped.
pub(super) struct WritingEnd {
    pub ends: Arc<Ends>,
    stage: StageHandle,
    channel: Arc<dyn Channel>,
    /// The last checkpoint that has passed it. Once it holds none up any more, the highest number.
    pub passed: AtomicU64,
    pub wait: Mutex<Option<Wait>>,
}

/// A sink's wait for room, which no later checkpoint can pass.
#[derive(Clone)]
pub(super) struct Wait {
    id: u64,
    /// If it is known that room can come only once one of these waits has ended.
    pub needs: Option<Vec<u64>>,
}

/// What the run's own sinks add to a source's messages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Supply {
    Nothing,
    /// One that will finish, whatever the source does, is still at work.
    Finite,
    /// What they send has no end.
    Endless,
    /// What they send comes of the source's own items.
    Circular,
}

fn alive<T>(ends: &Mutex<Vec<Weak<T>>>) -> Vec<Arc<T>> {
    let mut ends = ends.lock();
    ends.retain(|end| end.strong_count() > 0);
    ends.iter().filter_map(Weak::upgrade).collect()
}

impl Ends {
    pub fn readers_of(&self, channel: &dyn Channel) -> Vec<Arc<ReadingEnd>> {
        let mut readers = alive(&self.readers);
        readers.retain(|reader| reader.inbox.channel.id() == channel.id());
        readers
    }

    fn writers_of(&self, channel: &dyn Channel) -> Vec<Arc<WritingEnd>> {
        let mut writers = alive(&self.writers);
        writers.retain(|writer| writer.channel.id() == channel.id());
        writers
    }

    /// For an end that has closed. If no other is left, messages that go with a store in the run's
    /// own memory are counted, and fail the run.
    pub async fn count_stranded(&self, channel: &dyn Channel, place: &str, cx: &StageContext) {
        let is_unused = self.readers_of(channel).is_empty() && self.writers_of(channel).is_empty();
        if channel.is_private()
            && is_unused
            && let Ok(messages @ 1..) = channel.status().await.map(|status| status.messages)
            && self.abandoned.lock().insert(channel.id().to_owned())
        {
            cx.count_undelivered(messages);
            cx.fail_at_end(format_args!(
                "{place}, which is in memory, ends with the run, and messages are left in it: \
                 {messages}. Keep it in a store that lasts"
            ));
        }
    }
}

impl ReadingEnd {
    pub fn join(cx: &StageContext, inbox: &Arc<Inbox>) -> Arc<Self> {
        let (stage, inbox) = (cx.handle(), Arc::clone(inbox));
        let end = Arc::new(Self { ends: cx.resource(), stage, inbox, held: Mutex::default() });
        end.ends.readers.lock().push(Arc::downgrade(&end));
        end
    }

    pub fn name(&self) -> &str {
        self.stage.name()
    }

    pub fn supply(&self) -> Supply {
        let suppliers = self.ends.writers_of(&*self.inbox.channel);
        if suppliers.is_empty() {
            return Supply::Nothing;
        }
        let writers = alive(&self.ends.writers);
        let (mut below, mut due) = (HashSet::default(), vec![self.stage.name().to_owned()]);
        while let Some(next) = due.pop() {
            let its = writers.iter().filter(|writer| writer.stage.is_below_replaying(&next));
            let new = its.filter(|writer| below.insert(Arc::as_ptr(writer)));
            let readers = new.flat_map(|writer| self.ends.readers_of(&*writer.channel));
            due.extend(readers.map(|reader| reader.stage.name().to_owned()));
        }
        let is_below = |writer: &Arc<WritingEnd>| below.contains(&Arc::as_ptr(writer));
        let lingers = |it: &WritingEnd| it.stage.may_outlast_the_sources();
        if suppliers.iter().any(|writer| !is_below(writer) && !lingers(writer)) {
            Supply::Finite
        } else if suppliers.iter().any(is_below) {
            Supply::Circular
        } else {
            Supply::Endless
        }
    }

    /// How many messages it holds, and a wait that keeps it from acknowledging any of them.
    fn blocked(&self) -> Option<(u64, u64)> {
        let (its_part, (held, first_commit)) = (self.stage.checkpoint_region()?, *self.held.lock());
        let mut writers = alive(&self.ends.writers).into_iter();
        writers.find_map(|writer| {
            let wait = writer.wait.lock().as_ref()?.id;
            let is_behind =
                first_commit.unwrap_or(u64::MAX) > writer.passed.load(Ordering::Relaxed);
            (is_behind && writer.stage.checkpoint_region() == Some(its_part))
                .then_some((held, wait))
        })
    }
}

impl WritingEnd {
    pub fn join(cx: &StageContext, channel: &Arc<dyn Channel>) -> Arc<Self> {
        let (stage, channel) = (cx.handle(), Arc::clone(channel));
        let (passed, wait) = Default::default();
        let end = Arc::new(Self { ends: cx.resource(), stage, channel, passed, wait });
        end.ends.writers.lock().push(Arc::downgrade(&end));
        end
    }

    pub fn begin_waiting(&self) {
        let next =
            || Wait { id: self.ends.waits_ever.fetch_add(1, Ordering::Relaxed), needs: None };
        self.wait.lock().get_or_insert_with(next);
    }

    /// The waits of which one must end before there can be room, unless someone else could make it.
    pub async fn needs(&self, is_topic: bool) -> Result<Option<Vec<u64>>> {
        let (mut needs, mut held, mut unacknowledged) = (Vec::new(), 0, None);
        for reader in self.ends.readers_of(&*self.channel) {
            let blocked = reader.blocked();
            let Some(messages) = reader.inbox.reader.pressure().await? else {
                // A subscriber with room has no part in it. A queue has had room made just now.
                if is_topic { continue } else { return Ok(None) }
            };
            let Some((its, wait)) = blocked else { return Ok(None) };
            needs.push(wait);
            held = if is_topic { held.max(its) } else { held + its };
            unacknowledged = unacknowledged.max(Some(messages));
        }
        // A consumer in another process could take any message that is not held here.
        Ok((self.channel.is_private() || unacknowledged == Some(held)).then_some(needs))
    }

    /// Whether its wait needs only waits that need only such waits, and so on.
    pub fn is_deadlocked(&self) -> bool {
        let writers = alive(&self.ends.writers);
        let waits: Vec<_> =
            writers.iter().filter_map(|writer| writer.wait.lock().clone()).collect();
        let (mut seen, mut due) =
            (HashSet::default(), Vec::from_iter(self.wait.lock().as_ref().map(|wait| wait.id)));
        while let Some(id) = due.pop() {
            match waits.iter().find(|wait| wait.id == id).and_then(|wait| wait.needs.as_ref()) {
                Some(needs) if seen.insert(id) => due.extend(needs),
                Some(_) => {}
                None => return false,
            }
        }
        !seen.is_empty()
    }
}
