//! Making pipeline files faster, and turning them into other things. Needs the feature `optimize`.
//!
//! An [`Optimizer`] rewrites a file into a [`Plan`], and a [`Generator`] makes files of a plan.
//! `docs/optimizing.md` is the manual.

mod editing;
mod facts;
mod generate;
mod graph;
mod optimizer;
mod plan;
mod proof;
mod rules;
mod scripts;

pub use generate::{Dot, Generated, Generator, Json, Mermaid, Rust};
pub use optimizer::Optimizer;
pub use plan::{Change, Plan};
