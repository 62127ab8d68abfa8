//! `teejoin schema`.

use teejoin::config::Registry;

use crate::failure::Failure;
use crate::terminal::print;

pub fn execute(registry: &Registry) -> Result<(), Failure> {
    print(format_args!("{:#}", registry.schema()))
}
