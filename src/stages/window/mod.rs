//! Stages that keep state per window or per key.
//!
//! Each keeps what it remembers in one struct of plain data, and takes no hold for it, so
//! watermarks pass. Hash maps only look things up: every order comes from an `TimerQueue`.

mod builder;
#[cfg(feature = "record")]
mod calendar;
mod handler;
mod keyed;
mod keys;
mod open;
#[cfg(feature = "serde")]
mod saved;
mod shape;
mod stage;
#[cfg(feature = "serde")]
mod stored;
pub(crate) mod time;
pub(crate) mod timer_queue;

pub(super) use builder::IN_A_LOOP;
pub use builder::Windows;
pub use handler::{KeyContext, KeyHandler, Removal};
pub use keyed::KeyedState;
pub use open::Window;
#[cfg(feature = "serde")]
pub use saved::{SavedKeyedState, SavedWindows};
pub use shape::WindowSize;

/// Reads a key or a time from an item.
pub(super) type Getter<T, V> = Box<dyn FnMut(&T) -> V + Send>;
