//! The limits that Rhai is given, and that the lowered tree keeps too.

pub(super) const MAX_STEPS: u64 = 1_000_000;
pub(super) const MAX_VARIABLES: usize = 256;
pub(super) const MAX_TEXT: usize = 16 << 20;

pub(super) fn too_long() -> String {
    format!("the text would be longer than {} MiB", MAX_TEXT >> 20)
}
