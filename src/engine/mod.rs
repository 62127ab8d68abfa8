//! The engine: pipes, stages, the graph and its run. Each module uses only those before it in
//! `seam`, `sync`, `error`, `channel`, `state`, `stage`, `graph`, `runtime`, `keyed`.
//!
//! It knows no cargo feature, stock stage, store, record or variable.

pub(crate) mod channel;
pub(crate) mod error;
pub(crate) mod graph;
pub(crate) mod keyed;
pub(crate) mod runtime;
pub(crate) mod seam;
pub(crate) mod stage;
pub(crate) mod state;
pub(crate) mod sync;
