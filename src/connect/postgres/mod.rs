//! PostgreSQL: a source that streams a query's rows, and a sink that inserts batches.
//!
//! Name a [`Database`], then call [`Pipeline::query_postgres`](crate::Pipeline::query_postgres) or
//! [`Flow::insert_postgres`](crate::Flow::insert_postgres). `docs/postgres.md` has the guarantees.

mod database;
mod failure;
mod insert;
mod ledger;
mod link;
mod query;
mod replacements;
mod rows;
mod session;
mod table;
mod writer;

pub use database::Database;
#[cfg(feature = "config")]
pub(crate) use failure::Misfit;
pub use table::Table;
/// The client, in the version that this crate uses.
pub use tokio_postgres;
