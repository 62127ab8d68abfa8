//! Changing the pixels of an image, and keeping its size.

use ::image::{DynamicImage, GrayImage, imageops};
use imageproc::contrast::{ThresholdType, equalize_histogram_mut, threshold_mut};

use crate::media::{Error, Image};

/// Below it no level changes, and once its kernel is one pixel, `image` leaves the top row black.
const LEAST_VISIBLE_SIGMA: f32 = 0.25;
/// Above it, the rounded weights of the faster blur would darken the image.
const MOST_FIXED_POINT_SIGMA: f32 = 8.0;

impl Image {
    /// Gives its brightness, as one channel. Alpha is dropped.
    ///
    /// # Errors
    ///
    /// If the image is beyond [`MAX_BYTES`](Self::MAX_BYTES).
    pub fn grey(&self) -> Result<Self, Error> {
        if self.channels() == 1 { Ok(self.clone()) } else { Self::from_dynamic(self.to_grey()?) }
    }

    /// Blurs each channel with a Gaussian, whose standard deviation is `sigma` pixels.
    ///
    /// # Errors
    ///
    /// If `sigma` is not from 0.1 to 100, or the image is beyond [`MAX_BYTES`](Self::MAX_BYTES).
    pub fn blur(&self, sigma: f32) -> Result<Self, Error> {
        check_sigma(sigma)?;
        if sigma < LEAST_VISIBLE_SIGMA {
            return Ok(self.clone());
        }
        let image = self.to_dynamic()?;
        if sigma <= MOST_FIXED_POINT_SIGMA {
            return Self::from_dynamic(image.blur(sigma));
        }
        let blurred = bytes_with(self.channels(), imageops::blur(&image, sigma).into());
        Self::new(self.width(), self.height(), self.channels(), blurred)
    }

    /// Gives a grey image that is white where this one is brighter than `level`, and else black.
    ///
    /// # Errors
    ///
    /// If the image is beyond [`MAX_BYTES`](Self::MAX_BYTES).
    pub fn threshold(&self, level: u8) -> Result<Self, Error> {
        let mut grey = self.to_grey()?;
        threshold_mut(&mut grey, level, ThresholdType::Binary);
        Self::from_dynamic(grey)
    }

    /// Gives a grey image whose levels are spread evenly from black to white.
    ///
    /// # Errors
    ///
    /// If the image is beyond [`MAX_BYTES`](Self::MAX_BYTES).
    pub fn equalize(&self) -> Result<Self, Error> {
        let mut grey = self.to_grey()?;
        equalize_histogram_mut(&mut grey);
        Self::from_dynamic(grey)
    }

    /// Gives a grey image of its edges, white on black, by Canny's method. An edge begins where the
    /// gradient reaches `high`, and goes on while it reaches `low`. 50 and 100 suit most photographs.
    ///
    /// # Errors
    ///
    /// Unless `0 <= low <= high`, or if the image is beyond [`MAX_BYTES`](Self::MAX_BYTES).
    pub fn edges(&self, low: f32, high: f32) -> Result<Self, Error> {
        check_thresholds(low, high)?;
        // At 0, `canny` follows flat ground past the border, and panics.
        let [low, high] = [low, high].map(|threshold| threshold.max(f32::MIN_POSITIVE));
        Self::from_dynamic(imageproc::edges::canny(&self.to_grey()?, low, high))
    }

    /// Mixes it with `other`, which has the share `weight`. The result has the channels of the one
    /// that has more.
    ///
    /// # Errors
    ///
    /// If `weight` is not from 0 to 1, or the sizes differ or are beyond
    /// [`MAX_BYTES`](Self::MAX_BYTES).
    pub fn blend(&self, other: &Self, weight: f32) -> Result<Self, Error> {
        check_weight(weight)?;
        let (width, height) = (self.width(), self.height());
        if (width, height) != (other.width(), other.height()) {
            return Err(Error::new(format_args!(
                "images of {width}×{height} and {}×{} cannot be blended; resize one",
                other.width(),
                other.height()
            )));
        }
        let channels = self.channels().max(other.channels());
        let widened = |image: &Self| image.to_dynamic().map(|image| bytes_with(channels, image));
        let mut mixed = widened(self)?;
        for (ours, theirs) in mixed.iter_mut().zip(widened(other)?) {
            *ours = (f32::from(*ours) * (1.0 - weight) + f32::from(theirs) * weight + 0.5) as u8;
        }
        Self::new(width, height, channels, mixed)
    }

    fn to_grey(&self) -> Result<GrayImage, Error> {
        Ok(self.to_dynamic()?.into_luma8())
    }
}

fn bytes_with(channels: u8, image: DynamicImage) -> Vec<u8> {
    match channels {
        1 => image.into_luma8().into_raw(),
        3 => image.into_rgb8().into_raw(),
        _ => image.into_rgba8().into_raw(),
    }
}

pub(crate) fn check_sigma(sigma: f32) -> Result<(), Error> {
    let why = || Error::new(format_args!("`sigma` must be from 0.1 to 100, and is {sigma}"));
    (0.1..=100.0).contains(&sigma).then_some(()).ok_or_else(why)
}

pub(crate) fn check_thresholds(low: f32, high: f32) -> Result<(), Error> {
    let why = || Error::new(format_args!("`low` must be from 0 to `high` ({high}), and is {low}"));
    (0.0..=high).contains(&low).then_some(()).ok_or_else(why)
}

pub(crate) fn check_weight(weight: f32) -> Result<(), Error> {
    let why = || Error::new(format_args!("`weight` must be from 0 to 1, and is {weight}"));
    (0.0..=1.0).contains(&weight).then_some(()).ok_or_else(why)
}
