//! Putting readings onto a regular grid of times.
//!
//! One cell of the grid is open at a time. A reading makes at most `max_gap + 1` points.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{Error, between, check_count, holds_values};
use crate::prelude::*;

const MOST_GAP: usize = 100_000;
const NANOS: u128 = 1_000_000_000;

type Reading = (SystemTime, f64);

/// The value of a point whose period has no reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interpolation {
    /// On the line between the readings before and after it.
    Linear,
    /// That of the reading before it.
    Previous,
}

/// The settings and the state of [`Flow::resample`].
#[derive(Clone, Debug)]
pub struct Resampler {
    period: Duration,
    interpolation: Interpolation,
    max_gap: usize,
    open: Option<Cell>,
}

#[derive(Clone, Copy, Debug)]
struct Cell {
    start: SystemTime,
    mean: f64,
    count: f64,
    latest: Reading,
}

impl Resampler {
    /// Makes a point every `period`, and interpolates at most `max_gap` in a row.
    ///
    /// # Errors
    ///
    /// If `period` is zero, or `max_gap` is not from 1 to 100,000.
    pub fn new(
        period: Duration,
        interpolation: Interpolation,
        max_gap: usize,
    ) -> Result<Self, Error> {
        if period.is_zero() {
            return Err(Error::new("`period` must be longer than zero"));
        }
        check_count("max_gap", max_gap, 1..=MOST_GAP)?;
        Ok(Self { period, interpolation, max_gap, open: None })
    }

    pub(crate) fn push(
        &mut self,
        reading: Reading,
        mut emit: impl FnMut(Reading),
    ) -> Result<(), Error> {
        let (time, value) = reading;
        if !value.is_finite() {
            return Ok(());
        }
        let start = self.start_of(time).ok_or_else(|| Error::new("the time is out of range"))?;
        if let Some(open) = &mut self.open {
            let periods = |apart: Duration| apart.as_nanos() / self.period.as_nanos();
            let (max_gap, ahead) = (self.max_gap as u128, start.duration_since(open.start));
            match ahead.map(periods).map_err(|behind| periods(behind.duration())) {
                Ok(0) => {
                    open.add(reading);
                    return Ok(());
                }
                Ok(ahead) if ahead - 1 <= max_gap => {
                    emit((open.start, open.mean));
                    let mut at = open.start;
                    for _ in 1..ahead {
                        at += self.period;
                        emit((at, self.interpolation.value(open.latest, reading, at)));
                    }
                }
                Err(behind) if behind <= max_gap => {
                    let back = open.latest.0.duration_since(time).unwrap_or_default();
                    return Err(Error::new(format_args!(
                        "the time steps back by {back:?}, into a period that has been sent"
                    )));
                }
                // Backwards too, or one wrong time in the future would make all the rest late.
                _ => {
                    emit((open.start, open.mean));
                    if let Some(next) = open.start.checked_add(self.period) {
                        emit((next, f64::NAN));
                    }
                }
            }
        }
        self.open = Some(Cell { start, mean: value, count: 1.0, latest: reading });
        Ok(())
    }

    /// How many readings are in the period that is open.
    pub(crate) fn pending(&self) -> u64 {
        self.open.map_or(0, |open| open.count as u64)
    }

    /// The last point.
    pub(crate) fn finish(&mut self) -> Option<Reading> {
        self.open.take().map(|open| (open.start, open.mean))
    }

    /// The open cell: its latest reading, its mean and its count.
    #[cfg(feature = "config")]
    pub(crate) fn memory(&self) -> Option<(Reading, f64, f64)> {
        self.open.map(|Cell { latest, mean, count, .. }| (latest, mean, count))
    }

    #[cfg(feature = "config")]
    pub(crate) fn recall(&mut self, (latest, mean, count): (Reading, f64, f64)) {
        self.open = self.start_of(latest.0).map(|start| Cell { start, mean, count, latest });
    }

    fn start_of(&self, time: SystemTime) -> Option<SystemTime> {
        let period = self.period.as_nanos();
        let past = match time.duration_since(UNIX_EPOCH) {
            Ok(since) => since.as_nanos() % period,
            Err(before) => (period - before.duration().as_nanos() % period) % period,
        };
        time.checked_sub(Duration::new((past / NANOS) as u64, (past % NANOS) as u32))
    }
}

impl Cell {
    fn add(&mut self, (time, value): Reading) {
        self.count += 1.0;
        self.mean += value / self.count - self.mean / self.count;
        if time >= self.latest.0 {
            self.latest = (time, value);
        }
    }
}

impl Interpolation {
    fn value(self, before: Reading, after: Reading, at: SystemTime) -> f64 {
        let since = |time: SystemTime| time.duration_since(before.0).unwrap_or_default();
        match self {
            Self::Linear => between(before.1, after.1, since(at).div_duration_f64(since(after.0))),
            Self::Previous => before.1,
        }
    }
}

#[derive(Stage)]
#[stage(on_finish = finish, on_close = close)]
struct Resample {
    #[input(on_reading)]
    input: Input<Reading>,
    #[output]
    out: Output<Result<Reading, Error>>,
    #[context]
    cx: StageContext,
    resampler: Resampler,
}

impl Resample {
    fn on_reading(&mut self, reading: Reading) -> StageResult {
        if let Err(error) = self.resampler.push(reading, |point| self.out.emit(Ok(point))) {
            self.out.emit(Err(error));
        }
        Ok(())
    }

    fn close(&mut self) -> StageResult {
        self.cx.count_undelivered(self.resampler.pending());
        Ok(())
    }

    fn finish(&mut self) -> StageResult {
        if let Some(point) = self.resampler.finish() {
            self.out.emit(Ok(point));
        }
        Ok(())
    }
}

impl Flow<(SystemTime, f64)> {
    /// Turns readings into a point at each multiple of the period since 1970.
    ///
    /// A point is the mean of the readings in the period that it starts, or is interpolated if
    /// there are none. It leaves when a later period has a reading, or the input ends. Missing
    /// values are skipped, and a reading for a period that has left gives an `Err`. Where time
    /// jumps either way by more than `max_gap` periods, one NaN marks the break, and the grid goes
    /// on from the new time.
    ///
    /// It holds the open period, so checkpoints cannot pass it.
    pub fn resample(self, resampler: Resampler) -> Flow<Result<(SystemTime, f64), Error>> {
        let (input, out, cx) = Default::default();
        let points = self.then("resample", Resample { input, out, cx, resampler });
        holds_values(&points);
        points
    }
}
