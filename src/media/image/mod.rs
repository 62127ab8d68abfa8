//! Reading, writing and changing an [`Image`], on the crates `image` and `imageproc`.
//!
//! Those panic on some arguments and allocate whatever they are asked for, so every size and every
//! argument is checked here first.

mod codec;
mod color;
mod filters;
mod geometry;
mod jpeg;

use ::image::{DynamicImage, ImageBuffer};
#[cfg(feature = "config")]
pub(crate) use filters::{check_sigma, check_thresholds, check_weight};

use super::{Error, Image};

const LONGEST_SIDE: u32 = 65_535;
/// Even for grey, since the memory that a filter works in goes by the pixels.
const BYTES_PER_PIXEL: u8 = 4;

impl Image {
    /// The largest image that is decoded, made or worked on: 256 MiB. A pixel counts as four bytes,
    /// so that is 67 million of them. No side may be longer than 65,535.
    pub const MAX_BYTES: usize = 256 << 20;

    /// Refuses a size with no pixels, or with too many.
    pub(crate) fn check_size(width: u32, height: u32) -> Result<(), Error> {
        check_memory(width, height, BYTES_PER_PIXEL, Self::MAX_BYTES)
    }

    fn is_deep(&self) -> bool {
        self.samples().is_some()
    }

    fn to_dynamic(&self) -> Result<DynamicImage, Error> {
        use DynamicImage as D;
        let (width, height) = (self.width(), self.height());
        Self::check_size(width, height)?;
        let bytes = || self.bytes().to_vec();
        let image = match (self.channels(), self.samples().map(<[u16]>::to_vec)) {
            (1, None) => ImageBuffer::from_raw(width, height, bytes()).map(D::ImageLuma8),
            (3, None) => ImageBuffer::from_raw(width, height, bytes()).map(D::ImageRgb8),
            (_, None) => ImageBuffer::from_raw(width, height, bytes()).map(D::ImageRgba8),
            (1, Some(samples)) => ImageBuffer::from_raw(width, height, samples).map(D::ImageLuma16),
            (3, Some(samples)) => ImageBuffer::from_raw(width, height, samples).map(D::ImageRgb16),
            (_, Some(samples)) => ImageBuffer::from_raw(width, height, samples).map(D::ImageRgba16),
        };
        image.ok_or_else(|| Error::new("the bytes do not fill the image"))
    }

    /// Its pixels in these channels, with 16 bits or 8, and with no profile.
    fn from_dynamic(image: DynamicImage, channels: u8, is_deep: bool) -> Result<Self, Error> {
        let (width, height) = (image.width(), image.height());
        match (channels, is_deep) {
            (1, false) => Self::new(width, height, 1, image.into_luma8().into_raw()),
            (3, false) => Self::new(width, height, 3, image.into_rgb8().into_raw()),
            (_, false) => Self::new(width, height, 4, image.into_rgba8().into_raw()),
            (1, true) => Self::from_samples(width, height, 1, image.into_luma16().into_raw()),
            (3, true) => Self::from_samples(width, height, 3, image.into_rgb16().into_raw()),
            (_, true) => Self::from_samples(width, height, 4, image.into_rgba16().into_raw()),
        }
    }

    /// Other pixels, with the channels, the depth and the profile of this image.
    fn with_pixels(&self, pixels: DynamicImage) -> Result<Self, Error> {
        let image = Self::from_dynamic(pixels, self.channels(), self.is_deep())?;
        Ok(image.with_color(self.is_grey(), self.profile()))
    }
}

fn check_memory(width: u32, height: u32, per_pixel: u8, max_bytes: usize) -> Result<(), Error> {
    let needed = u128::from(width) * u128::from(height) * u128::from(per_pixel);
    let why = if needed == 0 {
        "has no pixels".to_owned()
    } else if needed > max_bytes as u128 {
        format!("needs {needed} bytes, and the limit is {max_bytes}")
    } else if width.max(height) > LONGEST_SIDE {
        format!("has a side beyond the limit of {LONGEST_SIDE}")
    } else {
        return Ok(());
    };
    Err(Error::new(format_args!("an image of {width}×{height} {why}")))
}
