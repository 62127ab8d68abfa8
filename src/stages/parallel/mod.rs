//! Running copies of a stage side by side.
