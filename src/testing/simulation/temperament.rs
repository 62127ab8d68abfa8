//! The habits of one seed's machine.
//!
//! Fair coins alone would give much the same run each time. So each seed first draws how large its
//! slices are, how often it splits, and how far a task may fall behind the others.

use std::time::Duration;

use fastrand::Rng;

use crate::engine::seam::Choice;

pub(super) struct Temperament {
    largest_slice: usize,
    /// These four are chances in 256.
    splits: u16,
    skips: u16,
    gives_way: u16,
    /// That tokio's own tasks get their turn after a step.
    yields: u16,
    workers: usize,
    /// The slowest task may wait for two to this power steps.
    most_sloth: u32,
    longest_step: Duration,
}

fn one_of<T: Copy, const N: usize>(rng: &mut Rng, all: [T; N]) -> T {
    all[rng.usize(..N)]
}

fn happens(rng: &mut Rng, chance: u16) -> bool {
    rng.u16(..256) < chance
}

/// Below two to the `power`, with each order of magnitude as likely as any other.
pub(super) fn any_scale(rng: &mut Rng, power: u32) -> u64 {
    let power = rng.u32(..=power);
    rng.u64(..1 << power)
}

impl Temperament {
    pub fn draw(rng: &mut Rng) -> Self {
        Self {
            largest_slice: one_of(rng, [1, 1, 1, 2, 4, 16, 256, 16_384]),
            splits: one_of(rng, [0, 8, 256]),
            skips: one_of(rng, [0, 32, 128]),
            gives_way: one_of(rng, [16, 128, 256]),
            yields: one_of(rng, [16, 128, 256]),
            workers: rng.usize(1..=4),
            most_sloth: one_of(rng, [1, 2, 4, 8]),
            longest_step: Duration::from_micros(one_of(rng, [10, 50, 200])),
        }
    }

    pub fn choose(&self, rng: &mut Rng, choice: Choice) -> Option<usize> {
        match choice {
            Choice::Slice => Some(rng.usize(1..=self.largest_slice)),
            Choice::Supplier(count) => Some(rng.usize(..count)),
            Choice::Skip => happens(rng, self.skips).then_some(1),
            Choice::GiveWay => happens(rng, self.gives_way).then_some(1),
            Choice::Split { stages, .. } => happens(rng, self.splits).then(|| rng.usize(1..stages)),
            Choice::Workers => Some(self.workers),
        }
    }

    /// The most steps that a new task will wait each time it is woken.
    pub fn sloth(&self, rng: &mut Rng) -> u64 {
        1 << rng.u32(1..=self.most_sloth)
    }

    pub fn step_time(&self, rng: &mut Rng) -> Duration {
        self.longest_step.mul_f64(rng.f64())
    }

    pub fn yields(&self, rng: &mut Rng) -> bool {
        happens(rng, self.yields)
    }
}
