//! A stage's watermark: the earliest that has come in, and those that wait to go out.

use std::collections::VecDeque;
use std::time::SystemTime;

use super::wiring::Lane;
use crate::stage::Holds;

#[derive(Default)]
pub(super) struct Watermarks {
    /// A lane has moved or ended since the last look.
    pub stale: bool,
    /// An edit has cut the lanes off, so their ends say nothing about time.
    pub cut_off: bool,
    /// The last that went out, for an output added later.
    pub released: Option<SystemTime>,
    handled: Option<SystemTime>,
    passed: Option<SystemTime>,
    /// Each with the holds taken between the one before and itself.
    trailing: VecDeque<(Holds, SystemTime)>,
}

impl Watermarks {
    /// The stage's new watermark, if it has advanced.
    #[inline]
    pub fn take_due(&mut self, lanes: &[Lane]) -> Option<SystemTime> {
        if !std::mem::take(&mut self.stale) {
            return None;
        }
        let open = lanes.iter().filter(|lane| (!lane.ended || self.cut_off) && !lane.closes_loop);
        let earliest = open.filter(|lane| !lane.untimed).map(|lane| lane.watermark).min()??;
        (Some(earliest) > self.handled).then(|| *self.handled.insert(earliest))
    }

    pub fn pass(&mut self, time: SystemTime, behind: Holds) {
        if Some(time) <= self.passed {
            return;
        }
        self.passed = Some(time);
        match self.trailing.back_mut() {
            Some((_, last)) if behind.are_released() => *last = time,
            _ => self.trailing.push_back((behind, time)),
        }
    }

    #[inline]
    pub fn any_trail(&self) -> bool {
        !self.trailing.is_empty()
    }

    /// The latest watermark that no hold is ahead of.
    pub fn take_released(&mut self) -> Option<SystemTime> {
        let released = self.trailing.iter().take_while(|(holds, _)| holds.are_released()).count();
        let latest = self.trailing.drain(..released).next_back();
        latest.map(|(_, time)| *self.released.insert(time))
    }
}
