//! What the items of the library's stages weigh, and how much of them a stage may keep.

use crate::config::Footprint;
use crate::stages::DeadLetter;

/// What a stage keeps back, unless that is its purpose, as it is of `sort`.
pub(crate) const IN_A_STAGE: usize = 128 << 20;
/// A sink may have four batches at a time: one open, two in its pipe, and one under way.
#[cfg(any(feature = "http", feature = "postgres"))]
pub(crate) const IN_A_BATCH: usize = IN_A_STAGE / 4;

impl<T: Footprint> Footprint for DeadLetter<T> {
    fn footprint(&self) -> usize {
        self.input().footprint()
    }
}

#[cfg(feature = "kafka")]
impl<T: Footprint> Footprint for crate::connect::kafka::Message<T> {
    fn footprint(&self) -> usize {
        self.value().footprint()
    }
}

#[cfg(feature = "messaging")]
impl Footprint for crate::messaging::traced::Traced {
    fn footprint(&self) -> usize {
        self.body.len()
    }
}

#[cfg(any(feature = "kafka", feature = "nats"))]
impl Footprint for crate::connect::refusal::Refusal {
    fn footprint(&self) -> usize {
        self.why.len() + self.payload.len()
    }
}

#[cfg(feature = "postgres")]
impl Footprint for tokio_postgres::Row {
    fn footprint(&self) -> usize {
        self.raw_size_bytes()
    }
}
