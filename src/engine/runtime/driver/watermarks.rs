//! A stage's watermark: the earliest that has come in.

use std::time::SystemTime;

use super::wiring::Lane;

#[derive(Default)]
pub(super) struct Watermarks {
    /// A lane has moved or ended since the last look.
    pub stale: bool,
    /// An edit has cut the lanes off, or a later run resumes them: their ends say nothing of time.
    pub cut_off: bool,
    /// The last that went out, for an output added later.
    pub released: Option<SystemTime>,
    handled: Option<SystemTime>,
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
}
