//! A file, and the run that follows it.
//!
//! The file takes every change. A stage with a problem is parked, unless it is running: then the run
//! stays as it is until the problem has been mended. Whatever has [effects] waits for the user.

mod checking;
mod commands;
mod effects;
mod exploration;
mod optimizing;
mod running;
mod state;
mod view;

pub(crate) use state::Editor;
