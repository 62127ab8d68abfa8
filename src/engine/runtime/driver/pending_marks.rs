//! The watermarks and checkpoints that wait for a stage's holds.

use std::collections::VecDeque;
use std::time::SystemTime;

use crate::engine::stage::Holds;

#[derive(Default)]
pub(super) struct PendingMarks {
    /// Each with the holds taken between the one before and itself.
    waiting: VecDeque<([Holds; 2], Marks)>,
    last_watermark: Option<SystemTime>,
}

/// The latest of each kind, which stands for the earlier ones.
#[derive(Clone, Copy, Default)]
pub(super) struct Marks {
    pub watermark: Option<SystemTime>,
    pub checkpoint: Option<u64>,
}

impl Marks {
    fn and(self, other: Self) -> Self {
        Self {
            watermark: self.watermark.max(other.watermark),
            checkpoint: self.checkpoint.max(other.checkpoint),
        }
    }
}

impl PendingMarks {
    pub fn push_watermark(&mut self, time: SystemTime, behind: [Holds; 2]) {
        let watermark = Some(time).filter(|_| Some(time) > self.last_watermark);
        self.last_watermark = self.last_watermark.max(watermark);
        self.push(Marks { watermark, checkpoint: None }, behind);
    }

    pub fn push_checkpoint(&mut self, id: u64, behind: [Holds; 2]) {
        self.push(Marks { watermark: None, checkpoint: Some(id) }, behind);
    }

    fn push(&mut self, marks: Marks, behind: [Holds; 2]) {
        match self.waiting.back_mut() {
            Some((_, last)) if behind.iter().all(Holds::are_released) => *last = last.and(marks),
            _ => self.waiting.push_back((behind, marks)),
        }
    }

    pub fn has_checkpoint(&self) -> bool {
        self.waiting.iter().any(|(_, marks)| marks.checkpoint.is_some())
    }

    /// Lets time begin again.
    pub fn forget_watermarks(&mut self) {
        self.last_watermark = None;
        self.waiting.iter_mut().for_each(|(_, marks)| marks.watermark = None);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Those that no hold is ahead of.
    pub fn take_released(&mut self) -> Marks {
        let released = self
            .waiting
            .iter()
            .take_while(|(holds, _)| holds.iter().all(Holds::are_released))
            .count();
        self.waiting.drain(..released).map(|(_, marks)| marks).fold(Marks::default(), Marks::and)
    }
}
