//! The stock stages, a folder per family. Each adds its own methods to `Flow` or `Pipeline`.

mod calls;
mod route;
mod sink;
mod source;
mod time;
mod transform;

pub use sink::Outcome;

use crate::StageResult;

/// For `on_validate`: refuses a setting of zero.
fn at_least_one(setting: &str, value: usize) -> StageResult {
    if value == 0 { Err(format!("`{setting}` must be at least 1").into()) } else { Ok(()) }
}
