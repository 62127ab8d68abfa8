//! Variables that stages share, in one process or across machines. Needs the feature `shared`.
//!
//! Describe a [`Variable`] of some [`Data`] type and [declare](crate::Pipeline::declare) it. A
//! stage's `#[shared]` field, a [`Shared`] or a [`SharedMut`], is then bound to it by name.
//! `docs/shared-variables.md` is the manual.
//!
//! ```
//! use teejoin::prelude::*;
//! use teejoin::shared::{Counter, Variable};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let seen = Variable::new("seen", Counter(0)).mutable().open().await?;
//! seen.add(2).await?;
//! assert_eq!(seen.peek().0, 2);
//! # Ok(()) }
//! ```

mod binder;
mod cell;
mod data;
mod declare;
mod description;
mod handle;
mod instance;
mod options;
mod snapshot;
mod stored;
mod sync;
mod types;
mod variable;
mod workload;

pub use data::{Data, Storable};
pub use description::{Description, Protocol};
pub use handle::{Shared, SharedMut};
pub use snapshot::{Snapshot, Watch};
pub use types::{Counter, CounterOp, List, ListOp, Map, MapOp, Set, SetOp, Value};
pub use variable::{Access, Constant, Mutable, Scope, Variable};
pub use workload::{Choice, Consistency, Workload};
