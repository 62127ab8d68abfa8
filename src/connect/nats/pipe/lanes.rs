//! What one writer has waiting for each reader, and which message may go next.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use super::wire::{self, Content};

/// The pauses between two looks at lanes that are full.
pub(super) const FIRST_PAUSE: Duration = Duration::from_millis(1);
pub(super) const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Items that will share a message.
#[derive(Default)]
pub(super) struct Pack {
    pub bytes: Vec<u8>,
    pub items: usize,
}

impl Pack {
    pub fn has_room(&self, item: &[u8], (most_items, most_bytes): (usize, usize)) -> bool {
        self.items < most_items && self.bytes.len() + wire::FRAME + item.len() <= most_bytes
    }

    pub fn push(&mut self, item: &[u8]) {
        wire::put_item(&mut self.bytes, item);
        self.items += 1;
    }
}

#[derive(Default)]
struct Lane {
    /// A signal or the end. It is posted only when no item waits.
    notice: Option<Content>,
    in_flight: Option<Flight>,
    items_in_flight: usize,
    /// The messages that the reader has yet to commit. It errs on the high side.
    depth: usize,
    /// How many have been sent since a survey began, which it may not have counted.
    unsurveyed: usize,
    watermark: Option<SystemTime>,
}

#[derive(PartialEq)]
enum Flight {
    Content,
    /// No checkpoint waits for it.
    WatermarkOnly,
}

pub(super) struct Lanes {
    lanes: Vec<Lane>,
    /// One queue for each lane if the pipe is keyed, and otherwise one for all.
    queues: Vec<VecDeque<Pack>>,
    capacity: usize,
    most_items: usize,
    pub most_bytes: usize,
    /// The latest that has come in. Items from before it may still be queued.
    watermark: Option<SystemTime>,
    /// For each queue, the watermark that its packs are ahead of, and how many those are.
    trailing: Vec<Option<(SystemTime, usize)>>,
    /// For each queue, the latest watermark that none of its packs is ahead of.
    cleared: Vec<Option<SystemTime>>,
    turn: usize,
}

pub(super) struct NextMessage {
    pub reader: usize,
    pub content: Content,
    pub watermark: Option<SystemTime>,
}

impl Lanes {
    pub fn new(readers: usize, keyed: bool, capacity: usize, most_items: usize) -> Self {
        let queues = if keyed { readers } else { 1 };
        Self {
            lanes: (0..readers).map(|_| Lane::default()).collect(),
            queues: (0..queues).map(|_| VecDeque::new()).collect(),
            capacity,
            most_items,
            most_bytes: 0,
            watermark: None,
            trailing: vec![None; queues],
            cleared: vec![None; queues],
            turn: 0,
        }
    }

    /// Returns whether the writer should take no more until something has left.
    pub fn push(&mut self, hash: u64, item: &[u8]) -> bool {
        let count = self.queues.len() as u64;
        let queue = &mut self.queues[(hash % count) as usize];
        if !queue.back().is_some_and(|pack| pack.has_room(item, (self.most_items, self.most_bytes)))
        {
            queue.push_back(Pack::default());
        }
        if let Some(pack) = queue.back_mut() {
            pack.push(item);
        }
        queue.len() > 2
    }

    pub fn is_full(&self) -> bool {
        self.queues.iter().any(|queue| queue.len() > 2)
    }

    pub fn advance(&mut self, watermark: SystemTime) {
        self.watermark = Some(watermark);
    }

    pub fn post(&mut self, notice: &Content) {
        self.lanes.iter_mut().for_each(|lane| lane.notice = Some(notice.clone()));
    }

    /// Whether every item and notice is stored.
    pub fn is_flushed(&self) -> bool {
        let is_done =
            |lane: &Lane| lane.notice.is_none() && lane.in_flight != Some(Flight::Content);
        self.queues.iter().all(VecDeque::is_empty) && self.lanes.iter().all(is_done)
    }

