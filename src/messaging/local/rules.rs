//! How queues and topics behave, on any [`Tables`].
//!
//! Each function is one job. One that refuses, with an error that is not the tables' own, has
//! changed nothing, so the jobs that share its transaction can still commit.

use std::ops::ControlFlow;

use super::tables::{LANES, Lane, Limits, NUMBERS, ReaderState, Tables, key, keys_of};
use crate::messaging::backend::{
    ChannelSpec, DEFAULT_MAX_BYTES, DEFAULT_MAX_MESSAGES, Lease, Message, ReaderSpec, Status,
    UNLIMITED, Verdict,
};
use crate::messaging::error::{Error, ErrorKind, Result};
use crate::messaging::exact::checksum;
use crate::messaging::random_id;
use crate::messaging::subject::matches;

/// Well within what SQLite takes in one row.
const LARGEST_MESSAGE: i64 = 512 << 20;

pub(super) fn missing(what: &str) -> Error {
    Error::new(ErrorKind::Damaged, format!("the store has lost the record of {what}"))
}

fn limits(tables: &mut dyn Tables, channel: &str) -> Result<Limits> {
    tables.limits(channel)?.ok_or_else(|| missing("its limits"))
}

fn state_and_lane(tables: &mut dyn Tables, reader: i64) -> Result<(ReaderState, Lane)> {
    let reader_state = tables.reader_state(reader)?.ok_or_else(|| missing("this consumer"))?;
    Ok((
        reader_state,
        tables.lane(reader_state.lane)?.ok_or_else(|| missing("this consumer's messages"))?,
    ))
}

fn add_lane(tables: &mut dyn Tables, lane: Lane) -> Result<i64> {
    let ids = tables.lane_ids()?;
    let id = ids.iter().zip(0..).take_while(|(id, place)| *id == place).count() as i64;
    if id >= LANES {
        return Err(Error::invalid(format!(
            "a store holds at most {LANES} queues and subscribers"
        )));
    }
    tables.add_lane(&Lane { id, ..lane }).map(|()| id)
}

pub(super) fn open(tables: &mut dyn Tables, spec: &ChannelSpec) -> Result<Limits> {
    let stored = tables.limits(&spec.key)?;
    if stored.is_none() && !spec.is_topic {
        let (channel, name) = (spec.key.clone(), Some(String::new()));
        add_lane(tables, Lane { channel, name, ..Lane::default() })?;
    }
    let default = Limits { messages: DEFAULT_MAX_MESSAGES as i64, bytes: DEFAULT_MAX_BYTES as i64 };
    let old = stored.unwrap_or(default);
    let limits = Limits {
        messages: spec.max_messages.map_or(old.messages, |most| most as i64),
        bytes: spec.max_bytes.map_or(old.bytes, |most| most as i64),
    };
    if stored != Some(limits) {
        tables.set_limits(&spec.key, limits)?;
    }
    Ok(limits)
}

pub(super) fn check_size(size: usize, limits: Limits) -> Result<()> {
    let most = limits.bytes.min(LARGEST_MESSAGE);
    if size as i64 <= most {
        return Ok(());
    }
    let text = format!("a message of {size} bytes is over the limit of {most} bytes");
    Err(Error::new(ErrorKind::TooLarge, text))
}

/// Stores as many of the first messages as there is room for, and returns how many, and how many
/// of those no lane wanted.
pub(super) fn put(
    tables: &mut dyn Tables,
    channel: &str,
    messages: &[Message],
) -> Result<(usize, u64)> {
    let limits = limits(tables, channel)?;
    messages.iter().try_for_each(|message| check_size(message.body.len(), limits))?;
    let mut lanes = tables.lanes(channel)?;
    let mut count = messages.len();
    for lane in lanes.iter_mut().filter(|lane| lane.keep_latest.is_none()) {
        let Some(fitting) = first_misfit(lane, limits, &messages[..count]) else { continue };
        count = fitting;
        if !std::mem::replace(&mut lane.pressed, true) {
            tables.update_lane(lane)?;
        }
    }
    lanes.iter_mut().try_for_each(|lane| append(tables, lane, limits, &messages[..count]))?;
    let is_wanted = |it: &&Message| lanes.iter().any(|l| matches(l.filter.as_deref(), &it.subject));
    Ok((count, (count - messages[..count].iter().filter(is_wanted).count()) as u64))
}

fn first_misfit(lane: &Lane, limits: Limits, messages: &[Message]) -> Option<usize> {
    let (mut count, mut bytes) = (lane.messages, lane.bytes);
    messages.iter().position(|message| {
        matches(lane.filter.as_deref(), &message.subject) && {
            (count, bytes) = (count + 1, bytes + message.body.len() as i64);
            count > limits.messages || bytes > limits.bytes
        }
    })
}

