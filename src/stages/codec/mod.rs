//! Stages that recode text and bytes.

#[cfg(feature = "crypto")]
mod cipher;
#[cfg(feature = "crypto")]
mod digest;
#[cfg(feature = "gzip")]
mod gzip;
#[cfg(any(feature = "crypto", feature = "gzip"))]
mod recode;
pub(super) mod words;

#[cfg(feature = "crypto")]
pub use digest::Sha256Digest;
