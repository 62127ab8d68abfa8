//! Images, signals and models.
//!
//! [`Image`] and [`Array`] are always there. The stages on them need the features `image`, `signal`
//! and `onnx`.

mod array;
#[cfg(feature = "image")]
pub(crate) mod image;
#[cfg(feature = "onnx")]
mod model;
mod picture;
#[cfg(feature = "signal")]
pub mod signal;

pub use array::Array;
#[cfg(feature = "onnx")]
pub use model::Model;
#[cfg(all(feature = "onnx", feature = "config"))]
pub(crate) use model::in_batches;
pub use picture::Image;

/// Why some media could not be read, made or worked on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(String);

impl Error {
    pub(crate) fn new(why: impl std::fmt::Display) -> Self {
        Self(why.to_string())
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}
