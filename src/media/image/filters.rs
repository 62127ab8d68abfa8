//! Changing the pixels of an image, and keeping its size.

use ::image::{DynamicImage, GrayImage, imageops};
use imageproc::contrast::{ThresholdType, threshold_mut};

use super::color::ColorSpace;
use crate::media::{Error, Image};

/// Below it no level changes, and once its kernel is one pixel, `image` leaves the top row black.
const LEAST_VISIBLE_SIGMA: f32 = 0.25;
/// Above it, or with 16 bits, the rounded weights of the faster blur would darken the image.
const MOST_FIXED_POINT_SIGMA: f32 = 8.0;

impl Image {
    /// Gives its brightness, as one channel of the same depth. Alpha is dropped. A grey profile is
    /// kept. A colour profile is not, so the levels are moved from its tone curve to that of sRGB.
    ///
    /// # Errors
    ///
    /// If the image is beyond [`MAX_BYTES`](Self::MAX_BYTES).
    pub fn grey(&self) -> Result<Self, Error> {
        let luma = self.luma()?;
        Ok(match ColorSpace::of(self.profile()) {
            Some(space) if self.profile() != luma.profile() => {
                space.of_luma().convert(&luma, &ColorSpace::srgb())
            }
            _ => luma,
        })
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
        self.with_pixels(if self.is_deep() {
            DynamicImage::from(image.into_rgba32f()).blur(sigma)
        } else if sigma <= MOST_FIXED_POINT_SIGMA {
            image.blur(sigma)
        } else {
            imageops::blur(&image, sigma).into()
        })
    }

    /// Gives a grey image that is white where this one is brighter than `level`, and else black.
    /// It has 8 bits and no profile, and `level` is of 255 whatever the depth.
    ///
    /// # Errors
    ///
    /// If the image is beyond [`MAX_BYTES`](Self::MAX_BYTES).
    pub fn threshold(&self, level: u8) -> Result<Self, Error> {
        let mut grey = self.to_grey()?;
        threshold_mut(&mut grey, level, ThresholdType::Binary);
        Self::from_dynamic(grey.into(), 1, false)
    }

    /// Gives a grey image of the same depth, whose levels are spread evenly from black to white.
    ///
    /// # Errors
    ///
    /// If the image is beyond [`MAX_BYTES`](Self::MAX_BYTES).
    pub fn equalize(&self) -> Result<Self, Error> {
        let (luma, width, height) = (self.luma()?, self.width(), self.height());
        let even = match luma.samples() {
            Some(all) => Self::from_samples(
                width,
                height,
                1,
                spread(all, u16::MAX).map(|it| it as u16).collect(),
            ),
            None => {
                Self::new(width, height, 1, spread(luma.bytes(), 255).map(|it| it as u8).collect())
            }
        };
        Ok(even?.with_color(true, luma.profile()))
    }

    /// Gives a grey image of its edges, white on black, by Canny's method. An edge begins where the
    /// gradient reaches `high`, and goes on while it reaches `low`. 50 and 100 suit most photographs.
    /// It has 8 bits and no profile.
    ///
    /// # Errors
    ///
    /// Unless `0 <= low <= high`, or if the image is beyond [`MAX_BYTES`](Self::MAX_BYTES).
    pub fn edges(&self, low: f32, high: f32) -> Result<Self, Error> {
        check_thresholds(low, high)?;
        // At 0, `canny` follows flat ground past the border, and panics.
        let [low, high] = [low, high].map(|threshold| threshold.max(f32::MIN_POSITIVE));
        Self::from_dynamic(imageproc::edges::canny(&self.to_grey()?, low, high).into(), 1, false)
    }

    /// Mixes it with `other`, which has the share `weight`. The result has the channels and the depth
    /// of the one that has more, and the first profile that suits it. Colours are converted to that.
    ///
    /// # Errors
    ///
    /// If `weight` is not from 0 to 1, or the sizes differ or are beyond
    /// [`MAX_BYTES`](Self::MAX_BYTES), or the profiles differ and cannot be converted.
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
        let (is_deep, is_grey) =
            (self.is_deep() || other.is_deep(), self.is_grey() && other.is_grey());
        let profile =
            [self, other].into_iter().filter(|it| it.is_grey() == is_grey).find_map(Self::profile);
        let widened = |image: &Self| {
            let wide = Self::from_dynamic(image.to_dynamic()?, channels, is_deep)?;
            match (ColorSpace::of(image.profile()), ColorSpace::of(profile)) {
                _ if image.profile() == profile => Ok(wide),
                (Some(from), Some(to)) => Ok(from.convert(&wide, &to)),
                // A mask, or what `grey` made of the other.
                _ if image.is_grey() && image.profile().is_none() => Ok(wide),
                _ => Err(Error::new(
                    "the images differ in their colour profiles, and one of those cannot be \
                     converted; save both images with the same profile",
                )),
            }
        };
        let (ours, theirs) = (widened(self)?, widened(other)?);
        let mixed = match ours.samples().zip(theirs.samples()) {
            Some((a, b)) => {
                let samples = mix(a, b, weight).map(|it| it as u16);
                Self::from_samples(width, height, channels, samples.collect())
            }
            None => {
                let bytes = mix(ours.bytes(), theirs.bytes(), weight).map(|it| it as u8);
                Self::new(width, height, channels, bytes.collect())
            }
        };
        Ok(mixed?.with_color(is_grey, profile))
    }

    /// The brightness of its levels as they are, with the profile if that is for grey.
    fn luma(&self) -> Result<Self, Error> {
        if self.channels() == 1 {
            return Ok(self.clone());
        }
        let luma = Self::from_dynamic(self.to_dynamic()?, 1, self.is_deep())?;
        Ok(luma.with_color(true, self.profile().filter(|_| self.is_grey())))
    }

    fn to_grey(&self) -> Result<GrayImage, Error> {
        Ok(self.to_dynamic()?.into_luma8())
    }
}

/// Each level becomes the share of the pixels that are no brighter, times `white`.
fn spread<T: Copy + Into<usize>>(levels: &[T], white: u16) -> impl Iterator<Item = f32> {
    let mut counts = vec![0_usize; usize::from(white) + 1];
    levels.iter().for_each(|&level| counts[level.into()] += 1);
    (1..counts.len()).for_each(|level| counts[level] += counts[level - 1]);
    let total = levels.len() as f32;
    levels.iter().map(move |&level| f32::from(white) * (counts[level.into()] as f32 / total))
}

/// Each is a half too high, so that a cast rounds it.
fn mix<T: Copy + Into<f32>>(a: &[T], b: &[T], weight: f32) -> impl Iterator<Item = f32> {
    a.iter().zip(b).map(move |(&a, &b)| a.into() * (1.0 - weight) + b.into() * weight + 0.5)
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
