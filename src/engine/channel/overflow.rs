//! The choices for a pipe that is full.

/// What a pipe does with an item when it is full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Overflow {
    /// The producer waits.
    #[default]
    Block,
    /// The new item is dropped and counted.
    DropNewest,
    /// The oldest item in the pipe is dropped and counted. Signals are never dropped.
    DropOldest,
    /// The run fails.
    Fail,
}
