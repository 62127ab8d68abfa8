//! The stage types for images.

mod files;
mod filters;
mod work;
mod write;

use crate::config::Registry;

pub(super) fn register(registry: &mut Registry) {
    files::register(registry);
    filters::register(registry);
}
