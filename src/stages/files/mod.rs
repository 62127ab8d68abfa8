//! Stages that read and write files.
