//! The limits that Rhai is given, and that the lowered tree keeps too.

pub(super) const MAX_STEPS: u64 = 1_000_000;
pub(super) const MAX_VARIABLES: usize = 256;
pub(super) const MAX_TEXT: usize = 16 << 20;