fn append(tables: &mut dyn Tables, lane: &mut Lane, limits: Limits, all: &[Message]) -> Result<()> {
    // Saved states list keys, so no later message may get the same, even in a store made anew.
    let starts_over = lane.messages == 0 && !(1..NUMBERS / 2).contains(&lane.next_number);
    let first =
        if starts_over { (random_id() % (NUMBERS / 4) as u64) as i64 } else { lane.next_number };
    let wanted = all.iter().filter(|message| matches(lane.filter.as_deref(), &message.subject));
    let mut rows = Vec::with_capacity(all.len());
    rows.extend(wanted.zip(first..).map(|(m, number)| (key(lane.id, m.priority, number), m)));
    let Some(lowest) = rows.iter().map(|(key, _)| *key).min() else { return Ok(()) };
    lane.next_number = first + rows.len() as i64;
    if lane.next_number > NUMBERS {
        let text = "it has had too many messages since it was last empty. Empty it once";
        return Err(Error::new(ErrorKind::Unavailable, text));
    }
    tables.insert(&rows)?;
    if starts_over || lowest < key(lane.id, 0, first) {
        tables.lower_cursors(lane.id, lowest)?;
    }
    lane.messages += rows.len() as i64;
    lane.bytes += rows.iter().map(|(_, message)| message.body.len() as i64).sum::<i64>();
    shed(tables, lane, limits)?;
    tables.update_lane(lane)
}

/// Drops the oldest waiting messages of a lossy lane that has too many.
fn shed(tables: &mut dyn Tables, lane: &mut Lane, limits: Limits) -> Result<()> {
    let Some(keep) = lane.keep_latest else { return Ok(()) };
    let mut keys = keys_of(lane.id);
    while lane.messages - lane.leased > keep || lane.bytes > limits.bytes {
        let mut oldest = None;
        tables.scan(keys.clone(), &mut |key, _, _| {
            oldest = Some(key);
            ControlFlow::Break(())
        })?;
        let Some(oldest) = oldest else { break };
        lane.bytes -= tables.remove(&[oldest])?;
        (lane.messages, lane.lost, keys.start) = (lane.messages - 1, lane.lost + 1, oldest);
    }
    Ok(())
}

/// Gives the reader, and whether its lane is new.
pub(super) fn attach(
    tables: &mut dyn Tables,
    of: &ChannelSpec,
    spec: &ReaderSpec,
) -> Result<(i64, bool)> {
    let name = if of.is_topic { spec.durable.clone() } else { Some(String::new()) };
    let known = tables.lanes(&of.key)?.into_iter().find(|lane| name.is_some() && lane.name == name);
    let is_new = known.is_none();
    let lane = match known {
        Some(lane) if of.is_topic && lane.filter != spec.filter => {
            return Err(Error::invalid(format!(
                "the subscriber `{}` was made for {}. Ask for the same, or unsubscribe it first",
                name.unwrap_or_default(),
                lane.filter.map_or("every subject".into(), |filter| format!("`{filter}`")),
            )));
        }
        Some(lane) => lane.id,
        None if !of.is_topic => return Err(missing("its messages")),
        None => {
            let (channel, filter) = (of.key.clone(), spec.filter.clone());
            let keep_latest = spec.keep_latest.map(|keep| keep.min(UNLIMITED) as i64);
            add_lane(tables, Lane { channel, name, filter, keep_latest, ..Lane::default() })?
        }
    };
    tables
        .add_reader(ReaderState { lane, cursor: keys_of(lane).start })
        .map(|reader| (reader, is_new))
}

/// What the reader still holds has used up an attempt. With `unsubscribes`, a durable lane that
/// has no other reader goes too.
pub(super) fn detach(tables: &mut dyn Tables, reader: i64, unsubscribes: bool) -> Result<()> {
    if tables.reader_state(reader)?.is_none() {
        return Ok(());
    }
    let held = tables.leased_by(reader)?;
    settle(tables, reader, &held, Verdict::Retry)?;
    let (_, lane) = state_and_lane(tables, reader)?;
    tables.remove_reader(reader)?;
    let goes = lane.name.is_none() || (unsubscribes && !tables.has_readers(lane.id)?);
    if goes { tables.remove_lane(lane.id) } else { Ok(()) }
}

pub(super) fn unsubscribe(tables: &mut dyn Tables, channel: &str, name: &str) -> Result<bool> {
    let mut lanes = tables.lanes(channel)?.into_iter();
    let Some(lane) = lanes.find(|lane| lane.name.as_deref() == Some(name)) else {
        return Ok(false);
    };
    if tables.has_readers(lane.id)? {
        return Err(Error::invalid(format!("the subscriber `{name}` is attached. Drop it first")));
    }
    tables.remove_lane(lane.id).map(|()| true)
}

