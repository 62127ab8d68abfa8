//! Records and their values, file formats, and scripts.
//!
//! It knows nothing of pipeline files, stages or tokio: bytes go in and values come out.

#[cfg(feature = "config")]
pub(crate) mod formats;
#[cfg(feature = "record")]
pub mod record;
#[cfg(feature = "script")]
pub(crate) mod script;
