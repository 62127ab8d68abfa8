//! Pixels in memory.

use std::fmt;
use std::sync::Arc;

use super::Error;

/// Rows of pixels, from the top, with 8 bits for each channel. Clones share them.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Image(Arc<Pixels>);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Pixels {
    width: u32,
    height: u32,
    channels: u8,
    bytes: Vec<u8>,
}

impl Image {
    /// `channels` is 1 for grey, 3 for red, green and blue, or 4 for those and alpha.
    ///
    /// # Errors
    ///
    /// For other channels, for no pixels, or for the wrong number of bytes.
    pub fn new(width: u32, height: u32, channels: u8, bytes: Vec<u8>) -> Result<Self, Error> {
        let needed = u128::from(width) * u128::from(height) * u128::from(channels);
        if ![1, 3, 4].contains(&channels) {
            return Err(Error::new(format_args!(
                "an image has 1, 3 or 4 channels, not {channels}"
            )));
        } else if needed == 0 {
            return Err(Error::new(format_args!("an image of {width}×{height} has no pixels")));
        } else if needed != bytes.len() as u128 {
            let size = format!("{width}×{height}×{channels}");
            return Err(Error::new(format_args!("{} bytes are no image of {size}", bytes.len())));
        }
        Ok(Self(Arc::new(Pixels { width, height, channels, bytes })))
    }

    /// In pixels.
    pub fn width(&self) -> u32 {
        self.0.width
    }

    /// In pixels.
    pub fn height(&self) -> u32 {
        self.0.height
    }

    /// 1, 3 or 4.
    pub fn channels(&self) -> u8 {
        self.0.channels
    }

    /// The channels of one pixel after another.
    pub fn bytes(&self) -> &[u8] {
        &self.0.bytes
    }

    /// The same, copied only if they are shared.
    pub fn into_bytes(self) -> Vec<u8> {
        Arc::unwrap_or_clone(self.0).bytes
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image({}×{}×{})", self.width(), self.height(), self.channels())
    }
}
