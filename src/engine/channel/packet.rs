//! What travels in a pipe.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use crate::sync::Mutex;

pub enum Packet<T> {
    Item(T),
    /// Never empty. Boxed, so that a packet of a word-sized item moves in two registers.
    #[allow(clippy::box_collection)]
    Chunk(Box<Vec<T>>),
    Packed(Box<Box<dyn Packed<T>>>),
    Signal(Arc<Envelope>),
    Watermark(Mark),
    End,
}

/// Items that travel as one value, and are made only if someone needs them.
///
/// A pipe counts them as it does any others. A stage that knows the type can
/// [take it whole](crate::extend::Slice::take_packed); every other stage, and a tap, gets the items.
pub trait Packed<T>: Send + Sync {
    /// How many items it stands for. It is at least 1.
    fn count(&self) -> usize;

    /// About how much memory it holds.
    fn bytes(&self) -> usize;

    /// Exactly [`count`](Self::count) items.
    fn unpack(self: Box<Self>) -> Vec<T>;

    /// Gives `self`, by which a stage finds out whether it knows the type.
    fn as_any(&mut self) -> &mut dyn Any;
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
    /// Its signal is a [`Silence`], and it has no number.
    Silence,
}

/// A signal, shared by all its copies.
pub struct Envelope {
    pub origin: Origin,
    /// Counts from 1 for each origin, so a join can tell a copy from a repeat.
    pub number: u64,
    pub signal: Box<dyn Any + Send + Sync>,
    /// Dropped with the last copy.
    pub _ticket: Option<Box<dyn Any + Send + Sync>>,
}

/// Stands in an envelope for signals that went another way because of an edit.
struct Bypassed;

/// The origins whose signals no longer come this way, so that a join further on does not wait for
/// them. A loop outlives its entries, and a merge outlives a stage above it that has finished early.
pub struct Silence {
    pub origins: BTreeSet<Origin>,
    /// The end of the pipe follows.
    pub is_last: bool,
}

impl Envelope {
    pub fn of_silence(silence: Silence) -> Arc<Self> {
        Arc::new(Self {
            origin: Origin::Silence,
            number: 0,
            signal: Box::new(silence),
            _ticket: None,
        })
    }

    /// Says that no signal of `origin` up to `number` is still to come this way.
    pub fn bypassed(origin: Origin, number: u64) -> Arc<Self> {
        Arc::new(Self { origin, number, signal: Box::new(Bypassed), _ticket: None })
    }

    /// It is for the runtime, and no handler sees it.
    pub fn is_notice(&self) -> bool {
        self.signal.is::<Bypassed>() || self.origin == Origin::Silence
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
