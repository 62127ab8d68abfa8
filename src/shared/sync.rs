//! The primitives under `cell`. `loom-tests` supplies its own module of this name.

pub(super) use arc_swap::{ArcSwap, Guard};

pub(super) use crate::sync::Mutex;