pub(super) fn take(
    tables: &mut dyn Tables,
    reader: i64,
    spec: &ReaderSpec,
    most: usize,
) -> Result<Vec<Lease>> {
    let (reader_state, mut lane) = state_and_lane(tables, reader)?;
    let (mut chosen, mut cursor) = (Vec::new(), reader_state.cursor);
    tables.scan(cursor..keys_of(lane.id).end, &mut |key, subject, deliveries| {
        let attempt = deliveries.saturating_add(1);
        let is_wanted = matches(spec.filter.as_deref(), subject);
        let goes_alone = is_wanted && attempt >= spec.first_trial;
        if goes_alone && !chosen.is_empty() {
            return ControlFlow::Break(());
        }
        cursor = key + 1;
        chosen.extend(is_wanted.then_some((key, attempt)));
        let is_done = goes_alone || chosen.len() >= most;
        if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    if cursor != reader_state.cursor {
        tables.set_cursor(reader, cursor)?;
    }
    if !chosen.is_empty() {
        lane.leased += chosen.len() as i64;
        tables.update_lane(&lane)?;
    }
    chosen.into_iter().map(|(key, attempt)| tables.lease(key, reader, attempt)).collect()
}

/// Leases those messages that wait, given by key and checksum. Also gives the keys of those that
/// are leased already.
pub(super) fn recall(
    tables: &mut dyn Tables,
    reader: i64,
    messages: &[(u64, u32)],
) -> Result<(Vec<Lease>, Vec<u64>)> {
    let (mut lane, mut leases, mut held) = (lane_of(tables, reader)?, Vec::new(), Vec::new());
    let keys = keys_of(lane.id);
    for &(receipt, sum) in messages.iter().filter(|it| keys.contains(&(it.0 as i64))) {
        let (key, mut waiting) = (receipt as i64, None);
        tables.scan(key..key + 1, &mut |_, _, deliveries| {
            waiting = Some(deliveries.saturating_add(1));
            ControlFlow::Break(())
        })?;
        match waiting.map(|attempt| tables.lease(key, reader, attempt)).transpose()? {
            Some(lease) if checksum(&lease.body) == sum => leases.push(lease),
            Some(_) => tables.end_lease(key, false)?,
            None => held.extend(tables.is_leased(key)?.then_some(receipt)),
        }
    }
    lane.leased += leases.len() as i64;
    tables.update_lane(&lane).map(|()| (leases, held))
}

/// Acknowledges messages, and puts their letters into a channel that has no limits.
pub(super) fn exchange(
    tables: &mut dyn Tables,
    reader: i64,
    keys: &[i64],
    channel: &str,
    letters: &[Message],
) -> Result<()> {
    // As in `settle`, the reader may have given all back.
    if tables.reader_state(reader)?.is_none() {
        return Ok(());
    }
    if put(tables, channel, letters)?.0 < letters.len() {
        return Err(Error::new(ErrorKind::Unavailable, "it is full"));
    }
    settle(tables, reader, keys, Verdict::Ack)
}

pub(super) fn settle(
    tables: &mut dyn Tables,
    reader: i64,
    keys: &[i64],
    verdict: Verdict,
) -> Result<()> {
    // A job that failed at first may come after its reader has detached and given all back.
    let (Some(&lowest), Some(_)) = (keys.iter().min(), tables.reader_state(reader)?) else {
        return Ok(());
    };
    let (_, mut lane) = state_and_lane(tables, reader)?;
    lane.leased -= keys.len() as i64;
    if verdict == Verdict::Ack {
        lane.bytes -= tables.remove(keys)?;
        (lane.messages, lane.pressed) = (lane.messages - keys.len() as i64, false);
    } else {
        keys.iter().try_for_each(|&key| tables.end_lease(key, verdict == Verdict::Retry))?;
        tables.lower_cursors(lane.id, lowest)?;
    }
    tables.update_lane(&lane)
}

/// Changes the count of a message that the reader holds.
pub(super) fn recount(tables: &mut dyn Tables, reader: i64, key: i64, by: i32) -> Result<()> {
    tables.reader_state(reader)?.map_or(Ok(()), |_| tables.add_attempts(key, by))
}

pub(super) fn lane_of(tables: &mut dyn Tables, reader: i64) -> Result<Lane> {
    state_and_lane(tables, reader).map(|(_, lane)| lane)
}

pub(super) fn backlog(tables: &mut dyn Tables, reader: i64, spec: &ReaderSpec) -> Result<u64> {
    let ((reader_state, lane), mut count) = (state_and_lane(tables, reader)?, 0);
    tables.scan(reader_state.cursor..keys_of(lane.id).end, &mut |_, subject, _| {
        count += u64::from(matches(spec.filter.as_deref(), subject));
        ControlFlow::Continue(())
    })?;
    Ok(count)
}

pub(super) fn status(tables: &mut dyn Tables, channel: &str) -> Result<Status> {
    let (lanes, limits) = (tables.lanes(channel)?, limits(tables, channel)?);
    Ok(Status {
        messages: lanes.iter().map(|lane| lane.messages as u64).max().unwrap_or(0),
        max_messages: limits.messages as u64,
        max_bytes: limits.bytes as u64,
        subscribers: lanes.len() as u64,
    })
}

pub(super) fn peek(tables: &mut dyn Tables, channel: &str, most: usize) -> Result<Vec<Lease>> {
    let mut keys = Vec::new();
    for lane in tables.lanes(channel)? {
        tables.scan(keys_of(lane.id), &mut |key, _, _| {
            keys.push(key);
            if keys.len() < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
    }
    keys.into_iter().take(most).map(|key| tables.read(key)).collect()
}