    /// The next message that may go, which then counts as in flight.
    pub fn take_next(&mut self) -> Option<NextMessage> {
        (0..self.queues.len()).for_each(|queue| self.clear_watermark(queue));
        let count = self.lanes.len();
        // Starting past the last choice shares the packs out among lanes that are level.
        let turn = self.turn;
        let mut in_turn = (1..=count).map(|step| (turn + step) % count);
        let lightest = in_turn.clone().min_by_key(|&reader| self.lanes[reader].depth)?;
        in_turn.find_map(|reader| self.take_for(reader, reader == lightest))
    }

    fn take_for(&mut self, reader: usize, is_lightest: bool) -> Option<NextMessage> {
        let queue = reader % self.queues.len();
        let lane = &self.lanes[reader];
        let is_end = matches!(lane.notice, Some(Content::End));
        if lane.in_flight.is_some() || (lane.depth >= self.capacity && !is_end) {
            return None;
        }
        let may_take = is_lightest || self.queues.len() > 1;
        let pack = if may_take { self.queues[queue].pop_front() } else { None };
        if pack.is_some() {
            self.turn = reader;
            self.trailing[queue].iter_mut().for_each(|(_, ahead)| *ahead -= 1);
            self.clear_watermark(queue);
        }
        let (lane, watermark) = (&mut self.lanes[reader], self.cleared[queue]);
        lane.items_in_flight = pack.as_ref().map_or(0, |pack| pack.items);
        let items = pack.map(|pack| Content::Items(pack.bytes.into()));
        let (flight, content) = match items.or_else(|| lane.notice.take()) {
            Some(content) => (Flight::Content, content),
            None if watermark > lane.watermark => {
                (Flight::WatermarkOnly, Content::Items(Default::default()))
            }
            None => return None,
        };
        (lane.in_flight, lane.watermark) = (Some(flight), watermark);
        lane.depth += 1;
        lane.unsurveyed += 1;
        Some(NextMessage { reader, content, watermark })
    }

    /// Lets a watermark through once the packs that were queued when it came have left.
    fn clear_watermark(&mut self, queue: usize) {
        if let Some((time, _)) = self.trailing[queue].take_if(|(_, ahead)| *ahead == 0) {
            self.cleared[queue] = Some(time);
        }
        match self.queues[queue].len() {
            0 => self.cleared[queue] = self.watermark,
            ahead if self.trailing[queue].is_none() => {
                self.trailing[queue] = self.watermark.map(|time| (time, ahead));
            }
            _ => {}
        }
    }

    pub fn note_stored(&mut self, reader: usize) {
        (self.lanes[reader].in_flight, self.lanes[reader].items_in_flight) = (None, 0);
    }

    /// How many items are queued or in flight.
    pub fn unconfirmed(&self) -> usize {
        let queued = self.queues.iter().flatten().map(|pack| pack.items);
        queued.chain(self.lanes.iter().map(|lane| lane.items_in_flight)).sum()
    }

    /// Whether something waits for a reader to make room.
    pub fn is_blocked(&self) -> bool {
        let is_full = |lane: &Lane| lane.depth >= self.capacity;
        let shared = self.queues.len() == 1;
        self.lanes.iter().enumerate().any(|(reader, lane)| {
            let queue = reader % self.queues.len();
            let has_items =
                !self.queues[queue].is_empty() && (!shared || self.lanes.iter().all(is_full));
            is_full(lane)
                && (has_items || lane.notice.is_some() || self.cleared[queue] > lane.watermark)
        })
    }

    /// Whether the depths are too old to choose a lane by, or to keep sending without a pause.
    pub fn is_stale(&self) -> bool {
        let limit = if self.lanes.len() > 1 { 16 } else { usize::MAX };
        self.lanes.iter().any(|lane| lane.unsurveyed > limit.min(self.capacity / 2))
    }

    pub fn begin_survey(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.unsurveyed = lane.in_flight.iter().count());
    }

    pub fn surveyed(&mut self, depths: &[usize]) {
        for (lane, depth) in self.lanes.iter_mut().zip(depths) {
            lane.depth = depth + lane.unsurveyed;
        }
    }
}
