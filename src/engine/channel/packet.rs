//! What travels in a pipe.

use std::any::Any;
use std::sync::Arc;
use std::time::SystemTime;

use crate::sync::Mutex;

pub enum Packet<T> {
    Item(T),
    /// Never empty. Boxed, so that a packet of a word-sized item moves in two registers.
    #[allow(clippy::box_collection)]
    Chunk(Box<Vec<T>>),
    Signal(Arc<Envelope>),
    Watermark(Mark),
    End,
}

/// A watermark, which the writer can still advance until the reader takes it.
pub type Mark = Arc<Mutex<Option<SystemTime>>>;

/// Where a signal came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Origin {
    Injected,
    /// The id of the stage that raised it.
    Raised(usize),
    /// Its number is the id of a checkpoint, which is all that one needs.
    Checkpoint,
    /// Its number counts the times that a stage has fallen silent, or ceased to be. While it is odd,
    /// no injected signal will come this way, though the pipe stays open. A loop outlives its
    /// entries, and a join further on must not wait for their copies.
    Silence,
}

/// A signal, shared by all its copies.
pub struct Envelope {
    pub origin: Origin,
    /// Counts from 1 for each origin, so a join can tell a copy from a repeat.
    pub number: u64,
    pub signal: Box<dyn Any + Send + Sync>,
    /// Dropped with the last copy.
    pub _ticket: Option<Arc<dyn Any + Send + Sync>>,
}

/// Stands in an envelope for signals that went another way because of an edit.
struct Bypassed;

impl Envelope {
    /// Says that no signal of `origin` up to `number` is still to come this way.
    pub fn bypassed(origin: Origin, number: u64) -> Arc<Self> {
        Arc::new(Self { origin, number, signal: Box::new(Bypassed), _ticket: None })
    }

    /// It is for the runtime, and no handler sees it.
    pub fn is_notice(&self) -> bool {
        self.signal.is::<Bypassed>()
    }
}

/// The items next in line for a handler. At most one of the two fields is occupied.
pub struct Ready<T> {
    pub one: Option<T>,
    pub chunk: std::vec::IntoIter<T>,
}

impl<T> Default for Ready<T> {
    fn default() -> Self {
        Self { one: None, chunk: Default::default() }
    }
}

impl<T> Ready<T> {
    #[inline]
    pub fn len(&self) -> usize {
        usize::from(self.one.is_some()) + self.chunk.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn take(&mut self) -> Option<T> {
        self.one.take().or_else(|| self.chunk.next())
    }

    /// The memory of a used-up chunk, as an empty vector.
    #[inline]
    pub fn take_memory(&mut self) -> Vec<T> {
        // std collects a filtered `IntoIter` in place. If it ever stops, only speed suffers.
        std::mem::take(&mut self.chunk).filter(|_| false).collect()
    }
}
