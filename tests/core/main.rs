//! The core.

mod contract;
