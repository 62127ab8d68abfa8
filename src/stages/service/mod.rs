//! The ends of a pipeline inside a service.
