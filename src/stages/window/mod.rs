//! Stages that keep state per window or per key.
