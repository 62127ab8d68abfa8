//! A kit for testing stages and graphs.
