//! What a source reads, and whose fault it is if that fails.

use std::sync::Arc;

use crate::extend::{Accountable, ItemOrigin};
use crate::prelude::*;
use crate::stages::listen::Client;
use crate::sync::{AtomicBool, Ordering};

/// A frame, or as much as is known of one that is not right.
pub(crate) struct Frame {
    pub bytes: Vec<u8>,
    pub fault: Option<Fault>,
    pub origin: ItemOrigin,
}

pub(crate) struct Fault {
    pub why: String,
    /// It is to be expected, as when a client leaves, and so fails nothing.
    pub is_routine: bool,
}

impl Frame {
    pub(super) fn routine(mut self) -> Self {
        if let Some(fault) = &mut self.fault {
            (fault.is_routine, self.origin) = (true, ItemOrigin::new(Gone));
        }
        self
    }
}

/// What a source emits.
pub(crate) trait FromFrame: Send + Sized + 'static {
    fn from_frame(frame: Frame, cx: &StageContext) -> StageResult<Option<Self>>;
}

impl FromFrame for Vec<u8> {
    fn from_frame(frame: Frame, cx: &StageContext) -> StageResult<Option<Self>> {
        match frame.fault {
            None => return Ok(Some(frame.bytes)),
            Some(Fault { why, is_routine: false }) => cx.item_failed(why, &frame.origin)?,
            Some(Fault { why, is_routine: true }) => {
                tracing::warn!("{why}, and is dropped");
                cx.count_dropped(1);
            }
        }
        Ok(None)
    }
}

/// For a pipeline file, where a later stage sends what is not right to `errors`.
impl FromFrame for Frame {
    fn from_frame(frame: Frame, _: &StageContext) -> StageResult<Option<Self>> {
        Ok(Some(frame))
    }
}

/// The origin of a frame whose connection has ended, so that there is nobody to tell.
struct Gone;

impl Accountable for Gone {
    fn item_failed(&self, _: &str) -> bool {
        true
    }

    fn batch_failed(&self) -> bool {
        true
    }
}

/// The origin of a client's frames.
pub(super) struct Sender {
    pub client: Arc<Client>,
    pub has_failed: Arc<AtomicBool>,
}

impl Accountable for Sender {
    fn item_failed(&self, _: &str) -> bool {
        self.batch_failed()
    }

    fn batch_failed(&self) -> bool {
        self.has_failed.store(true, Ordering::Release);
        self.client.waker.wake();
        true
    }
}
