//! Reading, writing and changing an [`Image`], on the crates `image` and `imageproc`.
//!
//! Those panic on some arguments and allocate whatever they are asked for, so every size and every
//! argument is checked here first.

mod codec;
mod filters;
mod geometry;
mod jpeg;

use ::image::{DynamicImage, GrayImage, RgbImage, RgbaImage};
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

    fn to_dynamic(&self) -> Result<DynamicImage, Error> {
        let (width, height) = (self.width(), self.height());
        Self::check_size(width, height)?;
        let bytes = self.bytes().to_vec();
        let image = match self.channels() {
            1 => GrayImage::from_raw(width, height, bytes).map(DynamicImage::from),
            3 => RgbImage::from_raw(width, height, bytes).map(DynamicImage::from),
            _ => RgbaImage::from_raw(width, height, bytes).map(DynamicImage::from),
        };
        image.ok_or_else(|| Error::new("the bytes do not fill the image"))
    }

    fn from_dynamic(image: impl Into<DynamicImage>) -> Result<Self, Error> {
        let image = image.into();
        let (width, height, color) = (image.width(), image.height(), image.color());
        match (color.has_alpha(), color.has_color()) {
            (true, _) => Self::new(width, height, 4, image.into_rgba8().into_raw()),
            (false, true) => Self::new(width, height, 3, image.into_rgb8().into_raw()),
            (false, false) => Self::new(width, height, 1, image.into_luma8().into_raw()),
        }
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
